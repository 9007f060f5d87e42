"""A step of the candidates of `auto`: masked and side by side, and one at its true size."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np

from benchmarks.images import random_images
from nasjax.benchmarking.setups import lowering
from nasjax.benchmarking.timing import Row, interleaved, timed
from nasjax.commands.planning import prepare
from nasjax.settings.presets import resolve
from nasjax.strategies.convnets import Convnets
from nasjax.training.programs import programs_for
from nasjax.training.trainer import Trainer


def _row(name: str, trainer: Trainer, archs: np.ndarray, data: object, steps: int) -> Row:
    programs = programs_for(dataclasses.replace(trainer, lowering=lowering()), archs)
    training = programs.start(jax.random.key(0), archs, 10**6)

    def advance(count: int) -> object:
        nonlocal training
        training = programs.advance(training, archs, data, np.int32(count))
        return training

    compiling = timed(functools.partial(advance, 0))
    times = interleaved({name: functools.partial(advance, steps)}, steps)[name]
    return {"name": name, "seconds": float(np.median(times)), "peer_seconds": None, "compile_seconds": compiling}


def step(lanes: tuple[int, ...] = (1, 4, 16)) -> Iterator[Row]:
    """Of 50,000 parameters, on 64 images of 32x32. A CPU takes minutes over the masked form, and is spared it."""
    data, on_cpu = random_images(32, 64), jax.default_backend() == "cpu"
    setup = prepare(resolve({"data": "images", "max_params": 50_000}, accelerated=True), data=data)
    strategy = Convnets(setup.methods(), setup.config.auto.candidates, masked=True)
    _, archs, _ = strategy.candidates_for(setup.timetable)
    yield _row("true-size", strategy.methods.trial, archs[:1], data, 20)
    for count in () if on_cpu else lanes:
        yield _row(f"masked-{count}", strategy.framed(setup.problem, setup.budget), archs[:count], data, 10)
