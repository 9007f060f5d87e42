"""Fine-tuning a model's integers, with the rounding in the loop."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nasjax.compiling import quick_jit
from nasjax.export.quantising import Quantised, with_scales
from nasjax.graph.calibration import rounded
from nasjax.graph.folding import BATCH
from nasjax.graph.front_end import first_in_integers

#: The learning rate is in steps of the rounding.
_STEPS, _LEARNING_RATE = 400, 0.03


def fine_tuned(quantised: Quantised, examples: np.ndarray) -> Quantised:
    """With integers that come nearer to the outputs of the floats, on these prepared examples."""
    folded, values, old = quantised.folded, quantised.values, quantised.integers
    start = {position: folded.weights[position] for position in old}
    units = {
        position: {"kernel": own.scales[:, None, None, None], "bias": np.float32(values[position].scale)}
        for position, own in old.items()
    }

    def moved(changes: Any) -> Any:
        return jax.tree.map(lambda first, change, unit: first + change * unit, start, changes, units)

    def round_values(position: int, x: Array) -> Array:
        return (
            values[position].rounded(x) if max(first_in_integers(folded.graph), 1) <= position < len(values) - 1 else x
        )

    def loss(changes: Any, batch: Array) -> Array:
        own = moved(changes)
        for position, arrays in own.items():
            most = old[position].most
            arrays["kernel"] = rounded(arrays["kernel"], units[position]["kernel"], -most, most)
        found = folded._replace(weights=folded.weights | own).run(batch, round_values)
        return jnp.square((found - folded.run(batch)) / values[-1].scale).mean()

    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEPS))

    @quick_jit
    def update(changes: Any, state: optax.OptState, batch: Array) -> tuple[Any, optax.OptState]:
        updates, state = optimiser.update(jax.grad(loss)(changes, batch), state)
        return optax.apply_updates(changes, updates), state

    changes, rng = jax.tree.map(np.zeros_like, start), np.random.default_rng(0)
    state = optimiser.init(changes)
    for _ in range(_STEPS):
        changes, state = update(changes, state, examples[rng.integers(len(examples), size=BATCH)])
    integers = {
        at: with_scales(**own, scales=old[at].scales, before=values[folded.graph[at].inputs[0]], most=old[at].most)
        for at, own in moved(jax.device_get(changes)).items()
    }
    return dataclasses.replace(quantised, integers=integers)
