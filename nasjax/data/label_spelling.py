"""Labels that only look like classes: a missing one, a second spelling, or a list of tags."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nasjax.data.labels import as_array
from nasjax.errors import InputError, listed, warn

_MISSING = re.compile(
    r"[\s?.\u2013\u2014_-]*|#?n[/.]?a\.?|<na>|-?nan|nat|null|nil|undefined|missing|(un|not )labell?ed|no label|tbd|todo"
    r"|not available|\\n|#\w+[/0]*[!?]|\[\]",
    re.IGNORECASE,
)
#: As often a class as a gap. Only Python's own spelling of the first is taken for a gap.
_IN_DOUBT = ("none", "unknown")
_MARKERS = (-1, -9, -99, -999, -9999)
_FAR_LARGER = 10
_REMEDY = "To take every label as it is written: --set input.exact_labels=true"


def missing_among(names: Iterable[str]) -> set[str]:
    """`NA` is a class among other codes of two letters, and `-` among other symbols."""
    names = set(names)
    missing = {name for name in names if name == "None" or _MISSING.fullmatch(name.strip())}
    others = names - missing
    if 2 * sum(name.isalpha() and len(name) == 2 for name in others) > len(others) > 1:
        missing -= {name for name in missing if name.isalpha() and len(name) == 2}
    if any(len(name) == 1 and not name.isalnum() for name in others):
        missing -= {name for name in missing if len(name.strip()) == 1}
    return missing


def plain(name: str) -> str:
    """Equal for two spellings of a class. `A` and `a` are two letters, and `A-` is a grade."""
    name = re.sub(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])", " ", unicodedata.normalize("NFKC", name).strip())
    name = re.sub(r"(?<=[^\W\d]{2})\.$", "", name)
    return name if len(name) == 1 else name.casefold()


def _require_no_tags(names: Collection[str]) -> None:
    tags = {name: frozenset(re.findall(r"""[^\s,;|+\[\]'"]+""", name.casefold())) for name in names}
    lists, alone = {name: own for name, own in tags.items() if len(own) > 1}, set(tags.values())
    uses = collections.Counter(tag for own in tags.values() for tag in own)
    longer = [name for name, own in lists.items() if any(own - {tag} in alone for tag in own)]
    found = [
        name
        for name, own in lists.items()
        if all(frozenset([tag]) in alone for tag in own)
        or (re.search(r"[;|]|^\[.*,|\S,\S", name) and all(uses[tag] > 1 for tag in own))
    ]
    if found := sorted(found or (longer if 2 * len(longer) >= len(names) > 5 else [])):
        raise InputError(
            f"Labels such as {listed(map(repr, found), 3)} are lists of tags, and a model gives one class for each"
            f" example. Give each example one, or a column for each tag with --regress. {_REMEDY}"
        )


def _require_no_slips(counts: Mapping[str, int]) -> None:
    """A class of one or two examples, spelled almost like a far larger one, is a slip of the pen."""
    common = [name for name, count in counts.items() if count >= _FAR_LARGER]
    for name in (name for name, count in counts.items() if count <= 2 and len(name) > 2 and len(common) < 2000):
        for meant in difflib.get_close_matches(name, common, 1, 0.75):
            if counts[meant] >= _FAR_LARGER * counts[name] and re.findall(r"\d", meant) == re.findall(r"\d", name):
                raise InputError(
                    f"The label {name!r} occurs {'once' if counts[name] == 1 else 'twice'}, and {meant!r}"
                    f" {counts[meant]:,} times. If it is a slip, mend it. {_REMEDY}"
                )


def _spellings(labels: Mapping[str, np.ndarray], known: Sequence[str], deliberate: bool) -> dict[str, str | None]:
    counts = collections.Counter(name for own in labels.values() for name in own.tolist())
    missing = set() if deliberate else missing_among(counts) - set(known)
    usual = {plain(name): name.strip() for name in sorted(counts, key=lambda name: (counts[name], name))}
    usual |= {plain(name): name for name in known}
    spelled = {name: None if name in missing else name if name in known else usual[plain(name)] for name in counts}
    if joined := [f"{name!r} as {to!r}" for name, to in sorted(spelled.items()) if to not in (None, name.strip())]:
        warn(f"Reading {listed(joined)}. {_REMEDY}")
    if not deliberate and not known:
        _require_no_tags({name for name in spelled.values() if name})
        _require_no_slips(collections.Counter(filter(None, map(spelled.get, counts.elements()))))
        if doubtful := sorted({name for name in spelled.values() if name and name.lower() in _IN_DOUBT}):
            warn(
                f"Reading {listed(map(repr, doubtful))} as a class. If it stands for no label, leave those cells empty."
            )
    return spelled


def _markers(labels: Mapping[str, np.ndarray], known: Sequence[str], regress: bool) -> dict[str, np.ndarray]:
    """Where a number such as -1 stands for no label. Between -1 and 1 it may well be a class."""
    every = np.concatenate(list(labels.values()))
    others = every[~np.isin(every, _MARKERS)]
    markers = [each for each in _MARKERS if str(each) not in known and others.size and others.min() >= 0]
    if regress:
        markers = [each for each in markers if each < -10 * others.max()]
    elif not known and others.max(initial=0) < 2 and -1 in labels["train"]:
        markers = [each for each in markers if each != -1]
        if len(np.unique(others)) > 1:
            warn("Reading -1 as a class. If it stands for no label, leave those examples out.")
    return {
        name: np.isin(own, markers) | (name != "train" and regress and bool((own == -1).all()))
        for name, own in labels.items()
    }


def cleaned(
    labels: Mapping[str, Any], known: Sequence[str] = (), regress: bool = False, deliberate: bool = False
) -> dict[str, tuple[np.ndarray, Any]]:
    """For each split, which examples have a label, and those labels in one spelling.

    `known` are a model's classes. `deliberate` labels, such as the names of folders, are never missing.
    """
    arrays = {name: as_array(own, name) for name, own in labels.items()}
    flat = {name: own.reshape(-1) for name, own in arrays.items() if own.size == len(own)}
    gaps = {name: np.zeros(len(own), bool) for name, own in arrays.items()}
    if len(flat) == len(arrays) and all(own.dtype.kind == "U" for own in flat.values()):
        spelled = _spellings(flat, known, deliberate)
        if not deliberate and not {"1", "+1"} >= set(flat["train"]) - {"-1"}:
            spelled |= {name: None for name in map(str, _MARKERS) if name not in known}
        arrays = {name: np.array([spelled[each] or "" for each in own.tolist()]) for name, own in flat.items()}
        gaps = {name: own == "" for name, own in arrays.items()}
    elif len(flat) == len(arrays) and all(own.dtype.kind in "if" for own in flat.values()):
        gaps = _markers(flat, known, regress)
    elif regress:
        gaps = {name: (own == -1).all(axis=-1) & (own == -1).all() for name, own in arrays.items()}
    if marks := sorted({repr(each) for name, own in flat.items() for each in own[gaps[name]].tolist()}):
        count = sum(own.sum() for own in gaps.values())
        warn(f"{count:,} examples are labelled {listed(marks)}, which is no label, and are left out. {_REMEDY}")
    if gaps["train"].size and gaps["train"].all():
        raise InputError(f"No training example has a label. {_REMEDY}")
    return {name: (~gaps[name], own[~gaps[name]]) for name, own in arrays.items()}
