"""The network of a `ConvNet` architecture. Its shapes follow the architecture, so each is compiled by itself."""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.data.pixels import fitted
from nasjax.errors import InputError, require_positive
from nasjax.graph.graph import Graph, Shape
from nasjax.graph.running import forward
from nasjax.identity import Record, identify, record
from nasjax.kernels.lowering import Context, Lowering, by_platform
from nasjax.networks import blocks
from nasjax.networks.image_network import Output, Statistics
from nasjax.networks.masked import MaskedNetwork, masked_for
from nasjax.networks.network import Costs, Parameters
from nasjax.networks.packed import PackedNetwork
from nasjax.spaces.convnet import ConvNet

#: Seconds for each image, forward and backward, on two cores with the C++ kernels: for a multiply-add, for one that
#: Winograd's method takes, and for a value that is read or written. Then for each layer and for each step.
_MAC, _WINOGRAD_MAC, _VALUE, _LAYER, _STEP = 45e-12, 33e-12, 0.67e-9, 1e-4, 5e-4
_MOST_MASKED_WEIGHTS = 200_000_000


class Work(NamedTuple):
    """What a network holds and does, for one image. `values` are those that its layers read and write."""

    params: Any
    macs: Any
    winograd_macs: Any
    values: Any
    layers: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvNetwork:
    """An image classifier of any depth, width and resolution. Except in `costs`, an architecture must be concrete.

    Attributes:
        space: Where its architectures come from.
        classes: The number of logits.
        input_shape: The height, width and channels of the data's images. An architecture may have them shrunk.
    """

    space: ConvNet
    classes: int
    input_shape: Shape

    def __post_init__(self) -> None:
        require_positive(classes=self.classes)
        object.__setattr__(self, "input_shape", tuple(self.input_shape))
        if len(self.input_shape) != 3 or min(self.input_shape) < 1:
            raise InputError(f"input_shape must be (height, width, channels), not {self.input_shape}.")
        if self.space.signal and self.input_shape[0] != 1:
            raise InputError(f"A network for signals takes (1, time, channels), not {self.input_shape}. Add --signal.")

    def _identity(self) -> Record:
        return record("ConvNetwork", space=identify(self.space), classes=self.classes, input_shape=self.input_shape)

    def masked(self, archs: ArrayLike | None = None) -> MaskedNetwork:
        """The same networks with the architecture as data, so that they compile once and run side by side.

        It works in a frame that has room for the deepest and widest of them at each resolution. It is meant for
        accelerators: on a CPU the true size is many times faster.

        Args:
            archs: (n, length) architectures that the frame must hold. None is all of the space, which wants few
                and small `widths`.

        Returns:
            A network for `Classification`, `alone_step` and `supernet_step`, whose `space` is what fits the frame.
            Its `at_true_size(weights, arch)` gives weights for this network. Except in `evaluators.alone`, which
            compiles once for each, the architectures must all have one side.
        """
        archs = self.space._extremes() if archs is None else np.asarray(archs)
        if archs.ndim != 2 or not len(archs) or archs.shape[1] != len(self.space.sizes):
            raise InputError(f"archs must have the shape (n, {len(self.space.sizes)}), not {archs.shape}.")
        masked = masked_for(self, archs)
        if masked.weight_count > _MOST_MASKED_WEIGHTS:
            raise InputError(
                f"A frame for all these convnets has {masked.weight_count:,} weights, and {_MOST_MASKED_WEIGHTS:,} is"
                " the most. Give the space smaller widths, or use network.masked(archs)."
            )
        return masked

    def sharing(self) -> MaskedNetwork:
        """The variant that a supernet holds.

        Returns:
            `masked()`. The space must have one side.
        """
        return self.masked().sharing()

    def image_shape(self, arch: ArrayLike) -> Shape:
        """The images that an architecture takes: the data's, shrunk in proportion to its side, or their features.

        Args:
            arch: (length,) the architecture.

        Returns:
            The height, width and channels.
        """
        return self._shapes[np.asarray(arch)[0]]

    @functools.cached_property
    def _shapes(self) -> list[Shape]:
        if not self.space.signal:
            return [(*fitted(self.input_shape[:2], side), self.input_shape[2]) for side in self.space.sides]
        own = (each.within(self.input_shape[1]) for each in self.space._front_ends)
        return [(1, each.side, each.channels(self.input_shape[2])) for each in own]

    def layers(self, arch: ArrayLike) -> Graph:
        """The network as a graph.

        Args:
            arch: (length,) the architecture.

        Returns:
            The layers in order, from the normalised image to the logits.
        """
        return blocks.graph_of(
            self.space._design(np.asarray(arch)), self.image_shape(arch), self.classes, self.space.signal
        )

    def _at_true_size(self, arch: ArrayLike) -> PackedNetwork:
        return PackedNetwork(self, tuple(np.asarray(arch).tolist()))

    def init(self, key: Array, arch: ArrayLike) -> Parameters:
        """Draw weights for one architecture.

        Args:
            key: Decides the draw.
            arch: (length,) the architecture.

        Returns:
            Each layer's arrays by its name, at their true size.
        """
        packed = self._at_true_size(arch)
        return packed.unpack(packed.init(key, arch))

    def apply(
        self,
        weights: Parameters,
        arch: ArrayLike,
        images: Array,
        *,
        statistics: Statistics | None = None,
        lowering: Lowering | None = None,
        data_axis: str | None = None,
    ) -> Output:
        """Classify images.

        Args:
            weights: As `init` gives them.
            arch: (length,) the architecture.
            images: (batch, height, width, channels) normalised, of the architecture's `image_shape`.
            statistics: For inference, batch-norm statistics from earlier outputs. None uses the batch's own.
            lowering: By default, the one that suits the platform.
            data_axis: Inside `shard_map`, the axis over which the batch is divided.

        Returns:
            The (batch, classes) `logits`, and the `statistics` used.
        """
        layers = self.layers(arch)
        if images.shape[1:] != layers[0].shape:
            raise InputError(f"This network takes images of shape {layers[0].shape}, not {images.shape[1:]}.")

        def run(lowering: Lowering, weights: Parameters, images: Array, given: Statistics | None) -> Output:
            logits, used = forward(layers, weights, images, Context(lowering, data_axis).kernels(len(images)), given)
            return Output(logits, {place.path[0]: moments for place, moments in used}, None)

        return by_platform(lowering or Lowering(), run, weights, images, statistics)

    def costs(self, arch: Any) -> Costs:
        """Count the network.

        Args:
            arch: (length,) the architecture, which may be traced.

        Returns:
            Its `params`, and its `macs` for one image: integers for a NumPy architecture, and float32 for a JAX one.
        """
        params, macs, *_ = self._work(arch)
        return Costs(params, macs) if isinstance(arch, Array) else Costs(int(params), int(macs))

    def _step_seconds(self, arch: Any, batch: int) -> Any:
        """About what a training step takes on two cores. It is a formula, so that no clock decides a result."""
        work = self._work(arch)
        an_image = _MAC * (work.macs - work.winograd_macs) + _WINOGRAD_MAC * work.winograd_macs + _VALUE * work.values
        return batch * an_image + _LAYER * work.layers + _STEP

    def _work(self, arch: Any) -> Work:
        return self._traced_work(arch) if isinstance(arch, Array) else self._count(np, np.float64, arch)

    @functools.cached_property
    def _traced_work(self) -> Callable[[Array], Work]:
        """Traced once, however many limits and features read it."""
        return jax.jit(functools.partial(self._count, jnp, jnp.float32))

    def _units(self, xp: ModuleType, arch: Any) -> tuple[blocks.Units, Any, Any]:
        """With the height and the width of the input."""
        height, width, channels = xp.asarray(self._shapes)[xp.asarray(arch)[0]]
        return blocks.units_of(xp, self.space._design(arch), channels, self.space.signal), height, width

    def _count(self, xp: ModuleType, kind: type, arch: Any) -> Work:
        units, height, width = self._units(xp, arch)
        halvings = xp.stack([units.halvings - units.pools, units.halvings, units.halvings + units.strides])
        pooled, before, after = blocks.halved(height, halvings).astype(kind) * blocks.halved(width, halvings)
        inputs, outputs = (units.present * each.astype(kind) for each in (units.inputs, units.outputs))
        taps, features = units.size ** (1 if self.space.signal else 2), outputs[xp.argmax(xp.cumsum(units.present))]
        weights = outputs * taps * xp.where(units.depthwise > 0, 1, inputs)
        is_winograd = (
            (units.depthwise == 0)
            & (units.dilation == 1)
            & (taps == 9)
            & (before == after)
            & (after > 16)
            & (not self.space.signal)
        )
        values = (before + units.pools * (pooled + before)) * inputs + (1 + 3 * units.adds) * after * outputs
        return Work(
            params=(weights + 2 * outputs).sum() + (features + 1) * self.classes,
            macs=(weights * after).sum() + features * self.classes,
            winograd_macs=((is_winograd & (xp.minimum(inputs, outputs) >= 8)) * weights * after).sum(),
            values=values.sum() + 3 * inputs[0] * before[0],
            layers=(units.present + units.pools + units.adds).sum().astype(kind) + 1,
        )
