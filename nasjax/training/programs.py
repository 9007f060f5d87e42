"""The compiled functions that train given architectures alone."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from nasjax.compiling import quick_jit, remembering
from nasjax.core.network import Parameters
from nasjax.training.devices import place
from nasjax.training.trainer import Trainer, Training

#: This many serve a search's finalists. Older programs are dropped, so memory does not grow with the candidates.
_KEPT = 6


class Programs:
    """A trainer's compiled functions. `advance` reuses the memory of the training that it is given."""

    def __init__(self, trainer: Trainer) -> None:
        jit: Callable[..., Callable] = quick_jit if trainer.kernels == "cpp" else jax.jit
        self.trainer, self._start = trainer, quick_jit(trainer.start_alone)
        self.advance, self.validate = jit(trainer.advance_alone, donate_argnums=0), jit(trainer.validate)

    def start(self, key: Array, archs: np.ndarray, steps: int, weights: Parameters | None = None) -> Training:
        """Start a training of `steps` updates, from fresh weights or from these."""
        return place(self._start(*place((key, archs, weights)))._replace(steps=np.int32(steps)))


_programs = remembering(Programs, _KEPT)


def programs_for(trainer: Trainer, archs: np.ndarray) -> Programs:
    """Give the programs for (lanes, length) architectures.

    Cells share one set, and so do masked convnets of one side.
    """
    return _programs(trainer.for_arch(archs[0]))
