"""Which examples are of one person or object, going by a column or by their paths."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nasjax.data import columns, copies
from nasjax.data.entries import Entry
from nasjax.data.numbers import is_decimal
from nasjax.data.signatures import digests
from nasjax.errors import InputError, listed, warn

#: As the value of `--groups`.
NONE = "none"
#: With fewer values, a column that is not named for people is an attribute, such as the camera.
_FEWEST, _FEWEST_IN_A_CLASS, _REPEATED = 5, 3, 0.1
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}|\d:\d\d")
_PERSON = re.compile(
    rf"(?<![a-z])((?:{'|'.join(sorted(columns.PEOPLE - {'group', 'groups'}))})[-_ ]?\d+|\w+(?=_nohash_))", re.IGNORECASE
)
#: What Roboflow, Augmentor and people's own scripts add to the name of the original.
_ORIGINAL = re.compile(
    r"(.+)_(?:jpe?g|png|bmp|webp|tiff?)\.rf\.[0-9a-f]+|.+?_original_(.+)_[0-9a-f-]{36}"
    r"|(.*?\d.*?)[-_ ]+(?:aug(?:mented)?|rot(?:ated)?|[hv]?flip(?:ped)?|mirror(?:ed)?|copy)(?![a-z]).*|(.+)",
    re.IGNORECASE,
)


def keys_of(groups: Any, count: int, split: str) -> np.ndarray:
    """(count,) numbers that are equal within a group, and zero for an empty name."""
    groups = np.asarray(groups)
    if groups.size != count:
        raise InputError(f"The {split} split has {count} examples but {groups.size} groups.")
    if groups.dtype.kind == "f" and np.isnan(groups).any():
        raise InputError(f"The {split} groups hold NaN. Give every example a group.")
    names, index = np.unique(groups.reshape(-1).astype(str), return_inverse=True)
    return (digests(name.encode(errors="replace") for name in names) * (names != ""))[index]


def is_named_for_people(name: str) -> bool:
    words = columns.words_of(name)
    return bool(words & columns.PEOPLE) and not words & columns.ATTRIBUTES


def spelled(cells: Sequence[str]) -> list[str]:
    """`P07`, `p7` and a spreadsheet's `7.0` beside `7` are one person each."""
    return [re.sub(r"(?<!\d)0+(?=\d)|\.0+$", "", cell.strip().casefold()) for cell in cells]


def _looks_like_names(name: str, cells: Sequence[str], classes: Sequence[Any] | None) -> bool:
    counts = collections.Counter(filter(None, cells))
    if columns.words_of(name) & columns.ATTRIBUTES or any(is_decimal(cell) or _DATE.search(cell) for cell in counts):
        return False
    in_classes = collections.Counter(label for label, _ in set(zip(classes or (), cells, strict=False)))
    repeated = sum(count for count in counts.values() if count > 1)
    return repeated >= _REPEATED * len(cells) and min(in_classes.values(), default=_FEWEST) >= _FEWEST_IN_A_CLASS


def _units(named: Sequence[Sequence[str]]) -> np.ndarray:
    return copies.units((copies.equal(keys_of(cells, len(cells), "train")) for cells in named), len(named[0]))


def of_columns(
    others: Mapping[str, Sequence[str]], classes: Sequence[Any] | None, wanted: str | None
) -> tuple[list[str], list[str] | None]:
    """The columns that name a person or an object, and each row's group. `classes` are None for numbers to predict."""
    cleaned = {name: spelled(cells) for name, cells in others.items()}
    if wanted is not None:
        chosen = [name for name in others if columns.key_of(name) == columns.key_of(wanted)][:1]
        return chosen, cleaned[chosen[0]] if chosen else None
    labels = spelled(list(map(str, classes or ())))
    chosen = []
    for name in sorted(others, key=lambda name: (not is_named_for_people(name), "id" not in columns.words_of(name))):
        is_first_of_people = is_named_for_people(name) and not chosen
        if cleaned[name] == labels or not (is_first_of_people or _looks_like_names(name, cleaned[name], classes)):
            continue
        sizes = np.bincount(_units([cleaned[each] for each in (*chosen, name)]))
        if is_first_of_people or (len(sizes) >= _FEWEST and 2 * sizes.max() <= sizes.sum()):
            chosen.append(name)
    if not chosen:
        return [], None
    if not is_named_for_people(chosen[0]):
        warn(
            f"Rows with one value of {listed(chosen)} stay in one split. If it names no person or object: --groups none"
        )
    units, names = _units([cleaned[name] for name in chosen]), dict[int, str]()
    for unit, cell in sorted(zip(units.tolist(), cleaned[chosen[0]], strict=True), reverse=True):
        names[unit] = cell or names.get(unit, "")
    return chosen, [names[unit] for unit in units.tolist()]


def of_paths(files: Sequence[Entry], labels: Sequence[Any], pattern: str | None, others: Sequence[str]) -> Any:
    """Each file's group by the user's pattern, or by a name such as `patient07`. `others` are the known columns."""
    paths = ["/".join(file.parts) for file in files]
    if pattern is None:
        # In a folder that is named for its person, that person is the class.
        own = (path.replace(f"{label}/", "") for path, label in zip(paths, labels, strict=True))
        names = spelled([re.sub("[-_ ]", "", found[1]) if (found := _PERSON.search(path)) else "" for path in own])
        is_label = all(re.sub("[-_ ]", "", label) in names for label in spelled(list(set(map(str, labels)))))
        return names if 3 * sum(map(bool, names)) > len(names) and not is_label else None
    hint = f"is none of the columns {listed(others, 12)}, and " if others else ""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--groups {pattern!r} {hint}is no regular expression: {error}.") from None
    if not expression.groups:
        raise InputError(rf"--groups {pattern!r} {hint}has no part in parentheses, as in 'patient(\d+)'.")
    names = [found[1] if (found := expression.search(path)) else "" for path in paths]
    if lacking := [path for path, name in zip(paths, names, strict=True) if not name]:
        raise InputError(f"--groups {pattern!r} finds no group in {len(lacking):,} paths: {listed(lacking)}.")
    return names


def originals(files: Sequence[Entry], labels: Sequence[Any]) -> np.ndarray:
    """(count,) numbers that are equal where names show files to be copies of one original, and otherwise zero."""
    found = [_ORIGINAL.fullmatch(file.name.rpartition(".")[0] or file.name) for file in files]
    names = [(str(label), each[each.lastindex or 0] if each else "") for label, each in zip(labels, found, strict=True)]
    altered = {name for name, each in zip(names, found, strict=True) if each and each.lastindex != _ORIGINAL.groups}
    counts, classes = collections.Counter(names), collections.Counter(label for label, _ in names)
    # A name that most of a class shares is the class's, and no picture's.
    kept = {name for name in altered if 2 * counts[name] <= classes[name[0]] or classes[name[0]] <= _FEWEST}
    return keys_of(["/".join(name) if name in kept else "" for name in names], len(names), "train")
