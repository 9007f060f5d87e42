"""What the networks of both image spaces share: a stem, stages of searched cells, and a linear head."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nasjax.errors import InputError, require_positive, unknown
from nasjax.graph.building import GraphBuilder
from nasjax.graph.graph import Graph
from nasjax.identity import Record, identify, record
from nasjax.kernels.batch_norm import UNMEASURED, Moments
from nasjax.kernels.chain import by_unit
from nasjax.kernels.interface import BatchNorm, Features, Kernels, Weights
from nasjax.kernels.kinds import Kind
from nasjax.kernels.lowering import Context, Lowering, by_platform
from nasjax.kernels.window import Window
from nasjax.networks import auxiliary, cell_layers
from nasjax.networks.instructions import InstructionSet
from nasjax.networks.network import Costs, Parameters, head_logits, uniform
from nasjax.networks.slot import Slot
from nasjax.networks.slot_operations import SLOT_OPERATIONS, SlotOperation
from nasjax.networks.stage import SlotContents, Stage
from nasjax.spaces.space import Space

Statistics = dict[str, Array]


class Fixed(NamedTuple):
    """A layer that every architecture has.

    Attributes:
        kernel: (out, in) or (out, in, 3, 3), after any `stack` axes. None for a batch norm alone.
        size: The rows and columns of its output.
        norm: "affine", "plain" or None.
        counted: The output channels that reach the logits, over the whole stack.
    """

    channels: int
    kernel: tuple[int, ...] | None
    size: tuple[int, int]
    norm: str | None = "affine"
    stack: tuple[int, ...] = ()
    counted: int | None = None


class Output(NamedTuple):
    """(batch, classes) logits, the batch-norm statistics used, and the auxiliary head's logits if it ran."""

    logits: Array
    statistics: Statistics
    auxiliary: Array | None


@dataclasses.dataclass
class Pass:
    """One forward pass: its inputs, and the statistics that it collects."""

    weights: Parameters
    arch: Array
    given: Statistics | None
    gates: Array | None
    lowering: Lowering
    kernels: Kernels
    statistics: Statistics = dataclasses.field(default_factory=dict)

    def given_for(self, name: str) -> Array | None:
        return None if self.given is None else self.given[name]

    def norm(self, name: str) -> BatchNorm:
        return BatchNorm(self.weights.get(name, {}), Moments(self.given_for(name)))

    def convolve(self, name: str, x: Features, window: Window) -> Features:
        """A dense convolution and its batch norm."""
        kernel = self.weights[name]["kernel"]
        x, self.statistics[name] = self.kernels.filter(Kind.CONVOLUTION, x, window, kernel, self.norm(name))
        return x

    def slot_weights(self, stage: Stage) -> Weights:
        gates = {} if self.gates is None else {"gate": self.gates[stage.first : stage.first + stage.cells]}
        return by_unit(self.weights.get(stage.name, {})) | gates

    def slot_instructions(self, stage: Stage, stride: int, normalise_pools: bool, reads: int = -1) -> InstructionSet:
        slot = Slot(stage.operations, stride, normalise_pools, self.kernels)
        branches = [slot.branch(index) for index in range(len(stage.operations))]
        chains = list(map(slot.chain, stage.operations))
        return InstructionSet(branches, chains, slot.branch_free, (stage.units, 2, stage.channels), reads=reads)


