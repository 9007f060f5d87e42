"""The manifest in a run's folder, by which the run keeps the examples and the splits that it began with."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data.dataset import Dataset, Origin, SignalSource, Split, all_examples, origin_of, regrouped, taken
from nasjax.data.entries import listing
from nasjax.data.folders import images_among, read_images
from nasjax.data.manifest import Manifest
from nasjax.data.reading import Asked, Form
from nasjax.data.signatures import contents, digests, only_digests, places_in
from nasjax.data.splits import SPLIT_NAMES
from nasjax.errors import InputError, listed
from nasjax.storage import configuration, folder
from nasjax.storage.archives import load_tree, save_tree
from nasjax.storage.formats import Content
from nasjax.storage.older import runs as older
from nasjax.storage.older.splits import recovered

FILE = "manifest.npz"
_STATISTICS = ("mean", "std", "label_scale", "validation_groups")
_log = logging.getLogger("nasjax")


def _meaning(data: Dataset) -> Content:
    """Describe what the arrays stand for, which their fingerprint does not tell."""
    signal = data.signal or SignalSource(0)
    return {"classes": list(data.classes), "rate": signal.rate, "channels": list(signal.channel_names or ())}


def _signatures(split: Split) -> np.ndarray:
    """Digest each example with its label."""
    return digests(np.stack([contents(part) for part in split], axis=1))


def _save(path: Path, data: Dataset) -> None:
    origin, tree = origin_of(data), {name: getattr(data, name) for name in _STATISTICS}
    for name in (name for name in SPLIT_NAMES if getattr(data, name)):
        split = getattr(data, name)
        tree[name] = {"signature": _signatures(split), "label": split.labels}
        if (rows := origin.rows_of(split.images)) is not None:
            manifest = origin.manifest.at(rows)
            tree[name] |= {
                "file": manifest.file.astype(str),
                "start": manifest.start,
                "end": manifest.end,
                "group": manifest.group.astype(str),
            }
    save_tree(path, {"kind": "manifest", **_meaning(data)}, tree)


def _require_same_meaning(directory: Path, stored: Content, data: Dataset) -> None:
    for name, here in _meaning(data).items():
        if (there := stored[name]) != here:
            if name != "rate":
                changed = [pair for pair in zip(there, here, strict=False) if pair[0] != pair[1]]
                there, here = map(listed, zip(*changed, strict=True) if len(there) == len(here) else (there, here))
            raise InputError(
                f"{directory} holds another run: the data differs in its {name}, with {there} there and {here} here."
                " Use another folder, or that run's data."
            )


def _arranged(directory: Path, data: Dataset, may_have_grown: bool) -> Dataset | None:
    """Arrange the data in the stored manifest's splits. Return None if its examples are not the manifest's."""
    header, tree = load_tree(directory / FILE, ["manifest"], "a run's manifest")
    _require_same_meaning(directory, header, data)
    every = all_examples(data)
    known = _signatures(every)
    rows = {name: places_in(known, tree[name]["signature"]) for name in SPLIT_NAMES if name in tree}
    if any(places is None for places in rows.values()):
        return None
    if not may_have_grown and len(known) != sum(len(tree[name]["signature"]) for name in rows):
        return None
    splits = {name: None if (places := rows.get(name)) is None else taken(every, places) for name in SPLIT_NAMES}
    return regrouped(data, **splits, **{name: tree.get(name) for name in _STATISTICS})


def tested_pictures(directory: Path, source: Path, form: Form) -> tuple[Split, Origin] | None:
    """Decode only the pictures of a run's test split. None unless they are files that are all there, and unchanged."""
    stored = load_tree(directory / FILE, ["manifest"], "a run's manifest")[1].get("test", {})
    with listing(source) as entries:
        by_path = {entry.path: entry for entry in images_among(entries)}
        if "file" not in stored or not by_path.keys() >= set(stored["file"]):
            return None
        images = read_images([by_path[path] for path in stored["file"]], form.shape, form.span)
    if not np.array_equal(_signatures(test := Split(images, stored["label"])), stored["signature"]):
        return None
    columns = {name: stored[name] for name in ("file", "start", "end", "label", "group")}
    return test, Origin(Manifest(**columns, split=np.full(len(images), "test")), only_digests(contents(images)))


def as_begun(
    directory: Path,
    read: Callable[[], Dataset],
    asked: Asked | None,
    adjust: Callable[[Dataset], Dataset] = lambda data: data,
    may_have_grown: bool = False,
) -> Dataset | None:
    """Read a run's data, with each example in the split that it had. None if those examples are not all there.

    Args:
        directory: The run's folder.
        read: Reads the source as a new run would.
        asked: What `read` asks of the reader, if that is known.
        adjust: What the run did to the data that it read.
        may_have_grown: Whether to overlook examples that were added since.
    """
    stored = configuration.read_unedited(directory).get("data_fingerprint")

    def if_stored(data: Dataset) -> Dataset | None:
        return adjusted if folder.fingerprint(adjusted := adjust(data)) == stored else None

    if not (directory / FILE).exists():
        return recovered(asked, if_stored) if asked else if_stored(read())
    return _arranged(directory, read(), may_have_grown)


@contextlib.contextmanager
def claim_for(
    data: object, directory: str | os.PathLike[str], settings: Mapping[str, object], **options: Any
) -> Iterator[Path]:
    """Claim a run's folder for these settings and this data, and store a new run's manifest."""
    path, fingerprinted = Path(directory).expanduser(), {"data_fingerprint": folder.fingerprint(data)}
    stored = configuration.read_unedited(path) if configuration.holds_run(path) else {}
    begun = stored.get("data_fingerprint")
    is_lost = begun not in (None, fingerprinted["data_fingerprint"]) and not (path / FILE).exists()
    is_lost = is_lost and isinstance(data, Dataset) and older.may_have_read(path, origin_of(data).asked)
    with folder.claim(
        path, {**settings, **({"data_fingerprint": begun} if is_lost else fingerprinted)}, **options
    ) as claimed:
        if is_lost and folder.is_writer():
            _log.warning(
                "An earlier release began %s, and its splits cannot be recovered. The run keeps its trials, and trains"
                " its winner anew on today's splits. Any earlier training is kept in %s.",
                *(directory, older.set_winner_aside(claimed)),
            )
            configuration.write_settings(claimed, {**settings, **fingerprinted})
        if (is_lost or begun is None) and isinstance(data, Dataset) and folder.is_writer():
            _save(claimed / FILE, data)
        yield claimed
