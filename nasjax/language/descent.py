"""Newton steps on a cut's widths. One backward pass forecasts the loss at every width of every sublayer."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.kernels.lowering import quickest_precision
from nasjax.language.cuts import Cuts
from nasjax.language.pruning import CHUNK, Pruned
from nasjax.language.scoring import chunk_of, gated_loss, gates_of

#: Each step's factor on the curvature. Later steps are shorter, since the noise of their slopes stays the same.
DAMPINGS = (1.0, 1.0, 1.0, 1.5, 2.0)
PIECES_A_STEP = 4 * CHUNK


@functools.partial(jax.jit, static_argnums=3)
def loss_curves(model: Pruned, arch: Array, pieces: Array, precision: str) -> tuple[Array, Array]:
    """Give the first and the second order of the loss's change if one sublayer took another width.

    Each is (sublayers, widths). The second is the empirical Fisher's, from each token's own slopes.
    """
    gates = gates_of(model.design, arch)
    by_token = jnp.broadcast_to(gates, (len(gates), len(pieces), pieces.shape[1] - 1, gates.shape[-1]))
    slopes = jax.grad(gated_loss, 1)(model, by_token, pieces, precision).reshape(len(gates), -1, gates.shape[-1])
    changes = jnp.pad(slopes.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
    changes -= jnp.take_along_axis(changes, arch[:, None, None], axis=2)
    return changes.sum(axis=1), jnp.square(changes).sum(axis=1) * changes.shape[1] / 2


def descend(space: Cuts, model: Pruned, arch: np.ndarray, *, precision: str | None = None) -> Iterator[np.ndarray]:
    """Improve a cut by up to five damped Newton steps on all its widths at once.

    Each reads 16 pieces from the end of the validation text, and costs as much as about 16 trials.

    Args:
        space: The cuts, whose limits each step fills. It must allow any widths, as `UniformCuts` does not.
        model: From `prune`.
        arch: (length,) the cut to start from.
        precision: Of the products' operands, `bfloat16` or `float32`. By default, the quicker one here.

    Returns:
        The cut after each step, to pass to `run` as `favourites`. A step is a forecast, and may be for the worse.
    """
    precision = precision or quickest_precision()
    chunks = -1 - np.arange(len(DAMPINGS) * PIECES_A_STEP // CHUNK).reshape(len(DAMPINGS), -1)
    for damping, numbers in zip(DAMPINGS, chunks, strict=True):
        curves = [loss_curves(model, arch, chunk_of(model, number, CHUNK), precision) for number in numbers]
        first, second = np.mean(jax.device_get(curves), axis=0)
        losses = first + damping * second
        if np.isfinite(losses).all() and space.allows(lowest := space._lowest(losses)):
            arch = lowest
        yield arch