def halved(size: tuple[int, int], stride: int = 2) -> tuple[int, int]:
    return -(-size[0] // stride), -(-size[1] // stride)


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
    """

    space: Space
    channels: int
    cells: int
    classes: int
    input_shape: tuple[int, int, int]
    stem_stride: int = 1
    shared: bool = False
    auxiliary: bool = False
    stem: str = "cifar"
    _stems: ClassVar[tuple[str, ...]] = ("cifar",)

    def __post_init__(self) -> None:
        require_positive(channels=self.channels, cells=self.cells, classes=self.classes, stem_stride=self.stem_stride)
        object.__setattr__(self, "input_shape", tuple(self.input_shape))
        if len(self.input_shape) != 3 or min(self.input_shape) < 1:
            raise InputError(f"input_shape must be (height, width, channels), not {self.input_shape}.")
        if self.stem not in self._stems:
            raise unknown("stem of this space", self.stem, self._stems)
        for name in self._operation_names:
            if name not in SLOT_OPERATIONS:
                raise unknown("trainable operation", name, SLOT_OPERATIONS)

    @property
    @abc.abstractmethod
    def _operation_names(self) -> tuple[str, ...]: ...

    @property
    @abc.abstractmethod
    def _stages(self) -> list[Stage]: ...

    @property
    @abc.abstractmethod
    def _fixed(self) -> dict[str, Fixed]:
        """The layers outside the slots, from the stem on, without the heads."""

    @property
    @abc.abstractmethod
    def _features(self) -> int:
        """The channels that reach a head."""

    @property
    @abc.abstractmethod
    def _slot_positions(self) -> np.ndarray:
        """(cells, slots, positions): the positions of an architecture that decide each slot."""

    @abc.abstractmethod
    def _contents(self, arch: Any, stage: Stage) -> SlotContents:
        """NumPy arrays for a NumPy architecture, and JAX arrays for a JAX one."""

    @abc.abstractmethod
    def _body(self, run: Pass, x: Features) -> tuple[Features, Features]:
        """From the stem's output to the inputs of the head and of the auxiliary head."""

    @abc.abstractmethod
    def _list_body(self, layers: GraphBuilder, arch: np.ndarray, x: int) -> int:
        """Add the layers from the stem's output to the head's input."""

    def _list_slot(
        self,
        layers: GraphBuilder,
        stage: Stage,
        at: tuple[int, int],
        arch: np.ndarray,
        states: list[int],
        normalise_pools: bool,
    ) -> int:
        """Add the operation at a stage's (cell, slot), which reads one of the cell's `states`."""
        choice, source, _, strided = (field[at] for field in self._contents(arch, stage))
        stored = cell_layers.Stored(stage.name, stage.channels, at, affine=not self.shared)
        stride = 2 if strided else 1
        return cell_layers.slot(layers, states[source], stage.operations[choice], stride, stored, normalise_pools)

    def layers(self, arch: ArrayLike) -> Graph:
        """The stand-alone network as a static list, with only the layers that reach the logits.

        Args:
            arch: (length,) a concrete architecture.

        Returns:
            The layers in order, from the normalised image to the logits.
        """
        layers = GraphBuilder(self.input_shape)
        stem = cell_layers.Stored("stem", self._fixed["stem"].channels)
        x = cell_layers.convolve(layers, 0, stem, self._first_window)
        return layers.classify(self._list_body(layers, np.asarray(arch), x), self.classes)

    @property
    def _operations(self) -> tuple[SlotOperation, ...]:
        return tuple(SLOT_OPERATIONS[name] for name in self._operation_names)

    @property
    def gate_shape(self) -> tuple[int, int]:
        """(cells, slots) of the whole network."""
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
        )

    def sharing(self) -> Self:
        """The variant that a supernet holds.

        Returns:
            This network with `shared` set.
        """
        return dataclasses.replace(self, shared=True)

    def _init_fixed(self, key: Array, slot_shapes: dict[str, Any]) -> Parameters:
        """Fresh weights for the fixed layers, and raw draws for the slots."""
        kernels = {name: (*layer.stack, *layer.kernel) for name, layer in self._fixed.items() if layer.kernel}
        heads = {"head": {"kernel": (self.classes, self._features)}}
        heads |= auxiliary.shapes(self._features, self.classes) if self.auxiliary else {}
        weights = uniform(key, {name: {"kernel": shape} for name, shape in kernels.items()} | heads | slot_shapes)
        for name in heads:
            weights[name]["kernel"] /= math.sqrt(weights[name]["kernel"].shape[1])
            weights[name]["offset"] = jnp.zeros(len(weights[name]["kernel"]))
        for name, layer in self._fixed.items():
            own = weights.setdefault(name, {})
            if layer.kernel:
                own["kernel"] /= math.sqrt(math.prod(layer.kernel[1:]))
            if layer.norm == "affine":
                shape = (*layer.stack, layer.channels)
                own |= {"scale": jnp.ones(shape), "offset": jnp.zeros(shape)}
        return weights

    def init(self, key: Array, arch: Array) -> Parameters:
        """Draw weights for one architecture.

        Args:
            key: Decides the draw.
            arch: (length,) the architecture, which may be traced.

        Returns:
            Each layer's arrays by its name. Their shapes are the same for every architecture.
        """
        weights = self._init_fixed(key, {stage.name: stage.own_shapes() for stage in self._stages})
        return weights | {
            stage.name: stage.init_own(weights[stage.name], self._contents(arch, stage), not self.shared)
            for stage in self._stages
        }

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
        return weights | {stage.name: stage.init_shared(weights[stage.name]) for stage in self._stages}

    def extract(self, supernet: Parameters, arch: Array) -> Parameters:
        """Take the weights on one architecture's path through a supernet.

        Args:
            supernet: As `init_supernet` gives them.
            arch: (length,) the architecture.

        Returns:
            Weights shaped as `init` gives them.
        """
        return supernet | {
            stage.name: stage.extract(supernet[stage.name], self._contents(arch, stage)) for stage in self._stages
        }

    def used(self, arch: Array) -> Parameters:
        """Tell which of a supernet's weights an architecture reads.

        Args:
            arch: (length,) the architecture.

        Returns:
            For the layers that may be partly unread, booleans that broadcast against their arrays.
        """
        return {stage.name: stage.used(self._contents(jnp.asarray(arch), stage)) for stage in self._stages}

    def costs(self, arch: Any) -> Costs:
        """Count the stand-alone network as the papers do, with any layers that do not reach the logits.

        Args:
            arch: (length,) the architecture, which may be traced.

        Returns:
            Its `params`, and its `macs` for one image: integers for a NumPy architecture, and float32 for a JAX one.
        """
        params, macs = (self._features + 1) * self.classes, self._features * self.classes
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
        """(cells, slots) booleans: the slots that pass their input on unchanged."""
        identity = jnp.asarray([operation.kind == Kind.IDENTITY for operation in self._operations])
        contents = [self._contents(arch, stage) for stage in self._stages]
        return jnp.concatenate([identity[each.operation] & ~each.strided for each in contents])

    def unmeasured(self) -> Statistics:
        """Statistics that ask every batch norm to use the batch's own.

        Returns:
            Arrays shaped like the `statistics` that `apply` returns.
        """
        shapes = {name: (*layer.stack, 2, layer.channels) for name, layer in self._fixed.items() if layer.norm}
        shapes |= {stage.name: (stage.cells, stage.slots, stage.units, 2, stage.channels) for stage in self._stages}
        return {name: jnp.full(shape, UNMEASURED, jnp.float32) for name, shape in shapes.items()}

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
    ) -> Output:
        """Classify images.

        Args:
            weights: As `init` or `extract` gives them.
            arch: (length,) the architecture, which may be traced.
            images: (batch, height, width, channels) normalised.
            statistics: For inference, batch-norm statistics from earlier outputs. None uses the batch's own.
            gates: (cells, slots) or (cells, slots, batch) factors on the slots' outputs.
            lowering: By default, the one that suits the platform.
            data_axis: Inside `shard_map`, the axis over which the batch is divided.

        Returns:
            The (batch, classes) `logits`, the `statistics` used, and in training the `auxiliary` head's logits.
        """
        if images.shape[1:] != self.input_shape:
            raise InputError(f"This network takes images of shape {self.input_shape}, not {images.shape[1:]}.")
        chex.assert_shape(jnp.asarray(arch), (len(self.space.sizes),))
        if gates is not None:
            chex.assert_shape(gates, (*self.gate_shape, ...))

        def forward(
            lowering: Lowering,
            weights: Parameters,
            arch: Array,
            images: Array,
            given: Statistics | None,
            gates: Array | None,
        ) -> Output:
            kernels = Context(lowering, data_axis).kernels(len(images))
            run = Pass(weights, arch, given, gates, lowering, kernels)
            stem = run.convolve("stem", kernels.from_images(images), self._first_window)
            last, middle = self._body(run, stem)
            logits = head_logits(kernels.global_average(last), weights["head"])
            if not self.auxiliary or given is not None:
                return Output(logits, run.statistics, None)
            return Output(logits, run.statistics, auxiliary.apply(weights, kernels.channels_first(middle), data_axis))

        return by_platform(lowering or Lowering(), forward, weights, jnp.asarray(arch), images, statistics, gates)


def array_module(arch: Any) -> Any:
    return jnp if isinstance(arch, jax.Array) else np
