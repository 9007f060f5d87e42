"""The network around NAS-Bench-201 cells. On a stage's tape, a cell's last node is the next one's first."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.networks import layers, tape
from nasjax.networks.image_network import Fixed, ImageNetwork, Pass, array_module, halved
from nasjax.networks.operations import Kind
from nasjax.networks.stage import Choices, Stage
from nasjax.spaces.nb201 import NB201, SOURCES, TARGETS

_STAGES = 3
_ENTRIES = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class NB201Network(ImageNetwork):
    """Three stages of equal cells, with a fixed residual block between them that halves the resolution."""

    space: NB201

    @property
    def operation_names(self) -> tuple[str, ...]:
        return self.space.operations

    @property
    def features(self) -> int:
        return self.stages[-1].channels

    @functools.cached_property
    def stages(self) -> list[Stage]:
        return [
            Stage(
                name=f"stage{index}",
                operations=self.operations,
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
    def fixed(self) -> dict[str, Fixed]:
        fixed = {"stem": Fixed(self.channels, (self.channels, self.input_shape[2], 3, 3), self._stem_size)}
        for stage in self.stages[1:]:
            width = stage.channels
            fixed[f"{stage.name}_strided"] = Fixed(width, (width, width // 2, 3, 3), stage.size)
            fixed[f"{stage.name}_second"] = Fixed(width, (width, width, 3, 3), stage.size)
            fixed[f"{stage.name}_shortcut"] = Fixed(width, (width, width // 2), stage.size, norm=None)
        return fixed | {"last": Fixed(self.features, None, self.stages[-1].size)}

    @property
    def slot_positions(self) -> np.ndarray:
        return np.broadcast_to(np.arange(len(SOURCES)), self.gate_shape)[..., None]

    def choices(self, arch: Any, stage: Stage) -> Choices:
        xp, shape = array_module(arch), (stage.cells, stage.slots)
        return Choices(*(xp.broadcast_to(row, shape) for row in (arch, SOURCES, np.arange(stage.slots), False)))

    def _body(self, run: Pass, x: Array) -> tuple[Array, Array]:
        for stage in self.stages:
            start = self._residual_block(run, stage.name, x) if stage.first else x
            x = self._stage(run, stage, start)
        return layers.relu(run.normalise("last", x)), start

    def _residual_block(self, run: Pass, name: str, x: Array) -> Array:
        y = run.convolve(f"{name}_second", layers.relu(run.convolve(f"{name}_strided", layers.relu(x), 2)))
        return y + layers.pointwise(layers.halving_average(x), run.weights[f"{name}_shortcut"]["kernel"])

    def _stage(self, run: Pass, stage: Stage, x: Array) -> Array:
        operation, base = self.choices(run.arch, stage).operation, _ENTRIES * np.arange(stage.cells)[:, None]
        active = _reaching_output(jnp.asarray([each.kind != Kind.ZERO for each in self.operations])[operation])
        source, target = jnp.asarray(base + SOURCES), jnp.asarray(base + TARGETS)
        entries, (run.statistics[stage.name],) = tape.run(
            [run.slot_family(stage, 1, normalise_pools=False)],
            run.context.lowering,
            (jnp.zeros((1 + _ENTRIES * stage.cells, *x.shape), x.dtype).at[0].set(x),),
            [run.slot_weights(stage)],
            [tape.Instructions(operation, source, target, active, run.given_for(stage.name))],
        )
        return entries[-1]


def _reaching_output(present: Array) -> Array:
    """Of (cells, edges) present edges, those with a path to the cell's output. The others need not run."""
    reaches = [jnp.zeros(len(present), bool)] * _ENTRIES + [jnp.ones(len(present), bool)]
    for edge in reversed(range(len(SOURCES))):
        reaches[SOURCES[edge]] |= present[:, edge] & reaches[TARGETS[edge]]
    return present & jnp.stack([reaches[target] for target in TARGETS], axis=1)
