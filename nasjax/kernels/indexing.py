"""Reading and writing at computed places, without a scatter.

On a GPU that is asked for repeatable sums, XLA runs a scatter as a loop over its elements.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax


def _by_product(count: int, index: Array, cotangent: Array) -> Array:
    chosen = jax.nn.one_hot(index, count, dtype=cotangent.dtype)
    return jnp.tensordot(chosen, cotangent, (tuple(range(index.ndim)),) * 2, precision="highest")


def _by_adding(count: int, index: Array, cotangent: Array) -> Array:
    return jnp.zeros((count, *cotangent.shape[index.ndim :]), cotangent.dtype).at[index].add(cotangent)


def rows_of(table: Array, index: Array, many: bool = False) -> Array:
    """`table[index]`. Its gradient is a product, except on a CPU for a table of `many` rows."""
    by_product, by_adding = (functools.partial(way, len(table)) for way in (_by_product, _by_adding))

    def backward(index: Array, cotangent: Array) -> tuple[Array, None]:
        if many:
            return lax.platform_dependent(index, cotangent, cpu=by_adding, default=by_product), None
        return by_product(index, cotangent), None

    read = jax.custom_vjp(lambda table, index: table[index])
    read.defvjp(lambda table, index: (table[index], index), backward)
    return read(jnp.asarray(table), jnp.asarray(index))


@jax.custom_batching.custom_vmap
def written(array: Array, rows: Array, start: Array) -> Array:
    """With `rows` in place of its own from `start` on. That is moved as far as they need to fit."""
    return lax.dynamic_update_slice_in_dim(array, rows, start, 0, allow_negative_indices=False)


@written.def_vmap
def _written_in_lanes(count: int, batched: list[bool], *operands: Array) -> tuple[Array, bool]:
    """One lane after another, where each has its own start."""
    arrays, rows, starts = (
        each if has_lanes else jnp.broadcast_to(each, (count, *each.shape))
        for each, has_lanes in zip(operands, batched, strict=True)
    )
    if not batched[2]:
        return lax.dynamic_update_slice_in_dim(arrays, rows, operands[2], 1, allow_negative_indices=False), True
    length, joined = arrays.shape[1], arrays.reshape(-1, *arrays.shape[2:])
    starts = jnp.clip(starts, 0, length - rows.shape[1])
    for lane in range(count):
        joined = written(joined, rows[lane], lane * length + starts[lane])
    return joined.reshape(arrays.shape), True
