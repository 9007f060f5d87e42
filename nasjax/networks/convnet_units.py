"""A convnet as a row of units that JAX can trace. A unit is one convolution with its batch norm.

Units fall into groups by their resolution. Group 2n + 1 holds those that work after n halvings. Group 2n holds the one
unit that strides to that resolution, if no pooling does, and group 0 the stem that does not stride.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.networks.convnet_blocks import EXPANSION
from nasjax.spaces.convnet import BLOCKS, MOST_BLOCKS, REDUCTIONS, STAGES, Design

KINDS = ("dense", "pointwise", "depthwise")
GROUPS = 2 * (STAGES + 2)
_DENSE, _POINTWISE, _DEPTHWISE = range(len(KINDS))
_MOST_UNITS = 3
#: The endings of each block's layers' names, in the order of its units.
_NAMES = {
    "plain": ("",),
    "residual": ("_first", "_shortcut", "_second"),
    "separable": ("_depthwise", "_pointwise"),
    "inverted": ("_expand", "_depthwise", "_project"),
}


class Units(NamedTuple):
    """Integers, with a place for every unit that any convnet has.

    Attributes:
        kind: An index into `KINDS`.
        size: The side of the kernel.
        saves: Whether its input is put aside, for a shortcut.
        on_shortcut: Whether it works on what was put aside.
        adds: Whether that is added to its output, before any ReLU.
        slot: Its place in its group.
    """

    present: Any = 1
    kind: Any = _DENSE
    size: Any = 1
    inputs: Any = 0
    outputs: Any = 0
    rectified: Any = 1
    strides: Any = 0
    saves: Any = 0
    on_shortcut: Any = 0
    adds: Any = 0
    group: Any = 0
    slot: Any = 0


class Group(NamedTuple):
    """The room that a group's units take. Frames hold these as rows of integers.

    Attributes:
        channels: The most at its resolution.
        dense: The most inputs and outputs of that kind's units, and their largest kernel. Zeros if there is none.
    """

    slots: int
    channels: int
    shortcuts: int
    dense: tuple[int, int, int]
    pointwise: tuple[int, int, int]
    depthwise: tuple[int, int, int]
    signal: bool

    @classmethod
    def of(cls, row: tuple[int, ...], signal: bool) -> "Group":
        return cls(row[0], row[1], row[2], row[3:6], row[6:9], row[9:], signal)  # type: ignore[arg-type]


#: Which of a group's integers count channels.
IS_WIDTH = np.array([0, 1, 0, *(1, 1, 0) * len(KINDS)], bool)


def _blocks(inputs: Array, width: Array, size: Array, strides: Array) -> dict[str, list[Units]]:
    keeps_shape, wide, absent = (inputs == width) & ~strides, EXPANSION * inputs, Units(present=0)
    first = Units(size=size, inputs=inputs, outputs=width, strides=strides)
    point = Units(kind=_POINTWISE, inputs=inputs, outputs=width)
    return {
        "plain": [first, absent, absent],
        "residual": [
            first._replace(saves=1),
            point._replace(present=~keeps_shape, rectified=0, on_shortcut=1),
            Units(size=size, inputs=width, outputs=width, adds=1),
        ],
        "separable": [first._replace(kind=_DEPTHWISE, outputs=inputs), point, absent],
        "inverted": [
            point._replace(outputs=wide, saves=keeps_shape),
            first._replace(kind=_DEPTHWISE, inputs=wide, outputs=wide),
            point._replace(inputs=wide, rectified=0, adds=keeps_shape),
        ],
    }


def units_of(design: Design, channels: int, stem_size: int) -> Units:
    """The stem, then three places for each block of each stage, for images of so many channels."""
    entering = [design.stem]
    for depth, width in zip(design.depths[:-1], design.widths[:-1], strict=True):
        entering.append(jnp.where(depth > 0, width, entering[-1]))
    place, width = np.arange(MOST_BLOCKS)[None], design.widths[:, None]
    present, reduction = place < design.depths[:, None], design.reductions[:, None]
    inputs = jnp.where(place == 0, jnp.stack(entering)[:, None], width)
    blocks = _blocks(inputs, width, design.kernels[:, None], (place == 0) & (reduction == REDUCTIONS.index("stride")))

    def table(*fields: Any) -> Array:
        return jnp.stack([jnp.broadcast_to(field, present.shape).astype(jnp.int32) for field in fields], axis=-1)

    tables = [jax.tree.map(table, *blocks[name]) for name in BLOCKS]
    chosen = [(design.blocks == index)[:, None, None] & present[..., None] for index in range(len(BLOCKS))]
    units = jax.tree.map(lambda *options: jnp.select(chosen, options).reshape(-1), *tables)
    stem = Units(size=stem_size, inputs=channels, outputs=design.stem, strides=design.stem_strides)
    units = jax.tree.map(lambda first, others: jnp.concatenate([jnp.int32(first)[None], others]), stem, units)

    pools = (present & (place == 0) & (reduction == REDUCTIONS.index("pool"))).reshape(-1)
    pooled = jnp.zeros_like(units.strides).at[1::_MOST_UNITS].set(pools.astype(jnp.int32))
    group = (2 * jnp.cumsum(units.strides + pooled) + 1 - units.strides).at[0].set(2 * design.stem_strides)
    earlier = np.tri(len(group), k=-1, dtype=bool) & (group[:, None] == group[None])
    return units._replace(group=group, slot=(earlier * units.present[None]).sum(axis=1))


def room_for(units: Units) -> Array:
    """(GROUPS, 12) the fields of each `Group` that these units need."""
    member = (units.group[None] == np.arange(GROUPS)[:, None]) * units.present[None]

    def most(values: Array) -> Array:
        return (member * values[None]).max(axis=1)

    # What enters a stride was counted where it was made, except for the image.
    channels = most(jnp.maximum(units.outputs, units.inputs * (1 - units.strides))).at[0].max(units.inputs[0])
    channels = jnp.repeat(channels.reshape(-1, 2).max(axis=1), 2)
    sizes = [
        most((units.kind == kind) * size)
        for kind in range(len(KINDS))
        for size in (units.inputs, units.outputs, units.size)
    ]
    return jnp.stack([member.sum(axis=1), channels, most(units.adds), *sizes], axis=1)


def in_slots(units: Units, group: int, slots: int) -> Units:
    """A group's units in their order. A slot that is left over holds zeros."""
    placed = ((units.group == group) * units.present)[None] * (units.slot[None] == np.arange(slots)[:, None])
    return jax.tree.map(lambda field: (placed * field[None]).sum(axis=1), units)


def layer_names(design: Design) -> list[str]:
    """For each place of `units_of`, the name that `layers_of` gives its layer. The design is concrete."""
    names = ["stem"]
    for number, block in zip(np.cumsum(design.depths > 0) - 1, design.blocks, strict=True):
        endings = (*_NAMES[BLOCKS[block]], "", "")[:_MOST_UNITS]
        names += [f"stage{number}_block{index}{ending}" for index in range(MOST_BLOCKS) for ending in endings]
    return names
