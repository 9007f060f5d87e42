"""A convnet's blocks: once as layers, and once as counts that JAX can trace."""

from types import ModuleType
from typing import Any

import numpy as np

from nasjax.kernels.window import Window
from nasjax.networks.layers import Layer, LayerKind, LayerList, Norm, Place, Shape
from nasjax.spaces.convnet import BLOCKS, KERNELS, REDUCTIONS, SIGNAL_KERNELS, Design

EXPANSION = 3
_STRIDE, _POOL = REDUCTIONS.index("stride"), REDUCTIONS.index("pool")


def window_of(size: int, stride: int, signal: bool) -> Window:
    return Window(1 if signal else size, size, stride)


def stem_size(signal: bool) -> int:
    return (SIGNAL_KERNELS if signal else KERNELS)[0]


def _unit(
    layers: LayerList, name: str, x: int, window: Window, channels: int | None = None, *, rectified: bool = True
) -> int:
    """A convolution with a batch norm. Without `channels` it is depthwise."""
    kind = LayerKind.DEPTHWISE if channels is None else LayerKind.CONVOLUTION
    norm = Norm(Place((name,)), Place((name, "scale")), Place((name, "offset")))
    kernel = Place((name, "kernel"))
    return layers.filter(kind, x, window, channels=channels, kernel=kernel, norm=norm, rectified=rectified)


def _block(layers: LayerList, name: str, x: int, block: str, window: Window, width: int) -> int:
    inputs = layers.shape(x)[2]
    keeps_shape = window.stride == 1 and inputs == width
    if block == "plain":
        return _unit(layers, name, x, window, width)
    if block == "separable":
        return _unit(layers, f"{name}_pointwise", _unit(layers, f"{name}_depthwise", x, window), Window(), width)
    if block == "residual":
        y = _unit(layers, f"{name}_first", x, window, width)
        y = _unit(layers, f"{name}_second", y, window._replace(stride=1), width, rectified=False)
        if not keeps_shape:
            x = _unit(layers, f"{name}_shortcut", x, Window(stride=window.stride), width, rectified=False)
        return layers.sum(y, x, rectified=True)
    y = _unit(layers, f"{name}_expand", x, Window(), EXPANSION * inputs)
    y = _unit(
        layers, f"{name}_project", _unit(layers, f"{name}_depthwise", y, window), Window(), width, rectified=False
    )
    return layers.sum(y, x) if keeps_shape else y


def layers_of(design: Design, shape: Shape, classes: int, signal: bool) -> tuple[Layer, ...]:
    layers = LayerList(shape)
    x = _unit(layers, "stem", 0, window_of(stem_size(signal), 1 + int(design.stem_strides), signal), int(design.stem))
    stages = [stage for stage in np.transpose(design[3:]).tolist() if stage[0]]
    for number, (depth, block, kernel, width, reduction) in enumerate(stages):
        if reduction == _POOL:
            x = layers.filter(LayerKind.MAX_POOL, x, window_of(2, 2, signal))
        for index in range(depth):
            window = window_of(kernel, 2 if reduction == _STRIDE and index == 0 else 1, signal)
            x = _block(layers, f"stage{number}_block{index}", x, BLOCKS[block], window, width)
    return layers.classify(x, classes)


def _count_unit(
    xp: ModuleType, before: Any, after: Any, inputs: Any, outputs: Any, taps: Any, dense: bool = True
) -> Any:
    """The fields of `Work` for a convolution with a batch norm, from `before` pixels to `after`."""
    weights = outputs * taps * (inputs if dense else 1)
    winograd = dense & (taps == 9) & (before == after) & (after > 16) & (xp.minimum(inputs, outputs) >= 8)
    values = before * inputs + after * outputs
    return xp.stack(
        xp.broadcast_arrays(weights + 2 * outputs, weights * after, winograd * weights * after, values, 1.0)
    )


def _count_pass(xp: ModuleType, values: Any) -> Any:
    """A pooling or a sum."""
    return xp.stack([0 * values] * 3 + [values, 1 + 0 * values])


def _count_block(xp: ModuleType, design: Design, before: Any, after: Any, inputs: Any, strides: Any) -> Any:
    """(5, stages) for one block of each stage. The design's `kernels` are their numbers of taps."""
    width, taps, wide = design.widths, design.kernels, EXPANSION * inputs
    keeps_shape, added = (inputs == width) & ~strides, _count_pass(xp, 3 * after * width)
    plain = _count_unit(xp, before, after, inputs, width, taps)
    second = _count_unit(xp, after, after, width, width, taps)
    shortcut = _count_unit(xp, before, after, inputs, width, 1)
    separable = _count_unit(xp, before, after, inputs, inputs, taps, False) + _count_unit(
        xp, after, after, inputs, width, 1
    )
    inverted = _count_unit(xp, before, before, inputs, wide, 1) + _count_unit(
        xp, before, after, wide, wide, taps, False
    )
    inverted += _count_unit(xp, after, after, wide, width, 1) + keeps_shape[None] * added
    counts = {"plain": plain, "separable": separable, "inverted": inverted}
    counts["residual"] = plain + second + ~keeps_shape[None] * shortcut + added
    return sum((design.blocks == index)[None] * counts[name] for index, name in enumerate(BLOCKS))


def count(xp: ModuleType, design: Design, height: Any, width: Any, channels: int, classes: int, signal: bool) -> Any:
    """The fields of `Work` for the layers of `layers_of`, with NumPy or with JAX. The sizes are floats."""
    present, axes = design.depths > 0, 1 if signal else 2
    halves = present & (design.reductions > 0)

    def pixels(halvings: Any) -> Any:
        shrink = 1 << halvings
        return ((height + shrink - 1) // shrink) * ((width + shrink - 1) // shrink)

    halvings = design.stem_strides + xp.cumsum(halves)
    before, after = pixels(halvings - halves), pixels(halvings)
    # A stage reads the width of the last one that is present.
    entering = [design.stem]
    for is_present, own in zip(present, design.widths, strict=True):
        entering.append(xp.where(is_present, own, entering[-1]))
    inputs, features = xp.stack(entering[:-1]) * 1.0, entering[-1] * 1.0
    design = design._replace(widths=design.widths * 1.0, kernels=design.kernels**axes)

    strides, pools = design.reductions == _STRIDE, design.reductions == _POOL
    first = _count_block(xp, design, xp.where(pools, after, before), after, inputs, strides)
    later = _count_block(xp, design, after, after, design.widths, xp.zeros_like(strides))
    stages = first + (design.depths - 1)[None] * later + pools[None] * _count_pass(xp, (before + after) * inputs)
    stem = _count_unit(
        xp, height * width, pixels(design.stem_strides), channels, design.stem * 1.0, stem_size(signal) ** axes
    )
    head = xp.stack(
        [(features + 1) * classes, features * classes, 0 * features, 3 * channels * height * width, 1 + 0 * features]
    )
    return stem + (present[None] * stages).sum(axis=1) + head
