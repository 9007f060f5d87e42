"""Groups that no name gives away: a part of the paths, or a column, whose examples are alike.

Every part and every column that repeats is a candidate. It is a group if the examples that share a value are nearer to
each other than others of their class are, by an analysis of variance of a few coarse features.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, sparse, special

from nasjax.data import groups
from nasjax.data.columns import ATTRIBUTES, words_of
from nasjax.data.pools import Pool
from nasjax.errors import listed, warn

#: A group explains at least this share of the variance within the classes, and would do so by chance this seldom.
_LEAST_SHARE, _CHANCE = 0.15, 1e-5
#: Less evidence shows that a group which is known already is the same in two splits.
_CHANCE_ACROSS_SPLITS = 0.003
_MOST_PARTS, _CELLS, _BANDS, _MOST_CHANNELS, _BLOCK = 8, 4, 12, 32, 256
#: Pictures that differ by fewer levels look the same.
_GREY_LEVELS = 8
#: A name's parts, and what lies between them: either fields, or runs of letters and of digits.
_PARTS = ((r"[^-_ ./]++", r"[-_ .]++"), (r"(?:\d++|[^\W\d_]++)", r"[-_ .()]*+"))
_EXTENSION = r"\.[^./]+$"
#: Columns that say what many people share, such as their age, are no candidates. These say when or where.
_OCCASIONS = {"date", "day", "time", "timestamp", "created"}


class _Likeness(NamedTuple):
    share: float
    chance: float

    @property
    def holds(self) -> bool:
        return self.share >= _LEAST_SHARE and self.chance < _CHANCE


def _patterns(paths: Sequence[str]) -> Iterator[str]:
    """Yield a regular expression for each folder, each part of the name from either end, and each beginning of it."""
    for depth in range(1, min(max(path.count("/") for path in paths), _MOST_PARTS) + 1):
        yield rf"(?:^|/)([^/]+)(?:/[^/]+){{{depth}}}$"
        yield rf"(?:^|/)([^/]+/[^/]+)(?:/[^/]+){{{depth}}}$"
    yield rf"(?:^|/)([^/]+){_EXTENSION}"
    names = {path.rpartition("/")[2] for path in paths}
    for part, between in _PARTS:
        most = max(len(re.findall(part, name)) for name in names) - 1
        yield rf"(?:^|/)({part}(?:{between}{part})*?){between}{part}\)?{_EXTENSION}"
        for count in range(min(most, _MOST_PARTS)):
            yield rf"(?:^|/)({part}(?:{between}{part}){{{count}}})[^/]*{_EXTENSION}"
            yield rf"(?:^|/)(?:{part}{between}){{{count}}}({part})[^/]*{_EXTENSION}"
            yield rf"(?:^|/)(?:{part}{between})*?({part})(?:{between}{part}){{{count}}}{_EXTENSION}"


def _codes(*columns: Sequence[object] | np.ndarray) -> np.ndarray:
    """Number the distinct rows of these columns, in the order in which they first occur."""
    known = dict[object, int]()
    return np.array([known.setdefault(row, len(known)) for row in zip(*columns, strict=True)])


def _candidates(pool: Pool) -> Iterator[tuple[str, list[str]]]:
    """Yield each rule, as `--groups` takes it, with every example's value."""
    for name in dict.fromkeys(name for notes in pool.notes for name in notes):
        if not words_of(name) & (ATTRIBUTES - _OCCASIONS):
            yield name, groups.spelled([notes.get(name, "") for notes in pool.notes])
    paths = list(dict.fromkeys(pool.manifest.file))
    for pattern in _patterns(paths):
        by_path = dict(zip(paths, groups.by_pattern(paths, pattern), strict=True))
        yield pattern, [by_path[path] for path in pool.manifest.file]


