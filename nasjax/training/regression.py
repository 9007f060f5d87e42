"""Predicting numbers from images or signals."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.data.dataset import Dataset
from nasjax.errors import InputError
from nasjax.identity import Record
from nasjax.training.classification import Classification


@dataclasses.dataclass(frozen=True)
class Regression(Classification):
    """Train a network to predict the numbers of `Dataset`. It takes the arguments of `Classification`.

    The network learns them standardised, by their mean squared error, and its `Model` gives them in the data's own
    units. The score is R², averaged over the numbers. `label_smoothing` has no effect.
    """

    _no_label: ClassVar[float] = np.nan

    def _identity(self) -> Record:
        return super()._identity() | {"kind": "Regression"}

    def _labels(self, data: Dataset, labels: Array) -> Array:
        if data.label_scale is None:
            raise InputError("The data has classes. Use Classification, or load it with regress=True.")
        return (labels - data.label_scale[:1]) / data.label_scale[1:]

    def _mean_loss(self, outputs: Array, labels: Array, smoothing: float = 0.0) -> Array:
        return jnp.square(outputs - labels).mean()

    def _tally(self, outputs: Array, labels: Array) -> Array:
        terms = jnp.stack([jnp.square(outputs - labels), labels, jnp.square(labels), jnp.ones_like(labels)])
        return jnp.where(jnp.isnan(labels)[None], 0, terms).sum(axis=1)

    def _score_and_loss(self, tally: Array) -> tuple[Array, Array]:
        error, mean, square = tally[:3] / tally[3:]
        # Where a small split happens to be constant, the training split's variance stands in.
        variance = jnp.where(square - mean**2 > 1e-6, square - mean**2, 1)
        return 1 - (error / variance).mean(), error.mean()
