"""The network around NASNet cells.

A stage's tape holds its first cell's input 0, then for each cell its input 1, the next cell's input 0,
and its four blocks. The two projections of a cell's output are thus adjacent, and one product (a link).
"""

import dataclasses
import functools
import itertools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.graph.building import GraphBuilder
from nasjax.identity import Record
from nasjax.kernels.chain import Link, run_chain
from nasjax.kernels.interface import Features, Weights
from nasjax.kernels.kinds import Kind
from nasjax.kernels.window import Window
from nasjax.networks import cell_layers, tape
from nasjax.networks.image_network import Fixed, ImageNetwork, Pass, array_module, halved
from nasjax.networks.instructions import Instructions, InstructionSet
from nasjax.networks.stage import SlotContents, Stage
from nasjax.spaces.nasnet import BLOCKS, SLOTS, NASNet

_STEM_MULTIPLIER = 3
_ENTRIES = 2 + BLOCKS
_BLOCK = np.arange(SLOTS) // 2
_FIRST_EDGE = np.array([0, 2, 5, 9])[_BLOCK]
_EDGES = 14
_HALVING = Window(3, 3, 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NASNetNetwork(ImageNetwork):
    """DARTS's network: the cells at a third and at two thirds of the depth halve the resolution."""

    space: NASNet
    _stems: ClassVar[tuple[str, ...]] = ("cifar", "imagenet")

    def _identity(self) -> Record:
        return self._stated_as("NASNetNetwork")

    @property
    def _operation_names(self) -> tuple[str, ...]:
        return self.space.operations

    @property
    def _features(self) -> int:
        return BLOCKS * self._stages[-1].channels

    @functools.cached_property
    def _stages(self) -> list[Stage]:
        reductions = {self.cells // 3, 2 * self.cells // 3}
        stages, channels, size = [], self.channels, self._stem_size
        for index, (first, end) in enumerate(itertools.pairwise(sorted({0, *reductions, self.cells}))):
            if first in reductions:
                channels, size = 2 * channels, halved(size)
            stages.append(
                Stage(
                    name=f"stage{index}",
                    operations=self._operations,
                    first=first,
                    cells=end - first,
                    slots=SLOTS,
                    edges=_EDGES,
                    channels=channels,
                    size=size,
                    reduces=first in reductions,
                )
            )
        return stages

    @property
    def _stem_layers(self) -> dict[str, Fixed]:
        """The first cell reads the last two, or twice the only one."""
        names, widths = ["stem"], [_STEM_MULTIPLIER * self.channels]
        if self.stem == "imagenet":
            names, widths = ["stem", "stem_second", "stem_third"], [max(self.channels // 2, 1), *[self.channels] * 2]
        layers, size, inputs = {}, self.input_shape[:2], self.input_shape[2]
        for name, width in zip(names, widths, strict=True):
            size = halved(size, self._first_window.stride)
            layers[name], inputs = Fixed(width, (width, inputs, 3, 3), size), width
        return layers

    @functools.cached_property
    def _fixed(self) -> dict[str, Fixed]:
        fixed, size = self._stem_layers, self._stem_size
        norm = "plain" if self.shared else "affine"
        older = newer = list(fixed.values())[-1].channels
        for stage in self._stages:
            width, cells = stage.channels, stage.cells
            fixed[f"{stage.name}_input0"] = Fixed(width, (width, older), size, norm)
            fixed[f"{stage.name}_input1"] = Fixed(width, (width, newer), size, norm)
            if cells > 1:
                fixed[f"{stage.name}_second"] = Fixed(width, (width, newer), stage.size, norm)
                # The last cell's link, and half of the one before, would feed cells of the next stage.
                fixed[f"{stage.name}_links"] = Fixed(
                    2 * width, (2 * width, BLOCKS * width), stage.size, norm, (cells, 1), (2 * cells - 3) * width
                )
            older, newer, size = BLOCKS * width if cells > 1 else newer, BLOCKS * width, stage.size
        return fixed

    @property
    def _slot_positions(self) -> np.ndarray:
        contents = [self._contents(np.arange(len(self.space.sizes)), stage) for stage in self._stages]
        return np.concatenate([np.stack([each.operation, each.source], axis=-1) for each in contents])

    def _contents(self, arch: Any, stage: Stage) -> SlotContents:
        xp = array_module(arch)
        pairs = xp.reshape(arch, (-1, SLOTS, 2))
        reducing = (np.arange(stage.cells) == 0) & stage.reduces
        cells = pairs[np.where(reducing, len(pairs) - 1, 0)]
        source = cells[..., 1]
        return SlotContents(cells[..., 0], source, source + _FIRST_EDGE[None], (source < 2) & reducing[:, None])

    def _body(self, run: Pass, x: Features) -> tuple[Features, Features]:
        older = newer = x
        for name in list(self._stem_layers)[1:]:
            older, newer = newer, run.convolve(name, run.kernels.relu(newer), _HALVING)
        for stage in self._stages:
            entries = self._stage(run, stage, older, newer)
            older = _output(entries, stage.cells - 2) if stage.cells > 1 else newer
            newer = _output(entries, stage.cells - 1)
        return newer, _output(entries, 0)

    def _list_body(self, layers: GraphBuilder, arch: np.ndarray, x: int) -> int:
        older = newer = x
        for name, fixed in list(self._stem_layers.items())[1:]:
            stored = cell_layers.Stored(name, fixed.channels)
            older, newer = newer, cell_layers.convolve(layers, layers.relu(newer), stored, _HALVING)
        for stage in self._stages:
            for cell in range(stage.cells):
                states = [self._list_projection(layers, stage, cell, *each) for each in enumerate((older, newer))]
                for first in range(0, SLOTS, 2):
                    places = (cell, first), (cell, first + 1)
                    terms = [self._list_slot(layers, stage, at, arch, states, self.shared) for at in places]
                    states.append(layers.sum(*terms))
                older, newer = newer, layers.add(Kind.CONCATENATION, *states[2:])
        return newer

    def _list_projection(self, layers: GraphBuilder, stage: Stage, cell: int, which: int, x: int) -> int:
        name, stack, channels = self._projection(stage, cell, which)
        stored = cell_layers.Stored(name, stage.channels, stack, channels.start or 0, affine=not self.shared)
        if self._factorized(name):
            return cell_layers.factorized_reduce(layers, layers.relu(x), stored)
        return cell_layers.convolve(layers, layers.relu(x), stored, Window())

    def _project(self, run: Pass, name: str, x: Features) -> Array:
        x = run.kernels.relu(x)
        if self._factorized(name):
            x, run.statistics[name] = run.kernels.factorized_reduce(x, run.weights[name]["kernel"], run.norm(name))
            return run.kernels.array(x)
        return run.kernels.array(run.convolve(name, x, Window()))

    def _factorized(self, name: str) -> bool:
        """Whether this projection's input comes from before a reduction."""
        for before, stage in zip([None, *self._stages], self._stages, strict=False):
            if name == f"{stage.name}_second":
                return stage.reduces
            if name == f"{stage.name}_input0":
                return self.stem == "imagenet" if before is None else before.reduces and before.cells == 1
        return False

    def _projection(self, stage: Stage, cell: int, which: int) -> tuple[str, tuple[int, ...], slice]:
        """Where the layer before input `which` of a stage's cell is kept: its name, stack index and channels."""
        if cell == 0 or (cell, which) == (1, 0):
            return f"{stage.name}_{'second' if cell else f'input{which}'}", (), slice(None)
        first = (1 - which) * stage.channels
        return f"{stage.name}_links", (cell - 2 + which, 0), slice(first, first + stage.channels)

    def _stage(self, run: Pass, stage: Stage, older: Features, newer: Features) -> Array:
        lowering, name = run.lowering, stage.name
        inputs = jnp.stack([self._project(run, f"{name}_input0", older), self._project(run, f"{name}_input1", newer)])
        # A reduction reads its inputs from a tape of their own size.
        first = (
            jnp.zeros((*inputs.shape[:-3], *stage.size, inputs.shape[-1]), inputs.dtype) if stage.reduces else inputs
        )
        if stage.cells > 1:
            first = jnp.concatenate([first, self._project(run, f"{name}_second", newer)[None]])
        entries = jnp.pad(first, [(0, 1 + _ENTRIES * stage.cells - len(first))] + [(0, 0)] * (first.ndim - 1))

        contents, base = self._contents(run.arch, stage), _ENTRIES * np.arange(stage.cells)[:, None]
        source = jnp.select(
            [contents.source == 0, contents.source == 1],
            [np.maximum(base - 4, 0), base + 1],
            base + 1 + contents.source,
        )
        slots = Instructions(
            contents.operation, source, jnp.asarray(base + 3 + _BLOCK), ~contents.strided, run.given_for(name)
        )
        weights = run.slot_weights(stage)
        strided = None
        if stage.reduces:
            own, program = jax.tree.map(lambda cells: cells[:1], (weights, slots._replace(active=contents.strided)))
            kind = run.slot_instructions(stage, 2, self.shared, reads=0)
            entries, (strided,) = tape.run([kind], lowering, run.kernels, (inputs, entries), [own], [program])

        parts = [(name, run.slot_instructions(stage, 1, self.shared), weights, slots)]
        if stage.cells > 1:
            parts.append(_links(run, stage))
        names, sets, all_weights, programs = zip(*parts, strict=True)
        entries, statistics = tape.run(sets, lowering, run.kernels, (entries,), all_weights, programs)
        run.statistics.update(zip(names, statistics, strict=True))
        if strided is not None:
            run.statistics[name] = jnp.concatenate([run.statistics[name][:1] + strided, run.statistics[name][1:]])
        return entries


def _links(run: Pass, stage: Stage) -> tuple[str, InstructionSet, Weights, Instructions]:
    chain = (Link(Kind.CONVOLUTION, kernel="kernel", rectified=True, normalised=True),)
    link = functools.partial(run_chain, run.kernels, chain, units=1)
    name, cell = f"{stage.name}_links", jnp.arange(stage.cells)[:, None]
    kind = InstructionSet([link], [chain], lambda _, *operands: link(*operands), (2, 2 * stage.channels), width=BLOCKS)
    following = jnp.minimum(cell + 1, stage.cells - 1)
    program = Instructions(
        0 * cell, _ENTRIES * cell + 3, _ENTRIES * following + 1, following > cell, run.given_for(name)
    )
    return name, kind, {f"{role}/0": array for role, array in run.weights[name].items()}, program


def _output(entries: Array, cell: int) -> Array:
    first = _ENTRIES * cell + 3
    return entries[first : first + BLOCKS].reshape(-1, *entries.shape[2:])
