"""Steps, rounds and stand-alone training of the image networks."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import torch

from nasjax import evaluators
from nasjax.benchmarking import torch_supernet
from nasjax.benchmarking.setups import RECIPE, SETUPS, Stepper, lowering
from nasjax.benchmarking.timing import Row, interleaved, row, timed
from nasjax.benchmarking.torch_setup import peer_precision
from nasjax.benchmarking.torch_steps import check, peers
from nasjax.data import from_arrays
from nasjax.networks import Lowering
from nasjax.searchers import Batch
from nasjax.training import Recipe
from nasjax.training.trainer import Trainer
from nasjax.training.vetting import LOWERINGS

_SMALL = "nasnet-3-cells"


def lowerings() -> dict[str, Lowering]:
    if jax.default_backend() == "cpu":
        return {"chosen operations": lowering()}
    if jax.default_backend() != "gpu":
        return {name: lowering(**LOWERINGS[name]) for name in ("plain", "one at a time")}
    return {name: lowering(**choices) for name, choices in LOWERINGS.items()}


def step(name: str, lanes: int = 1, title: str | None = None) -> Iterator[Row]:
    setup = SETUPS[name]
    check(setup.space, True)
    archs = setup.archs(32 if name == _SMALL else 6 * lanes).reshape(-1, lanes, len(setup.task().network.space.sizes))
    steppers = {label: Stepper(setup, lanes, chosen) for label, chosen in lowerings().items()}
    with ThreadPoolExecutor() as pool:
        compiling = min(pool.map(timed, [stepper.compile for stepper in steppers.values()]))
    contenders = {label: functools.partial(stepper, archs) for label, stepper in steppers.items()}
    times = interleaved(contenders | peers(setup.task().sharing().network, setup.examples(), archs), len(archs))
    yield row(title or name, times, lanes * setup.macs(np.concatenate(archs)), compile_seconds=compiling)


def vmapped() -> Iterator[Row]:
    for lanes in (1, 4, 16):
        yield from step(_SMALL, lanes, f"vmapped-{lanes}")


def random_images(side: int, validation: int) -> Any:
    images = np.random.default_rng(0).integers(0, 256, (2000, side, side, 3), np.uint8)
    labels = np.arange(len(images)) % 10
    return jax.device_put(from_arrays(images, labels, validation=(images[:validation], labels[:validation])))


def whole_round(cells: int = 8, steps: int = 64, validation: int = 512) -> Iterator[Row]:
    """Train a supernet on a round's cells, then calibrate and score each. The peer is given its batches."""
    setup = SETUPS[_SMALL]
    check(setup.space, True)
    archs, data = setup.archs(cells), random_images(setup.side, validation)
    evaluator = evaluators.shared(setup.task(), Recipe(steps=steps), references=0, fine_tuning=0, lowering=lowering())
    start, work, batch = jax.jit(evaluator.start), jax.jit(evaluator.step), Batch(archs, np.ones(cells, bool))  # type: ignore[arg-type]
    first, passes = (
        jax.jit(evaluator.init, static_argnums=1)(jax.random.key(0), cells),
        (512 + validation) // setup.batch,
    )

    def ours() -> Any:
        return functools.reduce(
            lambda state, index: work(state, batch, index, data), range(evaluator.steps(cells)), start(first, batch)
        )

    @torch.no_grad()
    def score(peer: torch_supernet.Trainer, images: torch.Tensor, labels: torch.Tensor) -> None:
        for arch in np.repeat(archs, passes, axis=0):
            with peer_precision():
                torch.nn.functional.cross_entropy(peer.model(images, arch), labels)

    order = np.resize(archs, (steps, 1, archs.shape[1]))
    times = interleaved({"ours": ours} | peers(setup.task().sharing().network, setup.examples(), order, score))
    yield row("round", times, setup.macs(archs) * (steps + cells * passes / 3))


def alone(steps: int = 32) -> Iterator[Row]:
    setup = SETUPS[_SMALL]
    check(setup.space, False)
    archs, data = setup.archs(1), random_images(setup.side, 32)
    trainer = Trainer(setup.task(), RECIPE, lowering())
    first, advance = jax.jit(trainer.start_alone)(jax.random.key(0), archs), jax.jit(trainer.advance_alone)
    others = peers(setup.task().network, setup.examples(), np.tile(archs, (steps, 1, 1)))
    yield row(
        "alone", interleaved({"ours": lambda: advance(first, archs, data, steps)} | others, steps), setup.macs(archs)
    )
