"""Labelled images, split three ways."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.data.pixels import resize


class Split(NamedTuple):
    """(count, height, width, channels) uint8 images and (count,) int32 labels, in a shuffled order."""

    images: Any
    labels: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Images:
    """A pytree to pass as `data`. Make one with `from_arrays` or `load_images`.

    Attributes:
        train: The `images`, (count, height, width, channels) uint8, and (count,) `labels` that weights learn from.
        validation: Those that score the candidates.
        test: Read only after the final training. A search is never given it.
        mean: (channels,) of the training pixels, on the scale 0 to 255.
        std: (channels,) their standard deviation, and at least 1.
        classes: The names, in the order of the labels.
        value_range: The values of the source that became 0 and 255.
    """

    train: Split
    validation: Split
    test: Split | None
    mean: Any
    std: Any
    classes: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    value_range: tuple[float, float] = dataclasses.field(default=(0.0, 255.0), metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int, int]:
        """(height, width, channels)."""
        return self.train.images.shape[1:]

    def normalise(self, images: Array) -> Array:
        """Standardise each channel with the training pixels' statistics.

        Args:
            images: (count, height, width, channels) on the scale 0 to 255.

        Returns:
            (count, height, width, channels) float32, as a network reads them.
        """
        return normalise(images, self.mean, self.std)


def normalise(images: Array, mean: Any, std: Any) -> Array:
    return (images.astype(jnp.float32) - jnp.reshape(mean, (1, 1, 1, -1))) / jnp.reshape(std, (1, 1, 1, -1))


def resized(data: Images, shape: tuple[int, ...]) -> Images:
    """With every split's images at this height and width."""
    if data.shape[:2] == shape[:2]:
        return data
    splits = {name: split for name in ("train", "validation", "test") if (split := getattr(data, name)) is not None}
    size = shape[0], shape[1]
    changed: dict[str, Any] = {name: Split(resize(np.asarray(x), size), labels) for name, (x, labels) in splits.items()}
    return dataclasses.replace(data, **changed)
