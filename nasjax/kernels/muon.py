"""Muon's step: along the nearest orthogonal matrix to the gradient, and back to the weights' own length.

Reference: Jordan et al., Muon: An optimizer for hidden layers in neural networks, 2024.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.kernels import packing

#: (count, rows, columns) for each run of equal matrices in a vector.
Matrices = tuple[tuple[int, int, int], ...]
_TINY, _TURNS = 1e-20, 3
#: A polynomial that takes every singular value towards 1, quickly rather than exactly.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315


def _change(weights: Array, direction: Array, rate: Array) -> Array:
    tall = direction.shape[0] > direction.shape[1]
    x = (direction.T if tall else direction) / (jnp.linalg.norm(direction) + _TINY)
    for _ in range(_TURNS):
        gram = x @ x.T
        x = _LINEAR * x + (_CUBIC * gram + _QUINTIC * gram @ gram) @ x
    length = jnp.linalg.norm(weights)
    moved = weights - (x.T if tall else x) * (rate * length / (jnp.linalg.norm(x) + _TINY))
    return moved * (length / (jnp.linalg.norm(moved) + _TINY)) - weights


def muon_change(weights: Array, direction: Array, rate: Array, matrices: Matrices, kernels: str) -> Array:
    """What to add to a vector of matrices, so that each turns by about `rate` radians against its `direction`."""
    if kernels == "cpp":
        call = jax.ffi.ffi_call(
            "nasjax_muon", jax.ShapeDtypeStruct(weights.shape, jnp.float32), vmap_method="sequential"
        )
        operands = (array.astype(jnp.float32) for array in (weights, direction, jnp.asarray(rate)))
        return call(*operands, settings=np.array(matrices, np.int32).reshape(-1))
    runs = zip(packing.split(weights, matrices), packing.split(direction, matrices), strict=True)
    return packing.join([jax.vmap(_change, (0, 0, None))(*run, rate) for run in runs])
