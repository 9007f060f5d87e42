"""Scoring a cell with shared weights: how long it is fine-tuned, and what a searcher is told of it."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from nasjax.training.recipe import Recipe

SETTLED_AFTER = 1500
_FEWEST_STEPS = 100
#: In parameters: where the prior for size changes nothing.
_USUAL_SIZE = 1e4


class Tuning(NamedTuple):
    """`rate` is a factor on the recipe's learning rate."""

    steps: int
    rate: float


def tuning_of(recipe: Recipe, share: float, settled_after: int) -> Tuning:
    """A long supernet has learned most of what a cell needs, and a long or bold fine-tuning would undo that."""
    steps = share * recipe.steps
    if not 0 < settled_after < recipe.steps or not steps:
        return Tuning(math.ceil(steps), 1.0)
    unsettled = settled_after / recipe.steps
    steps = math.ceil(max(steps * unsettled**2, min(steps, _FEWEST_STEPS)))
    return Tuning(steps, unsettled * float(recipe._length_factor(recipe.steps) / recipe._length_factor(steps)))


def signal_of(validation_loss: Any, training_loss: Any) -> Any:
    """The training loss is the less noisy, and shows room that a long, augmented training can use."""
    return -(validation_loss + training_loss) / 2


def favouring_size(signal: Array, params: Any, prior: float) -> Array:
    """Shared weights underrate large cells, which are slower to learn."""
    return signal + prior * jnp.abs(signal) * jnp.log(jnp.maximum(params, 1) / _USUAL_SIZE) if prior else signal