def _of_images(images: np.ndarray) -> list[np.ndarray]:
    """Their colours and contrast, and their coarse layout."""
    values = cells = (images // _GREY_LEVELS).astype(np.float32)
    for axis in (1, 2):
        cells = np.add.reduceat(cells, np.unique(np.arange(_CELLS) * images.shape[axis] // _CELLS), axis)
    return [np.hstack([values.mean(axis=(1, 2)), values.std(axis=(1, 2))]), cells.reshape(len(images), -1)]


def _of_signals(signals: np.ndarray) -> list[np.ndarray]:
    """Each channel's level, its strength, and its power in a few bands."""
    values = signals[:, 0, :, :_MOST_CHANNELS]
    powers = np.square(np.abs(fft.rfft(values, axis=1)))
    edges = np.unique(np.geomspace(max(powers.shape[1] / 200, 1), powers.shape[1], _BANDS + 1).astype(int))[:-1]
    bands = np.add.reduceat(powers, edges, axis=1) if len(edges) else powers
    shares = bands / (bands.sum(axis=1, keepdims=True) + 1e-30)
    return [values.mean(axis=1), values.std(axis=1), shares.reshape(len(values), -1)]


def _means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    return members @ values / np.maximum(np.bincount(codes), 1)[:, None]


def _features(pool: Pool, classes: np.ndarray) -> list[np.ndarray]:
    """Blocks of (count, features), as ranks so that no outlier decides, and less their class's mean."""
    of = _of_images if pool.images.dtype == np.uint8 else _of_signals
    pieces = [of(pool.images[first : first + _BLOCK]) for first in range(0, len(classes), _BLOCK)]
    blocks = []
    for block in map(np.concatenate, zip(*pieces, strict=True)):
        ranks = np.transpose([np.searchsorted(np.sort(column), column) for column in block.T]) / len(block)
        ranks -= _means(ranks, classes)[classes]
        blocks.append(ranks / np.maximum(ranks.std(axis=0), 1e-9))
    return blocks


def _likeness(blocks: Sequence[np.ndarray], codes: np.ndarray, fitted: int) -> _Likeness:
    """Compare the variance within equal codes with that between them, in the block that shows it best.

    `fitted` means were taken out of the blocks before.
    """
    is_repeated, found = np.bincount(codes)[codes] > 1, [_Likeness(0.0, 1.0)]
    within_count = int(is_repeated.sum()) - len(np.unique(codes[is_repeated]))
    between_count = len(codes) - within_count - fitted
    for block in blocks if within_count > 0 and between_count > 0 else ():
        total, within = np.square(block).sum(), np.square(block - _means(block, codes)[codes]).sum()
        # Features that go together count as fewer.
        features = total**2 / max(np.square(block.T @ block).sum(), 1e-30)
        ratio = (total - within) / between_count / max(within / within_count, 1e-30)
        share = 1 - within / within_count / max(total / (within_count + between_count), 1e-30)
        found.append(_Likeness(share, special.fdtrc(features * between_count, features * within_count, ratio)))
    return max(found, key=lambda own: (own.holds, own.share))


def _can_be_held_out(codes: np.ndarray, classes: np.ndarray, is_train: np.ndarray) -> bool:
    sizes, in_classes = np.bincount(codes), np.bincount(np.unique(np.stack([classes, codes])[:, is_train], axis=1)[0])
    repeats = sizes[sizes > 1].sum() >= groups.REPEATED * len(codes)
    # A class of a few long recordings, such as the background, does not speak against the others' groups.
    are_enough = len(sizes) >= groups.FEWEST and np.median(in_classes) >= groups.FEWEST_IN_A_CLASS
    return bool(repeats and are_enough and 2 * sizes.max() <= len(codes))


class _Judge:
    """Tests candidates on a pool. The examples of one unit count once, since they are known to be alike."""

    def __init__(self, pool: Pool) -> None:
        labels = pool.manifest.label
        self.classes = _codes(labels.tolist()) if labels.ndim == 1 else np.zeros(len(labels), int)
        self._pool, self._blocks = pool, list[np.ndarray]()

    def likeness(self, codes: np.ndarray, units: np.ndarray) -> _Likeness:
        self._blocks = self._blocks or _features(self._pool, self.classes)
        first = np.unique(units, return_index=True)[1]
        blocks = [_means(block, units) for block in self._blocks]
        found = [_likeness([block - block.mean(axis=0) for block in blocks], codes[first], 1)]
        # Each class may number its videos from one.
        if _codes(units, self.classes).max() == units.max():
            found.append(_likeness(blocks, _codes(codes[first], self.classes[first]), self.classes.max() + 1))
        return max(found, key=lambda own: (own.holds, own.share))


def _apart_by_split(pool: Pool, names: list[str], codes: np.ndarray, judge: _Judge) -> list[str]:
    """Each given split may number its own groups from one. Equal names then have nothing in common."""
    splits = pool.manifest.split
    is_shared = np.isin(codes[splits != "train"], codes[splits == "train"])
    if not is_shared.size or is_shared.mean() < 0.5 or not re.search(r"\d", "".join(names)):
        return names
    are_serial = (
        all(re.fullmatch(rf"(.*/)?\d+{_EXTENSION}", file) for file in pool.manifest.file) and "".join(names).isdecimal()
    )
    if not are_serial and judge.likeness(codes, _codes(codes, splits)).chance < _CHANCE_ACROSS_SPLITS:
        return names
    return [
        f"{name} in {split}" if name and split != "train" else name for name, split in zip(names, splits, strict=True)
    ]


def with_alike_groups(pool: Pool) -> tuple[Pool, tuple[str, ...]]:
    """Find the coarsest groups that hold the known ones whole. Also give the rule that they came from, if any."""
    manifest, judge = pool.manifest, _Judge(pool)
    # A long recording's windows have a group already, and those of one file go together.
    units = _codes([group or (file,) for group, file in zip(manifest.group, manifest.file, strict=True)])
    candidates = {}
    for rule, names in _candidates(pool):
        codes = _codes([name or (unit,) for name, unit in zip(names, units.tolist(), strict=True)])
        if codes.max() < units.max() and (key := codes.tobytes()) not in candidates:
            is_label = (
                manifest.label.ndim > 1
                and _codes(codes, *manifest.label.T).max() == codes.max() == _codes(*manifest.label.T).max()
            )
            candidates[key] = (
                (rule, names, codes)
                if not is_label and _can_be_held_out(codes, judge.classes, manifest.split == "train")
                else None
            )
    chosen = None
    while True:
        coarser = [
            own for own in candidates.values() if own and own[2].max() < units.max() == _codes(units, own[2]).max()
        ]
        held = [(found.share, own) for own in coarser if (found := judge.likeness(own[2], units)).holds]
        if not held:
            break
        chosen = max(held, key=lambda pair: pair[0])[1]
        units = chosen[2]
    if chosen is None:
        return pool, ()
    rule, names, codes = chosen
    warn(
        f"Examples that share {listed(dict.fromkeys(filter(None, names)), 3)} are alike, so each of these stays in one"
        " split. If they are no people, objects or recordings: --groups none"
    )
    named = [
        name or group for name, group in zip(_apart_by_split(pool, names, codes, judge), manifest.group, strict=True)
    ]
    return pool.listing(group=np.array(named, object)), (rule,)
