"""A convnet's table of operations from its architecture, so that JAX can count a whole pool of them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.costs.arena import scratch_of_mean
from nasjax.costs.operations import WEIGHTED, Kind, Table, aligned
from nasjax.data.pixels import fitted
from nasjax.networks.convnet import ConvNetwork
from nasjax.networks.convnet_blocks import EXPANSION, stem_size
from nasjax.spaces.convnet import BLOCKS, REDUCTIONS

#: The height, width and channels of one tensor, or of one for each block.
Tensor = tuple[Any, Any, Any]


def _size(tensor: Tensor) -> Any:
    return aligned(tensor[0] * tensor[1] * tensor[2])


def _halved(tensor: Tensor, halves: Any) -> Tensor:
    height, width = (jnp.where(halves, jnp.ceil(side / 2), side) for side in tensor[:2])
    return height, width, tensor[2]


class _Rows:
    """Each method adds operations, `repeats` times, and returns their output. `held` bytes wait for a shortcut."""

    def __init__(self, signal: bool) -> None:
        self.signal, self.rows = signal, list[Table]()

    def add(self, kind: Kind, repeats: Any, x: Tensor, y: Tensor, taps: Any = 1, held: Any = 0, new: Any = 0) -> Tensor:
        arena = jnp.where(repeats > 0, _size(x) + _size(y) + held, 0)
        is_new = (repeats > 0) * new * (kind in WEIGHTED)
        self.rows.append(Table(int(kind), repeats, x[2], y[2], taps, x[0] * x[1], y[0] * y[1], arena, is_new))
        return y

    def point(self, repeats: Any, x: Tensor, width: Any, held: Any = 0, new: Any = 0) -> Tensor:
        return self.add(Kind.CONV_2D, repeats, x, (*x[:2], width), held=held, new=new)

    def window(
        self,
        kind: Kind,
        repeats: Any,
        x: Tensor,
        width: Any,
        size: Any,
        strides: Any,
        new: Any = 0,
        keeps: bool = False,
    ) -> Tensor:
        """With `keeps`, a shortcut reads the input afterwards."""
        y, tall = (*_halved(x, strides)[:2], width), 1 if self.signal else size
        pads = strides & ((x[1] % 2 == 0) | ((x[0] % 2 == 0) & (not self.signal)))
        padded = 2 * y[0] - 2 + tall, 2 * y[1] - 2 + size, x[2]
        self.add(Kind.PAD, repeats * pads, x, padded)
        read: Any = tuple(jnp.where(pads, one, other) for one, other in zip(padded, x, strict=True))
        return self.add(kind, repeats, read, y, tall * size, keeps * pads * _size(x), new)

    def table(self) -> Table:
        rows = [[field.reshape(-1) for field in jnp.broadcast_arrays(*row)] for row in self.rows]
        return Table(*(jnp.concatenate(column).astype(jnp.float32) for column in zip(*rows, strict=True)))


def _add_blocks(rows: _Rows, repeats: dict[str, Any], x: Tensor, width: Any, size: Any, strides: Any) -> None:
    keeps_shape, taps, new = (x[2] == width) & ~strides, size if rows.signal else size**2, x[2] != width
    rows.window(Kind.CONV_2D, repeats["plain"], x, width, size, strides, new)

    y = rows.window(Kind.CONV_2D, repeats["residual"], x, width, size, strides, new, keeps=True)
    rows.add(Kind.CONV_2D, repeats["residual"], y, y, taps, held=_size(x))
    rows.add(Kind.CONV_2D, repeats["residual"] * ~keeps_shape, x, y, held=_size(y))

    filtered = rows.window(Kind.DEPTHWISE_CONV_2D, repeats["separable"], x, x[2], size, strides)
    rows.point(repeats["separable"], filtered, width, new=new)

    held = keeps_shape * _size(x)
    wide = rows.point(repeats["inverted"], x, EXPANSION * x[2], new=1)
    filtered = rows.window(Kind.DEPTHWISE_CONV_2D, repeats["inverted"] * ~keeps_shape, wide, wide[2], size, strides)
    rows.add(Kind.DEPTHWISE_CONV_2D, repeats["inverted"] * keeps_shape, wide, wide, taps, held)
    rows.point(repeats["inverted"], filtered, width, held, new)
    rows.add(Kind.ADD, repeats["residual"] + repeats["inverted"] * keeps_shape, y, y)


def convnet_table(network: ConvNetwork, arch: Array) -> Table:
    """Equal to that of the network's layers, except that it may count a width as new twice."""
    space, rows = network.space, _Rows(network.space.signal)
    design = space._design(jnp.asarray(arch))
    sides = jnp.asarray([fitted(network.input_shape[:2], side) for side in space.sides], jnp.float32)[arch[0]]
    x: Tensor = sides[0], sides[1], network.input_shape[2]
    rows.add(Kind.DEPTHWISE_CONV_2D, 1, x, x, new=1)
    x = rows.window(Kind.CONV_2D, 1, x, design.stem, stem_size(space.signal), design.stem_strides > 0, new=1)

    present, entering = design.depths > 0, []
    pools, strides = (present & (design.reductions == REDUCTIONS.index(name)) for name in ("pool", "stride"))
    for stage, width in enumerate(design.widths):
        entering.append(x)
        x = (*_halved(x, pools[stage] | strides[stage])[:2], jnp.where(present[stage], width, x[2]))
    before: Any = tuple(map(jnp.stack, zip(*entering, strict=True)))
    first = rows.add(Kind.MAX_POOL_2D, pools, before, _halved(before, pools), 2 if space.signal else 4)
    later = (*_halved(first, strides)[:2], design.widths)
    # The stages' first blocks, and then their later ones.
    inputs: Any = tuple(jnp.concatenate(pair) for pair in zip(first, later, strict=True))
    counts, blocks = jnp.concatenate([present, present * (design.depths - 1)]), jnp.tile(design.blocks, 2)
    repeats = {name: counts * (blocks == index) for index, name in enumerate(BLOCKS)}
    only_first = jnp.concatenate([strides, np.zeros(len(strides), bool)])
    _add_blocks(rows, repeats, inputs, jnp.tile(design.widths, 2), jnp.tile(design.kernels, 2), only_first)

    features = rows.add(Kind.MEAN, 1, x, (1, 1, x[2]), held=scratch_of_mean(x[2]))
    rows.add(Kind.FULLY_CONNECTED, 1, features, (1, 1, network.classes), new=1)
    return rows.table()
