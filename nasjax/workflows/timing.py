"""Timing a training on this machine, for a plan that ends on time."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from nasjax.runs.session import agreed
from nasjax.training.programs import programs_for
from nasjax.training.trainer import Trainer

_TIMINGS = 3


class Timed(NamedTuple):
    """The seconds that compiling took, and those of one step. The `weights` are as the timing left them."""

    compiling: float
    step: float
    weights: Any


def time_steps(trainer: Trainer, archs: np.ndarray, data: Any, steps: int = 8) -> Timed:
    """`data` is on the devices, and as the network reads it."""
    programs, started = programs_for(trainer, archs), time.monotonic()
    training = programs.start(jax.random.key(0), archs, _TIMINGS * steps + 1)
    training = jax.block_until_ready(programs.advance(training, archs, data, np.int32(1)))
    marks = [time.monotonic()]
    for _ in range(_TIMINGS):
        training = jax.block_until_ready(programs.advance(training, archs, data, np.int32(steps)))
        marks.append(time.monotonic())
    # Whatever else the machine does only slows a timing.
    compiling, step = agreed(marks[0] - started, float(np.diff(marks).min()) / steps)
    return Timed(compiling, step, training.state.weights)
