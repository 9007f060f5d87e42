"""A teacher: the whole pretrained network on enlarged images, and a ridge regression on all that it pools."""

from typing import NamedTuple

import numpy as np
import scipy
from jax import Array

from nasjax.data.pixels import resize
from nasjax.graph.calibration import every_value
from nasjax.graph.folding import Folded, batches
from nasjax.kernels.kinds import Kind
from nasjax.pretrained import fitting
from nasjax.pretrained.checkpoints import Checkpoint

_SHARPNESSES = np.geomspace(2, 40, 27)


def _pooled(whole: Folded, batch: Array) -> list[Array]:
    """Collect every global average. The gates' means are features too, and better ones than the last layer's alone."""
    values = zip(whole.graph, every_value(whole, batch), strict=True)
    return [x.T for layer, x in values if layer.kind == Kind.GLOBAL_AVERAGE]


def features_of(checkpoint: Checkpoint, images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Compute (images, features) from grey or colour uint8 images, which are brought to this size."""
    run = checkpoint.folded((*size, 3)).compiled(_pooled)
    coloured = (np.broadcast_to(resize(batch, size), (len(batch), *size, 3)) for batch in batches(images))
    return np.concatenate([np.hstack(run(batch)) for batch in coloured])[: len(images)]


class Teacher(NamedTuple):
    """A regression on pooled features. `sharpness` turns its outputs into logits, and is None for numbers."""

    fit: fitting.Ridge
    sharpness: float | None

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, classes: int) -> "Teacher":
        """Fit a teacher that is as sure as its answers on examples left out of the fit bear out."""
        if labels.ndim > 1:
            return cls(fitting.ridge(features, labels), None)
        fit = fitting.ridge(features, targets := np.eye(classes)[labels])
        return cls(
            fit,
            max(
                _SHARPNESSES,
                key=lambda sharpness: (scipy.special.log_softmax(sharpness * fit.left_out, axis=1) * targets).sum(),
            ),
        )

    def labels(self, features: np.ndarray) -> np.ndarray:
        """Predict each class's probability, or the numbers, as (examples, outputs)."""
        outputs = features @ self.fit.kernel.T + self.fit.bias
        return np.float32(
            outputs if self.sharpness is None else scipy.special.softmax(self.sharpness * outputs, axis=1)
        )  # type: ignore[return-value]
