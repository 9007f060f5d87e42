"""Sub-networks that fill some limits. Their costs are counted on the host, so a search chooses among a list of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nasjax.errors import InputError
from nasjax.pretrained.network import SubNetwork
from nasjax.searchers.guided import Guide
from nasjax.spaces.listed_within import ListedWithin, last_within
from nasjax.spaces.subnetworks import UNIT, SubNetworks
from nasjax.spaces.subsets import Limit, none_within

#: The shares of the published expanded widths that are tried. Few, so that candidates have layers in common.
_SHARES = (0.05, 0.1, 0.17, 0.25, 0.33, 0.42, 0.5, 0.6, 0.7, 0.85, 1.0)
_GATES, _OUTPUT_SHARES = ("none", "first of each stage", "all"), (1.0, 0.75, 0.5)
_POOL, _LEAST_FILLED = 160, 0.7
#: The first template is the deepest that keeps this share of its expanded channels.
_USUAL_SHARE = 0.5


class NoneWithinError(InputError):
    """The limits are too tight for any sub-network."""


class Outline(NamedTuple):
    """A sub-network but for its widths.

    Attributes:
        side: An index into the space's.
        depth: How many of the blueprint's blocks it reaches.
        gates: Which blocks keep theirs.
        outputs: The share of each block's outputs.
        left_out: Blocks with a shortcut.
        taper: How many places among the shares the last block lies below the first.
    """

    side: int
    depth: int
    gates: str = _GATES[1]
    outputs: float = 1.0
    left_out: frozenset[int] = frozenset()
    taper: int = 2


def arch_of(space: SubNetworks, outline: Outline, level: int, end: float = 0.0) -> np.ndarray:
    """`level` is the last block's place among the shares. `end` is the least share of the pooled channels."""
    own, arch = space._blueprint, np.zeros(len(space.sizes), np.int32)

    def units(width: int, share: float) -> int:
        return max(round(width * share / UNIT), 1)

    levels = np.clip(level + np.linspace(outline.taper, 0, outline.depth).round().astype(int), 0, len(_SHARES) - 1)
    for place, (block, share) in enumerate(zip(own.blocks, np.take(_SHARES, levels), strict=False)):
        is_gated = outline.gates == "all" or (outline.gates != "none" and not own.shortcuts[place])
        # A narrow block has little to put out. A ResNet's outputs are as many as its expanded channels.
        outputs = min(outline.outputs, 2 * share) if own.is_inverted else outline.outputs * share
        if place not in outline.left_out:
            arch[3 + 3 * place :][:3] = (
                units(block.expanded, share),
                is_gated and bool(block.gate),
                units(block.outputs, outputs),
            )
    first = _SHARES[levels[0]]
    ending = units(own.endings[outline.depth - 1], max(_SHARES[levels[-1]], end)) * own.is_inverted
    arch[:3] = outline.side, units(own.stem, min(2 * first, 1) if own.is_inverted else first), ending
    return space._repaired(np, arch)


def filled(space: SubNetworks, outline: Outline, limits: Sequence[Limit]) -> tuple[np.ndarray, int] | None:
    """The widest within the limits, and its level. What room is left goes to the pooled channels."""
    levels = range(-outline.taper, len(_SHARES))
    if (found := last_within(limits, [arch_of(space, outline, level) for level in levels])) < 0:
        return None
    wider = [
        arch_of(space, outline, levels[found], end)
        for end in (0, *np.linspace(_SHARES[max(levels[found], 0)], 1, 6)[1:])
    ]
    return wider[last_within(limits, wider[1:]) + 1], levels[found]


def first_outline(space: SubNetworks, limits: Sequence[Limit], usual_side: int) -> Outline:
    """At the largest side up to the usual that leaves it half the blocks, or as many as any does."""
    level, best = _SHARES.index(_USUAL_SHARE), None
    for side in reversed([at for at, each in enumerate(space.sides) if each <= max(usual_side, space.sides[0])]):
        outlines = [Outline(side, depth) for depth in range(1, len(space._blueprint.blocks) + 1)]
        outline = outlines[max(last_within(limits, [arch_of(space, each, level) for each in outlines]), 0)]
        best = outline if best is None or outline.depth > best.depth else best
        if 2 * best.depth > len(outlines):
            break
    assert best is not None
    # With no more depth to buy, it keeps the gates. The last blocks have too few pixels for a fit to make up for them.
    if best.depth == len(space._blueprint.blocks):
        best = best._replace(gates="all")
    return best if filled(space, best, limits) else Outline(0, 1, "none")


