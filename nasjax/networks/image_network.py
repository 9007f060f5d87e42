"""What the networks of both image spaces share: a stem, stages of searched cells, and a linear head."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.core.network import AnyArray, Costs, Parameters
from nasjax.errors import InputError, require_positive, unknown
from nasjax.graph.building import GraphBuilder
from nasjax.graph.flax_operation import Make
from nasjax.graph.graph import Graph
from nasjax.identity import Record, identify, record
from nasjax.importing import Late
from nasjax.kernels.batch_norm import UNMEASURED
from nasjax.kernels.derivatives import Tree
from nasjax.kernels.kinds import Kind
from nasjax.kernels.lowering import Context, Lowering, by_platform
from nasjax.kernels.window import Window
from nasjax.networks import auxiliary
from nasjax.networks.engines import engine_for
from nasjax.networks.engines.engine import Engine, Pass, Value
from nasjax.networks.engines.listing import Listing
from nasjax.networks.network import (
    Inspected,
    Output,
    Statistics,
    checked_input_shape,
    head_logits,
    require_images_of,
    uniform,
)
from nasjax.networks.slot_operations import SlotOperation, operations_of
from nasjax.networks.stage import SlotContents, Stage, halved
from nasjax.networks.stored import Fixed, Stored
from nasjax.spaces.nasnet import NASNet
from nasjax.spaces.nb201 import NB201

chex, flax = Late("chex"), Late("flax")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageNetwork(abc.ABC):
    """An image classifier whose cells are chosen by a traced architecture.

    Attributes:
        space: Where its cells come from.
        channels: The width of the first cells. It doubles at each reduction.
        cells: NASNet: in all. NAS-Bench-201: in each of the three stages.
        classes: The number of logits.
        input_shape: The height, width and channels of an image.
        stem_stride: Above 1, shrinks large images before the first cell.
        shared: Use a supernet's kind of batch norm in the cells, which has no scale or offset.
        auxiliary: Add a second head for training. It is not deployed, and not counted in the costs.
        stem: `cifar` is one convolution. NASNet's `imagenet` is three of stride 2, and ignores `stem_stride`.
        operations: Your own, by the names that the space gives them. `make(channels, stride)` gives a Flax module
            on (batch, row, column, channel) arrays, which keeps the channels and divides each side by the stride.
    """

    space: NASNet | NB201
    channels: int
    cells: int
    classes: int
    input_shape: tuple[int, int, int]
    stem_stride: int = 1
    shared: bool = False
    auxiliary: bool = False
    stem: str = "cifar"
    operations: Mapping[str, Make] = dataclasses.field(default_factory=dict, repr=False)
    _stems: ClassVar[tuple[str, ...]] = ("cifar",)

    def __post_init__(self) -> None:
        require_positive(channels=self.channels, cells=self.cells, classes=self.classes, stem_stride=self.stem_stride)
        object.__setattr__(self, "input_shape", checked_input_shape(self.input_shape))
        if self.stem not in self._stems:
            raise unknown("stem of this space", self.stem, self._stems)
        if not isinstance(self.operations, Mapping):
            raise InputError(f"operations must be a dictionary from a name to a function, not {self.operations!r}.")
        object.__setattr__(self, "operations", flax.core.FrozenDict(self.operations))
        # This traces a user's operations, so that one that does not fit is refused now.
        for stage in self._stages:
            stage.module_weights()

    @property
    @abc.abstractmethod
    def _stages(self) -> list[Stage]: ...

    @property
    @abc.abstractmethod
    def _fixed(self) -> dict[str, Fixed]:
        """The layers outside the slots, from the stem on, without the heads."""

    @property
    @abc.abstractmethod
    def _slot_positions(self) -> np.ndarray:
        """The positions of an architecture that decide each slot, as (cells, slots, positions)."""

    @abc.abstractmethod
    def _contents(self, arch: AnyArray, stage: Stage) -> SlotContents:
        """Say what a stage's slots hold, in NumPy arrays for a NumPy architecture and JAX arrays for a JAX one."""

    @abc.abstractmethod
    def _body(self, engine: Engine[Value], x: Value) -> tuple[Value, Value]:
        """Run the stages on the stem's output, and give the inputs of the head and of the auxiliary head."""

    def _cell_kinds(self, stage: Stage) -> np.ndarray:
        """Say which of an architecture's cells each of the stage's is, as (cells,) indices."""
        return (
            (np.arange(stage.cells) == 0) & stage.reduces & getattr(self.space, "separate_reduction", False)
        ).astype(int)

    def _stem(self, engine: Engine[Value], images: Value) -> Value:
        return engine.convolve(
            Stored("stem", self._fixed["stem"].channels), images, self._first_window, rectified=False
        )

    def layers(self, arch: ArrayLike) -> Graph:
        """Build the stand-alone network's graph, with only the layers that reach the logits.

        Args:
            arch: (length,) a concrete architecture.

        Returns:
            The layers in order, from the normalised image to the logits.
        """
        listing = Listing(GraphBuilder(self.input_shape), self._all_contents(np.asarray(arch)))
        return listing.layers.classify(self._body(listing, self._stem(listing, 0))[0], self.classes)

    @functools.cached_property
    def _operations(self) -> tuple[SlotOperation, ...]:
        return operations_of(self.space.operations, self.operations)

    @property
    def gate_shape(self) -> tuple[int, int]:
        """The (cells, slots) of the whole network."""
        return sum(stage.cells for stage in self._stages), self._stages[0].slots

    @property
    def _stem_size(self) -> tuple[int, int]:
        return halved(self.input_shape[:2], 8 if self.stem == "imagenet" else self.stem_stride)

    @property
    def _first_window(self) -> Window:
        return Window(3, 3, 2 if self.stem == "imagenet" else self.stem_stride)

    def _stated_as(self, kind: str) -> Record:
        return record(
            kind,
            space=identify(self.space),
            channels=self.channels,
            cells=self.cells,
            classes=self.classes,
            input_shape=self.input_shape,
            stem_stride=self.stem_stride,
            shared=self.shared,
            auxiliary=self.auxiliary,
            **({} if self.stem == "cifar" else {"stem": self.stem}),
            **({"operations": tuple(sorted(self.operations))} if self.operations else {}),
        )

    def sharing(self) -> Self:
        """Give the variant that a supernet holds.

        Returns:
            This network with `shared` set.
        """
        return dataclasses.replace(self, shared=True)

    def _shallow(self) -> Self:
        """Keep at most two cells in a stage, which is enough for every kind of layer."""
        two_in_each = 2 * len(self._stages) * self.cells // self.gate_shape[0]
        return dataclasses.replace(self, cells=min(self.cells, two_in_each))

    def _init_fixed(self, key: Array, slot_shapes: dict[str, dict[str, tuple[int, ...]]]) -> Parameters:
        """Draw weights for the fixed layers, and unscaled values for the slots."""
        kernels = {name: (*layer.stack, *layer.kernel) for name, layer in self._fixed.items() if layer.kernel}
        features = self._stages[-1].outputs
        heads = {"head": {"kernel": (self.classes, features)}}
        heads |= auxiliary.shapes(features, self.classes) if self.auxiliary else {}
        weights = uniform(key, {name: {"kernel": shape} for name, shape in kernels.items()} | heads | slot_shapes)
        for name in heads:
            weights[name]["kernel"] /= math.sqrt(weights[name]["kernel"].shape[1])
            weights[name]["offset"] = jnp.zeros(len(weights[name]["kernel"]))
        for name, layer in self._fixed.items():
            arrays = weights.setdefault(name, {})
            if layer.kernel:
                arrays["kernel"] /= math.sqrt(math.prod(layer.kernel[1:]))
            if layer.norm == "affine":
                shape = (*layer.stack, layer.channels)
                arrays |= {"scale": jnp.ones(shape), "offset": jnp.zeros(shape)}
        return weights

    def init(self, key: Array, arch: Array) -> Parameters:
        """Draw weights for one architecture.

        Args:
            key: Decides the draw.
            arch: (length,) the architecture, which may be traced.

        Returns:
            Each layer's arrays by its name. Their shapes are the same for every architecture.
        """
        weights = self._init_fixed(key, {stage.name: stage.alone_shapes() for stage in self._stages})
        for stage in self._stages:
            weights[stage.name] = stage.init_alone(weights[stage.name], self._contents(arch, stage))
            weights |= stage.init_modules(key, stage.slots)
        return weights

    def init_supernet(self, key: Array) -> Parameters:
        """Draw weights for every cell position, edge and operation. The network must be `shared`.

        Args:
            key: Decides the draw.

        Returns:
            Each layer's arrays by its name.
        """
        if not self.shared:
            raise InputError("A supernet's cells have no scale or offset: call init_supernet on network.sharing().")
        weights = self._init_fixed(key, {stage.name: stage.shared_shapes() for stage in self._stages})
        for stage in self._stages:
            weights |= {stage.name: stage.init_shared(weights[stage.name])} | stage.init_modules(key, stage.edges)
        return weights

    def extract(self, supernet: Parameters, arch: Array) -> Parameters:
        """Take the weights on one architecture's path through a supernet.

        Args:
            supernet: As `init_supernet` gives them.
            arch: (length,) the architecture.

        Returns:
            Weights shaped as `init` gives them.
        """
        return supernet | _merged(stage.extract(supernet, self._contents(arch, stage)) for stage in self._stages)

    def used(self, arch: Array) -> Parameters:
        """Tell which of a supernet's weights an architecture reads.

        Args:
            arch: (length,) the architecture.

        Returns:
            For the layers that may be partly unread, booleans that broadcast against their arrays.
        """
        return _merged(stage.used(self._contents(jnp.asarray(arch), stage)) for stage in self._stages)

    def costs(self, arch: AnyArray) -> Costs:
        """Count the stand-alone network as the papers do, with any layers that do not reach the logits.

        Args:
            arch: (length,) the architecture, which may be traced.

        Returns:
            Its `params`, and its `macs` for one image: integers for a NumPy architecture, and float32 for a JAX one.
        """
        features = self._stages[-1].outputs
        params, macs = (features + 1) * self.classes, features * self.classes
        for layer in self._fixed.values():
            channels = layer.channels if layer.counted is None else layer.counted
            weights = channels * math.prod(layer.kernel[1:]) if layer.kernel else 0
            params += weights + (2 * channels if layer.norm else 0)
            macs += weights * math.prod(layer.size)
        slots = [stage.costs(self._contents(arch, stage)) for stage in self._stages]
        columns = zip((params, macs), *slots, strict=True)
        if isinstance(arch, Array):
            return Costs(*(sum(parts, float(base)) for base, *parts in columns))
        return Costs(*(sum(map(int, parts)) for parts in columns))

    def _identities(self, arch: Array) -> Array:
        """Mark the slots that pass their input on unchanged, as (cells, slots) booleans."""
        identity = jnp.asarray([operation.kind == Kind.IDENTITY for operation in self._operations])
        contents = [self._contents(arch, stage) for stage in self._stages]
        return jnp.concatenate([identity[slots.operation] & ~slots.strided for slots in contents])

    def unmeasured(self) -> Statistics:
        """Make statistics that ask every batch norm to use the batch's own.

        Returns:
            Arrays shaped like the `statistics` that `apply` returns.
        """
        shapes = {name: (*layer.stack, 2, layer.channels) for name, layer in self._fixed.items() if layer.norm}
        shapes |= _merged(stage.statistics_shapes() for stage in self._stages)
        return {name: jnp.full(shape, UNMEASURED, jnp.float32) for name, shape in shapes.items()}

    def soft_choices(self, arch: ArrayLike | str) -> Array:
        """Turn an architecture into the soft choices that `apply` takes. Any other factors of this shape will do.

        Args:
            arch: (length,) the architecture, which may be traced, or its notation.

        Returns:
            (edges, operations) how many slots hold each operation on each edge. Edges are in the order of their
            targets, and then of their sources. A reduction cell that is searched apart has its rows after the others.
        """
        arch = self.space.parse(arch) if isinstance(arch, str) else arch
        by_kind = dict(
            enumerate(jnp.zeros(self._choices_shape).reshape(-1, self._stages[0].edges, len(self._operations)))
        )
        for stage in self._stages:
            counts = stage.soft_choices(self._contents(jnp.asarray(arch), stage))
            by_kind |= zip(self._cell_kinds(stage).tolist(), counts, strict=True)
        return jnp.concatenate(list(by_kind.values()))

    @property
    def _choices_shape(self) -> tuple[int, int]:
        return (1 + getattr(self.space, "separate_reduction", False)) * self._stages[0].edges, len(self._operations)

    def _all_contents(self, arch: AnyArray) -> dict[str, SlotContents]:
        """Say what each stage's slots hold, for an architecture or for soft choices."""
        if arch.ndim == 1:
            return {stage.name: self._contents(arch, stage) for stage in self._stages}
        return {stage.name: stage.soft_contents(arch, self._cell_kinds(stage)) for stage in self._stages}

    def _require_fitting(self, weights: Parameters, arch: Array, images: Array, gates: Array | None) -> None:
        require_images_of(self.input_shape, images)
        if gates is not None:
            chex.assert_shape(gates, (*self.gate_shape, ...))
        if arch.ndim < 2:
            chex.assert_shape(arch, (len(self.space.sizes),))
            if not all(stage.has_weights_for(weights, soft=False) for stage in self._stages):
                raise InputError(
                    "These are not the weights of one architecture. Take those from a supernet's with extract."
                )
            return
        if arch.shape != self._choices_shape:
            raise InputError(f"Soft choices are (edges, operations), which is {self._choices_shape}, not {arch.shape}.")
        if not self.shared or not all(stage.has_weights_for(weights, soft=True) for stage in self._stages):
            raise InputError("Soft choices need every operation's weights: use network.sharing() and init_supernet.")
        if gates is not None:
            raise InputError("Gates are on the slots of one architecture. With soft choices, scale those instead.")

    def apply(
        self,
        weights: Parameters,
        arch: Array,
        images: Array,
        *,
        statistics: Statistics | None = None,
        gates: Array | None = None,
        lowering: Lowering | None = None,
        data_axis: str | None = None,
        activations: bool = False,
        between: Callable[[Array], Array] | None = None,
    ) -> Any:
        """Classify images. With `Lowering(kernels="xla")` it differentiates in both modes, to any order.

        Args:
            weights: As `init` or `extract` gives them. For soft choices, as `init_supernet` does.
            arch: (length,) the architecture, or (edges, operations) factors like `soft_choices`. It may be traced.
            images: (batch, height, width, channels) normalised.
            statistics: For inference, batch-norm statistics from earlier outputs. None uses the batch's own.
            gates: (cells, slots) or (cells, slots, batch) factors on the slots' outputs.
            lowering: By default, the one that suits the platform.
            data_axis: Inside `shard_map`, the axis over which the batch is divided.
            activations: Also give the outputs of the stem, of every cell's nodes and of the last layer, by name.
            between: Gets the (batch, row, column, channel) output of the stem, and of each stage and reduction. The
                network goes on from what it returns.

        Returns:
            The (batch, classes) `logits`, the `statistics` used, in training the `auxiliary` head's logits, and any
            `activations`.
        """
        arch = jnp.asarray(arch)
        self._require_fitting(weights, arch, images, gates)

        def forward(
            lowering: Lowering,
            weights: Parameters,
            arch: Array,
            images: Array,
            fixed: Statistics | None,
            gates: Array | None,
        ) -> Output | Inspected:
            kernels = Context(lowering, data_axis).kernels(len(images), channels_last=bool(lowering.branch_free))
            collected: dict[str, Array] | None = {} if activations else None
            run = Pass(weights, self._all_contents(arch), fixed, gates, lowering, kernels, collected, between)
            engine, is_training = engine_for(run, self._stages), self.auxiliary and fixed is None
            stem = engine.tapped(self._stem(engine, kernels.from_images(images)))
            last, *middle = engine.finish(list(self._body(engine, stem))[: 1 + is_training])
            logits = head_logits(kernels.global_average(last), weights["head"])
            second = auxiliary.apply(weights, kernels.to_images(*middle), data_axis) if middle else None
            if run.activations is None:
                return Output(logits, run.statistics, second)
            ends = {"stem": kernels.to_images(stem), "features": kernels.to_images(last)}
            return Inspected(logits, run.statistics, second, ends | run.activations)

        return by_platform(lowering or Lowering(), forward, weights, arch, images, statistics, gates)


def _merged(parts: Iterable[dict[str, Tree]]) -> dict[str, Tree]:
    return {name: value for part in parts for name, value in part.items()}
