"""The network around NAS-Bench-201 cells. On a stage's tape, a cell's last node is the next one's first."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.graph.building import GraphBuilder
from nasjax.identity import Record
from nasjax.kernels.interface import Features
from nasjax.kernels.kinds import Kind
from nasjax.kernels.window import Window
from nasjax.networks import cell_layers, tape
from nasjax.networks.image_network import Fixed, ImageNetwork, Pass, array_module, halved
from nasjax.networks.instructions import Instructions
from nasjax.networks.stage import SlotContents, Stage
from nasjax.spaces.nb201 import NB201, SOURCES, TARGETS

_STAGES = 3
_ENTRIES = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class NB201Network(ImageNetwork):
    """Three stages of equal cells, with a fixed residual block between them that halves the resolution."""

    space: NB201

    def _identity(self) -> Record:
        return self._stated_as("NB201Network")

    @property
    def _operation_names(self) -> tuple[str, ...]:
        return self.space.operations

    @property
    def _features(self) -> int:
        return self._stages[-1].channels

    @functools.cached_property
    def _stages(self) -> list[Stage]:
        return [
            Stage(
                name=f"stage{index}",
                operations=self._operations,
                first=index * self.cells,
                cells=self.cells,
                slots=len(SOURCES),
                edges=len(SOURCES),
                channels=self.channels * 2**index,
                size=halved(self._stem_size, 2**index),
            )
            for index in range(_STAGES)
        ]

    @functools.cached_property
    def _fixed(self) -> dict[str, Fixed]:
        fixed = {"stem": Fixed(self.channels, (self.channels, self.input_shape[2], 3, 3), self._stem_size)}
        for stage in self._stages[1:]:
            width = stage.channels
            fixed[f"{stage.name}_strided"] = Fixed(width, (width, width // 2, 3, 3), stage.size)
            fixed[f"{stage.name}_second"] = Fixed(width, (width, width, 3, 3), stage.size)
            fixed[f"{stage.name}_shortcut"] = Fixed(width, (width, width // 2), stage.size, norm=None)
        return fixed | {"last": Fixed(self._features, None, self._stages[-1].size)}

    @property
    def _slot_positions(self) -> np.ndarray:
        return np.broadcast_to(np.arange(len(SOURCES)), self.gate_shape)[..., None]

    def _contents(self, arch: Any, stage: Stage) -> SlotContents:
        xp, shape = array_module(arch), (stage.cells, stage.slots)
        return SlotContents(*(xp.broadcast_to(row, shape) for row in (arch, SOURCES, np.arange(stage.slots), False)))

    def _body(self, run: Pass, x: Features) -> tuple[Features, Features]:
        for stage in self._stages:
            start = self._residual_block(run, stage.name, x) if stage.first else run.kernels.array(x)
            x = self._stage(run, stage, start)
        x, run.statistics["last"] = run.kernels.normalise(x, run.norm("last"))
        return run.kernels.relu(x), start

    def _list_body(self, layers: GraphBuilder, arch: np.ndarray, x: int) -> int:
        for stage in self._stages:
            if stage.first:
                x = self._list_residual_block(layers, stage, x)
            for cell in range(stage.cells):
                states = [x]
                for node in range(1, 1 + _ENTRIES):
                    edges = [edge for edge, target in enumerate(TARGETS) if target == node]
                    terms = [self._list_slot(layers, stage, (cell, edge), arch, states, False) for edge in edges]
                    states.append(layers.sum(*terms))
                x = states[-1]
        return layers.add(Kind.IDENTITY, x, norm=cell_layers.Stored("last", self._features).norm, rectified=True)

    def _list_residual_block(self, layers: GraphBuilder, stage: Stage, x: int) -> int:
        strided, second, shortcut = (
            cell_layers.Stored(f"{stage.name}_{part}", stage.channels) for part in ("strided", "second", "shortcut")
        )
        y = cell_layers.convolve(layers, layers.relu(x), strided, Window(3, 3, 2))
        y = cell_layers.convolve(layers, layers.relu(y), second, Window(3, 3))
        x = layers.add(Kind.AVERAGE_POOL, x, window=Window(2, 2, 2))
        weights = {"kernel": shortcut.kernel()}
        return layers.sum(y, layers.add(Kind.CONVOLUTION, x, channels=stage.channels, weights=weights))

    def _residual_block(self, run: Pass, name: str, x: Array) -> Array:
        kernels = run.kernels
        y = run.convolve(f"{name}_strided", kernels.relu(x), Window(3, 3, 2))
        y = run.convolve(f"{name}_second", kernels.relu(y), Window(3, 3))
        shortcut, _ = kernels.filter(Kind.AVERAGE_POOL, x, Window(2, 2, 2))
        shortcut, _ = kernels.filter(Kind.CONVOLUTION, shortcut, Window(), run.weights[f"{name}_shortcut"]["kernel"])
        return kernels.array(y, plus=kernels.array(shortcut))

    def _stage(self, run: Pass, stage: Stage, x: Array) -> Array:
        operation, base = self._contents(run.arch, stage).operation, _ENTRIES * np.arange(stage.cells)[:, None]
        active = _reaching_output(jnp.asarray([each.kind != Kind.ZEROS for each in self._operations])[operation])
        source, target = jnp.asarray(base + SOURCES), jnp.asarray(base + TARGETS)
        entries, (run.statistics[stage.name],) = tape.run(
            [run.slot_instructions(stage, 1, normalise_pools=False)],
            run.lowering,
            run.kernels,
            (jnp.pad(x[None], [(0, _ENTRIES * stage.cells)] + [(0, 0)] * x.ndim),),
            [run.slot_weights(stage)],
            [Instructions(operation, source, target, active, run.given_for(stage.name))],
        )
        return entries[-1]


def _reaching_output(present: Array) -> Array:
    """Of (cells, edges) present edges, those with a path to the cell's output. The others need not run."""
    reaches = [jnp.zeros(len(present), bool)] * _ENTRIES + [jnp.ones(len(present), bool)]
    for edge in reversed(range(len(SOURCES))):
        reaches[SOURCES[edge]] |= present[:, edge] & reaches[TARGETS[edge]]
    return present & jnp.stack([reaches[target] for target in TARGETS], axis=1)
