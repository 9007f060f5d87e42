"""Reading a folder or a `.zip` with an image for each example."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nasjax.data import companions, damage, file_labels, groups, image_files, limits, masks, pixels, pools, signatures
from nasjax.data.entries import Entry, warn_of_skipped
from nasjax.data.manifest import Manifest
from nasjax.data.pools import Pool
from nasjax.data.reading import Finding, Reading
from nasjax.errors import InputError

#: With no size given, larger images are shrunk until their longer side is this.
DEFAULT_SIDE = 64


def _decode(
    files: Sequence[Path | Entry],
    size: tuple[int, int],
    channels: int,
    deep: tuple[float, float] | None,
    damaged: list[str],
) -> tuple[np.ndarray, np.ndarray, dict[int, np.uint64]]:
    """Decode the files. Return the images, their sketches, and the key of each readable file by its position."""
    limits.check("bytes of decoded images", len(files) * size[0] * size[1] * channels, "The data", "Lower --size.")
    images = np.empty((len(files), *size, channels), np.uint8)
    sketches = np.empty((len(files), signatures.PLAIN_VIEWS, signatures.SIDE, signatures.SIDE), np.uint8)

    def read(place: int) -> np.uint64:
        images[place], key, sketches[place] = image_files.read_image(files[place], size, channels, deep)
        return key

    keys = damage.read_each(read, range(len(files)), damaged)
    rows = slice(None) if len(keys) == len(files) else list(keys)
    return images[rows], sketches[rows], keys


def read_images(files: Sequence[Path | Entry], shape: Sequence[int], span: Sequence[float]) -> np.ndarray:
    """Decode the files for a model of this shape, whose 0 and 255 stand for `span`. A damaged file is an error."""
    (height, width, channels), (low, high), damaged = shape, span, list[str]()
    images = _decode(files, (height, width), channels, None if (low, high) == (0, 255) else (low, high), damaged)[0]
    damage.settle(damaged, False)
    return images


def images_among(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.suffix in image_files.EXTENSIONS]


def _image_form(
    headers: Sequence[image_files.Header], reading: Reading
) -> tuple[tuple[int, int], int, tuple[float, float] | None]:
    """Choose the size, the channels, and the range of any deep images. Images are RGB unless all are grey."""
    height, width = (statistics.median_low(sides) for sides in zip(*(header.size for header in headers), strict=True))
    size = reading.size or pixels.fitted((height, width), reading.longest_side or DEFAULT_SIDE)
    pools.require_a_sane_size((height, width), None if reading.like else size)
    if (like := reading.like) is not None:
        if like.shape[2] not in (1, 3):
            raise InputError(f"The model takes {like.shape[2]} channels, which image files do not have.")
        return size, like.shape[2], None if like.span == (0, 255) else (like.span[0], like.span[1])
    levels = [header.levels for header in headers if header.levels is not None]
    deep = pixels.deep_range(*pixels.without_outliers(np.concatenate(levels), "The train split")) if levels else None
    return size, 1 if all(header.grey for header in headers) else 3, deep


def read_folder(source: Path, entries: Sequence[Entry], reading: Reading, finding: Finding) -> tuple[Pool, Reading]:
    """Read a source's images into a pool, and add what was found out to the `Reading`."""
    damaged, entries = list[str](), file_labels.without_table(entries, finding)
    pictures = images_among(entries)
    # A table of the user's says for itself which pictures are examples.
    examples = pictures if finding.table else masks.without_masks(pictures)
    companion_tables = companions.tables_among(sorted(set(entries) - set(pictures), key=str), examples)
    warn_of_skipped(set(entries) - {table.file for table in companion_tables}, pictures, "images")
    users_table = file_labels.given_table(finding, examples, finding.columns) if examples else None
    tables = file_labels.tables_to_read(users_table, companion_tables, examples)
    labelled = file_labels.labelled_files(source, entries, examples, tables, reading, finding, damaged)
    opened = damage.read_each(image_files.inspect, [row.file for row in labelled.rows], damaged)
    rows = [labelled.rows[place] for place in opened]
    headers = [
        header for header, row in zip(opened.values(), rows, strict=True) if row.split == "train" or reading.like
    ]
    if not headers:
        damage.settle(damaged, False)
        raise InputError(f"{source} has no labelled example to train on.")
    size, channels, deep = _image_form(headers, reading)
    rows, grouping = groups.with_groups(rows, list(labelled.roles), finding, labelled.is_manifest)
    images, sketches, keys = _decode([row.file for row in rows], size, channels, deep, damaged)
    rows = [rows[place] for place in keys]
    damage.settle(damaged, finding.skip_damaged and any(row.split == "train" for row in rows), damage.SKIPPING)
    if reading.finds_grey and not reading.like and pixels.are_grey(images):
        images = images[..., :1].copy()

    reading = labelled.read_on(reading, grouping)._replace(size=size, span=deep or (0.0, 255.0))
    known = {
        "keys": np.array(list(keys.values())),
        "originals": groups.originals(
            [row.file for row in rows], ["" if labelled.outputs else row.label for row in rows]
        ),
        "notes": pools.as_objects([row.notes for row in rows]),
    }
    return pools.pool_of(Manifest.of(rows), images, reading, sketches, **known), reading