def _features(network: SubNetwork, outline: Outline, arch: np.ndarray, level: int) -> list[float]:
    """A change of 1 is a large one."""
    cut = network.space._cut(arch)
    depth, share = outline.depth / 3, math.log2(_SHARES[max(level, 0)])
    return [
        *(2 * math.log2(cut.side), depth, share, math.log2(cut.end or cut.blocks[max(cut.blocks)].outputs)),
        *(_GATES.index(outline.gates) / 2, math.log2(outline.outputs), len(outline.left_out) / 2, outline.taper / 4),
        math.log2(network.costs(arch).params),
    ]


class Candidates(ListedWithin):
    """The first is the first template, and the next few differ from it in one way.

    Attributes:
        guide: For the guided searcher, with no prior beyond their order.
    """

    base: SubNetworks

    def __init__(self, network: SubNetwork, limits: Sequence[Limit], usual_side: int, seed: int) -> None:
        space = network.space
        smallest = arch_of(space, Outline(0, 1, "none"), -2)
        for limit in (limit for limit in limits if limit.cost(smallest) > limit.most):
            remedy = ", or add --pretrained none"
            raise NoneWithinError(
                *none_within("sub-network", limit.name, limit.most, limit.cost(smallest), remedy).args
            )
        self._outlines: dict[bytes, Outline] = {}
        archs, features = [], []
        for outline in dict.fromkeys(self._drawn(space, first_outline(space, limits, usual_side), seed)):
            if (found := filled(space, outline, limits)) and found[0].tobytes() not in self._outlines:
                self._outlines[found[0].tobytes()] = outline
                archs.append(found[0])
                features.append(_features(network, outline, *found))
        # One that is uncut and still far under the limits would waste them.
        sizes = np.array([max(limit.cost(arch) / limit.most for limit in limits) for arch in archs])
        kept = np.flatnonzero((sizes >= _LEAST_FILLED * sizes.max()) | (np.arange(len(archs)) == 0))
        archs, features = [archs[at] for at in kept], [features[at] for at in kept]
        centred = np.array(features) - features[0]
        # The best depth and width lie inside their ranges.
        with_squares = np.column_stack([centred, centred[:, 1:3] ** 2]).astype(np.float32)
        self.guide = Guide(np.array(archs), with_squares, np.zeros(with_squares.shape[1], np.float32))
        super().__init__(space, limits, self.guide.archs, smallest, False)

    @staticmethod
    def _drawn(space: SubNetworks, first: Outline, seed: int) -> list[Outline]:
        rng, blocks, shortcuts = np.random.default_rng(seed), len(space._blueprint.blocks), space._blueprint.shortcuts
        outlines = [
            first,
            first._replace(depth=first.depth + 1),
            first._replace(side=first.side + 2),
            first._replace(side=first.side + 1),
            first._replace(depth=first.depth - 1),
        ]
        for _ in range(_POOL):
            depth = first.depth + int(rng.integers(-2, 4))
            left_out = frozenset(at for at in range(1, min(depth, blocks) - 1) if shortcuts[at] and rng.random() < 0.2)
            choices = str(rng.choice(_GATES)), float(rng.choice(_OUTPUT_SHARES, p=(0.5, 0.35, 0.15)))
            outlines.append(
                Outline(first.side + int(rng.integers(-1, 3)), depth, *choices, left_out, 2 * int(rng.integers(4)))
            )
        return [
            outline for outline in outlines if 0 <= outline.side < len(space.sides) and 1 <= outline.depth <= blocks
        ]

    def assorted(self, count: int) -> list[np.ndarray]:
        """Of all sizes within the limits."""
        rng, outlines = np.random.default_rng(0), list(self._outlines.values())
        drawn = (outlines[at] for at in rng.integers(len(outlines), size=count))
        return [
            arch_of(
                self.base,
                outline._replace(depth=int(rng.integers(outline.depth)) + 1, left_out=frozenset()),
                int(rng.integers(6)),
            )
            for outline in drawn
        ]

    def _filled(self, limits: Sequence[Limit], arch: np.ndarray) -> np.ndarray | None:
        if found := filled(self.base, outline := self._outlines[arch.tobytes()], limits):
            self._outlines.setdefault(found[0].tobytes(), outline)
        return found and found[0]
