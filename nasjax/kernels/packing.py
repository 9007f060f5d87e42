"""Many arrays as one vector, so that what is done to all of them is compiled once."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Shapes = tuple[tuple[int, ...], ...]


def split(vector: Array, shapes: Shapes, kernels: str = "xla") -> list[Array]:
    """Split a float32 vector into the arrays that lie one after another in it."""
    if kernels == "cpp":
        return _split_in_cpp(shapes, vector)
    ends = np.cumsum([0, *map(math.prod, shapes)])
    return [vector[start:end].reshape(shape) for start, end, shape in zip(ends, ends[1:], shapes, strict=False)]


def join(arrays: Sequence[Array], kernels: str = "xla") -> Array:
    """Join arrays into one vector. With the C++ kernels it has no gradient."""
    if kernels != "cpp":
        return jnp.concatenate([array.reshape(-1) for array in arrays])
    whole = jax.ShapeDtypeStruct((sum(array.size for array in arrays),), jnp.float32)
    return jax.ffi.ffi_call("nasjax_join", whole, vmap_method="sequential")(*map(jax.lax.stop_gradient, arrays))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _split_in_cpp(shapes: Shapes, vector: Array) -> list[Array]:
    parts = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return list(jax.ffi.ffi_call("nasjax_split", parts, vmap_method="sequential")(vector))


_split_in_cpp.defvjp(
    lambda shapes, vector: (_split_in_cpp.fun(shapes, vector), None),
    lambda shapes, _, cotangents: (join(cotangents, "cpp"),),
)
