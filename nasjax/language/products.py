"""Products with a model's weights. Where those are in bfloat16, so is the other operand, and the sums are float32."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from nasjax.kernels.lowering import require_precision

_MATRICES = ("query", "key", "value", "up", "gate", "out", "head")


def rounded(weights: dict[str, Any], precision: str) -> dict[str, Any]:
    """Give the matrices in this precision. Norms, biases and the embeddings that are looked up stay as they are."""
    require_precision(precision)
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.astype(precision) if path[-1].key in _MATRICES else leaf, weights
    )


def product(x: Array, weights: Array, axis: int) -> Array:
    """Sum over the last axis of `x` and this one of a matrix."""
    if weights.dtype != jnp.bfloat16:
        return jnp.tensordot(x, weights, (-1, axis))
    return _halved_product(x.reshape(-1, x.shape[-1]), weights, axis).reshape(*x.shape[:-1], -1)


def _summed(left: Array, right: Array, axis: int) -> Array:
    return jnp.tensordot(jnp.bfloat16(left), jnp.bfloat16(right), (1, axis), preferred_element_type=jnp.float32)


def summed_over_rows(left: Array, right: Array) -> Array:
    """Multiply the transpose of one matrix by another of its type."""
    # XLA's fast product on a CPU takes no transposed first operand. A transpose of three axes is not folded into it.
    turned = left.reshape(math.gcd(len(left), 4), -1, left.shape[1]).transpose(2, 0, 1).reshape(left.shape[::-1])
    precision = "highest" if left.dtype == jnp.float32 else None
    return jnp.matmul(turned, right, precision=precision, preferred_element_type=jnp.float32)


_halved_product = jax.custom_vjp(_summed, nondiff_argnums=(2,))


def _forward(x: Array, weights: Array, axis: int) -> tuple[Array, tuple[Array, Array]]:
    return _summed(x, weights, axis), (jnp.bfloat16(x), weights)


def _backward(axis: int, kept: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    (x, weights), slope = kept, jnp.bfloat16(slope)
    to_weights = summed_over_rows(slope, x) if axis else summed_over_rows(x, slope)
    return _summed(slope, weights, 1 - axis), jnp.bfloat16(to_weights)


_halved_product.defvjp(_forward, _backward)
