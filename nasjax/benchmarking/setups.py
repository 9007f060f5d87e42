"""The networks that the image cases time, and our step on them. It does not import PyTorch."""

import os
from typing import Any, NamedTuple

import jax
import numpy as np

from nasjax.benchmarking.timing import Row, compiled
from nasjax.compiling import quick_options
from nasjax.kernels.lowering import kernels_used
from nasjax.networks import Lowering, NASNetNetwork, NB201Network
from nasjax.spaces import NB201, NASNet
from nasjax.training import Classification, ImageBatch, Recipe, supernet_step

RECIPE = Recipe(steps=10**6)
_MOST_STEPS = 32


def lowering(**options: Any) -> Lowering:
    """For this platform, with what `--kernels` and `--precision` name."""
    asked = {name: os.environ.get(f"NASJAX_BENCHMARK_{name.upper()}") for name in ("kernels", "precision")}
    options = {name: value for name, value in asked.items() if value} | options
    return Lowering(**options).on(jax.default_backend())


def compiler_options(chosen: Lowering) -> dict[str, Any]:
    """Those that `run` and `train` compile with."""
    return quick_options() if kernels_used(chosen) == "cpp" else {}


class Setup(NamedTuple):
    space: str
    channels: int
    cells: int
    batch: int
    side: int

    def task(self) -> Classification:
        sizes: dict[str, Any] = {
            "channels": self.channels,
            "cells": self.cells,
            "classes": 10,
            "input_shape": (self.side, self.side, 3),
        }
        network = (
            NASNetNetwork(space=NASNet(), **sizes) if self.space == "nasnet" else NB201Network(space=NB201(), **sizes)
        )
        return Classification(network, batch_size=self.batch)

    def archs(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).integers(
            0, sizes := self.task().network.space.sizes, (count, len(sizes)), np.int32
        )

    def examples(self) -> ImageBatch:
        rng = np.random.default_rng(0)
        images = rng.normal(size=(self.batch, self.side, self.side, 3)).astype(np.float32)
        return jax.device_put(ImageBatch(images, rng.integers(0, 10, self.batch, np.int32)))  # type: ignore[arg-type]

    def macs(self, archs: np.ndarray) -> float:
        """Of a forward and a backward pass of one architecture, on average."""
        return 3 * self.batch * float(np.mean([self.task().network.costs(arch).macs for arch in archs]))


SETUPS = {
    "nasnet-8-cells": Setup("nasnet", 16, 8, 64, 32),
    "nasnet-5-cells": Setup("nasnet", 16, 5, 64, 32),
    "nasnet-3-cells": Setup("nasnet", 8, 3, 32, 16),
    "nb201": Setup("nb201", 16, 5, 64, 32),
    "paper": Setup("nasnet", 36, 20, 128, 32),
}


class Stepper:
    """A supernet. A call takes a step for each of (steps, lanes, length) cells, in one dispatch, as a search does."""

    def __init__(self, setup: Setup, lanes: int = 1, chosen: Lowering | None = None) -> None:
        step = supernet_step(setup.task(), RECIPE.optimiser(), lowering=chosen or lowering())
        self.state, self.batch = jax.jit(step.init, static_argnums=1)(jax.random.key(0), lanes), setup.examples()
        self.archs = setup.archs(_MOST_STEPS * lanes).reshape(_MOST_STEPS, lanes, -1)

        def steps(state: Any, archs: jax.Array, count: jax.Array, batch: ImageBatch) -> Any:
            return jax.lax.fori_loop(0, count, lambda index, state: step.update(state, archs[index], batch)[0], state)

        self.options = compiler_options(chosen or lowering())
        self.steps: Any = jax.jit(steps, donate_argnums=0, compiler_options=self.options)

    def compile(self) -> Row:
        self.steps, facts = compiled(self.steps, self.state, self.archs, np.int32(0), self.batch)
        return facts

    def __call__(self, archs: np.ndarray) -> Any:
        self.state = self.steps(self.state, np.resize(archs, self.archs.shape), np.int32(len(archs)), self.batch)
        return self.state
