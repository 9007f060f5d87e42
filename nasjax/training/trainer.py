"""Many steps in one dispatch, for cells that share a supernet or train alone."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from nasjax.core.network import Parameters
from nasjax.core.space import Space, fixed_archs, map_now
from nasjax.core.task import Batch, Data, Measured, Task
from nasjax.errors import say_once
from nasjax.graph.features import features_of
from nasjax.kernels.lowering import Lowering, kernels_used
from nasjax.networks.engines import has_pallas_kernels
from nasjax.networks.image_network import ImageNetwork
from nasjax.networks.masked import MaskedNetwork
from nasjax.networks.packed import PackedNetwork
from nasjax.networks.recurrent import RecurrentNetwork
from nasjax.networks.whole import WholeNetwork
from nasjax.training.devices import kept_whole
from nasjax.training.lanes import Lanes
from nasjax.training.muon import find_matrices
from nasjax.training.recipe import Recipe
from nasjax.training.shuffle import shuffled
from nasjax.training.steps import StepInfo, TrainState, alone_step, supernet_step
from nasjax.training.vetting import checked, is_open_to_vetting, stand_in

#: Maps (key, previous cells, chosen cells) to the cells of a step, the chosen first, and their shares.
Companions = Callable[[Array, Array, Array], tuple[Array, Array]]
_MACS_PER_DISPATCH, _MOST_PER_DISPATCH = 1e10, 200
#: A network of which a dispatch takes this many steps cannot fill the cores, and takes little memory.
_SMALL = 10
_ACCELERATOR_MACS, _FEWEST_ON_ACCELERATOR = 1e12, 8
#: The powers of the share of the steps left with which the rate falls, for the smallest cell and for the largest.
_DECAY_POWERS = np.array([4, 0.25], np.float32)


def lanes_with(companions: Companions | None, lanes: int, space: Space) -> int:
    """Count the cells of a step that chooses so many."""
    chosen = np.zeros((lanes, len(space.sizes)), np.int32)
    return lanes if companions is None else len(jax.eval_shape(companions, jax.random.key(0), chosen, chosen)[0])


class Training(NamedTuple):
    """A training in progress.

    Attributes:
        key: Decides the batches, and the order of the cells.
        step: () updates made so far, out of `steps`.
        failed: (cells,) whether a cell's loss or gradient was ever not finite.
        losses: (lanes,) the mean training loss, weighted by about the square of the step.
    """

    state: TrainState
    key: Array
    step: Array
    steps: Array
    failed: Array
    losses: Array


@dataclasses.dataclass(frozen=True)
class Trainer:
    """The pure functions of a training. Its length is part of its state, so all lengths share one compilation."""

    task: Task
    recipe: Recipe
    lowering: Lowering = dataclasses.field(default_factory=Lowering)

    def __post_init__(self) -> None:
        lowering = (
            checked(stand_in(self.task), self.lowering)
            if is_open_to_vetting(self.task, self.lowering)
            else self.lowering
        )
        # With the choices left open, both platforms' code would be traced.
        object.__setattr__(self, "lowering", lowering.on(jax.default_backend()))
        if self.lowering.precision != "float32" and isinstance(self.task.network, RecurrentNetwork):
            say_once(f"Recurrent cells compute in float32: the precision {self.lowering.precision} has no effect.")

    @property
    def kernels(self) -> str:
        """The kernels that do the work: `cpp`, `pallas` or `xla`."""
        return self._kernels(wait=True)

    @property
    def expected_kernels(self) -> str:
        """The kernels that will do the work if the C++ builds. This does not wait for the build."""
        return self._kernels(wait=False)

    def _kernels(self, wait: bool) -> str:
        network = self.task.network
        used = kernels_used(self.lowering, wait) if hasattr(network, "layers") else "xla"
        in_pallas = isinstance(network, ImageNetwork) and has_pallas_kernels(network._stages, self.lowering)
        return "xla" if used == "pallas" and not in_pallas else used

    @property
    def side(self) -> int | None:
        """Which resolution or front end a convnet has. None for a network that takes the data as it is."""
        network = self.task.network
        return network.side if isinstance(network, PackedNetwork | MaskedNetwork) else None

    def features(self, data: Data) -> Data:
        """Give the data as the network reads it."""
        return data if self.side is None else features_of(self.task.network.network, [self.side], data)  # type: ignore[attr-defined]

    def for_arch(self, arch: np.ndarray) -> "Trainer":
        """Give the trainer of a convnet at its true size, or of the masked ones of its side. A cell keeps this one."""
        network: Any = self.task.network
        if isinstance(network, WholeNetwork):
            network = network._at_true_size(arch)
        elif isinstance(network, MaskedNetwork):
            network = dataclasses.replace(network, side=int(arch[0]))
        else:
            return self
        return dataclasses.replace(self, task=dataclasses.replace(self.task, network=network))  # type: ignore[type-var]

    def _optimiser(self, steps: Array, rate: Array | float) -> optax.GradientTransformation:
        network = self.task.network
        find = network.matrices if isinstance(network, PackedNetwork) else find_matrices
        return self.recipe._optimiser(steps, find, self.kernels, rate)

    def steps_per_dispatch(self, lanes: int, platform: str = "cpu") -> int:
        """Count the steps that make a few seconds' work at most, by multiply-adds and not by the clock."""
        network = self.task.network
        macs = network.costs(np.zeros(len(network.space.sizes), np.int32)).macs * self.task.examples * lanes
        if platform != "cpu":
            return int(np.clip(_ACCELERATOR_MACS // macs, _FEWEST_ON_ACCELERATOR, _MOST_PER_DISPATCH))
        most = _MACS_PER_DISPATCH * getattr(network, "_speed_beside_a_cell", 1)
        return int(np.clip(most // macs, 1, _MOST_PER_DISPATCH))

    @property
    def is_small(self) -> bool:
        return self.steps_per_dispatch(1) >= _SMALL

    def start_alone(self, key: Array, archs: Array, weights: Parameters | None = None) -> Training:
        """Start training each cell alone.

        All get the same draws and the same batches, so that they differ by their architecture alone.
        """
        if weights is None:
            weights = jax.vmap(self.task.network.init, (None, 0))(jax.random.fold_in(key, 1), archs)
        return self._start(key, alone_step(self.task, self.recipe.optimiser()).init(weights), len(archs), len(archs))

    def start_shared(self, key: Array, cells: int, lanes: int, weights: Parameters | None = None) -> Training:
        state = supernet_step(self.task, self.recipe.optimiser()).init(jax.random.fold_in(key, 1), lanes, weights)
        return self._start(key, state, cells, lanes)

    def again(self, training: Training, steps: int) -> Training:
        """Start a new schedule of `steps` updates, on other batches, from the weights that a supernet has reached."""
        state = training.state._replace(optimiser=self.recipe.optimiser().init(training.state.weights))
        fresh = self._start(training.key, state, len(training.failed), len(training.losses))
        return fresh._replace(steps=jnp.int32(steps))

    def apart(self, training: Training, archs: Array, steps: int) -> Training:
        """Start a new schedule in which each architecture goes on alone from its part of the supernet."""
        weights = jax.vmap(self.task.network.extract, (None, 0))(training.state.weights, archs)
        return self.start_alone(training.key, archs, weights)._replace(steps=jnp.int32(steps))

    def _start(self, key: Array, state: TrainState, cells: int, lanes: int) -> Training:
        steps = jnp.int32(self.recipe.steps)
        return Training(
            state, jax.random.fold_in(key, 2), jnp.int32(0), steps, jnp.zeros(cells, bool), jnp.zeros(lanes)
        )

    def advance_alone(
        self, training: Training, archs: Array, data: Data, count: Array | int, rate: Array | float = 1.0
    ) -> Training:
        """Make up to `count` more updates of every cell, at this share of the learning `rate`."""
        update = alone_step(self.task, self._optimiser(training.steps, rate), lowering=self.lowering).update

        def one(training: Training, batch: Batch) -> tuple[TrainState, StepInfo, Array]:
            return *update(training.state, archs, batch), jnp.arange(len(archs))

        return self._advance(training, data, count, one)

    def advance_shared(
        self,
        training: Training,
        archs: Array,
        data: Data,
        count: Array | int,
        lanes: int,
        companions: Companions | None = None,
        rate: Array | float = 1.0,
        by_size: Array | bool = False,
    ) -> Training:
        """Make up to `count` more updates of the supernet, each on `lanes` cells. Cells take turns equally often."""
        archs = jnp.asarray(archs)

        def cells(step: Array) -> Array:
            return shuffled(jax.random.fold_in(training.key, -1 % 2**32), step * lanes + jnp.arange(lanes), len(archs))

        def one(training: Training, batch: Batch) -> tuple[TrainState, StepInfo, Array]:
            index = cells(training.step)
            chosen, shares = archs[index], None
            if companions is not None:
                previous = archs[cells(jnp.maximum(training.step - 1, 0))]
                chosen, shares = companions(jax.random.fold_in(training.key, ~training.step), previous, chosen)
            share = rate
            if by_size is not False:
                share *= jnp.where(by_size, self.rate_by_size(archs[index], training.step / training.steps), 1)
            update = supernet_step(self.task, self._optimiser(training.steps, share), lowering=self.lowering).update
            state, info = update(training.state, chosen, batch, shares)
            return state, info._replace(finite=info.finite[:lanes]), index

        return self._advance(training, data, count, one)

    def rate_by_size(self, archs: Array, progress: Array) -> Array:
        """Give the factor on the learning rate by which small cells stop learning early, and large ones late.

        Small cells learn faster, so shared weights would otherwise overrate them.

        Reference: Jeon et al., Subnet-Aware Dynamic Supernet Training for Neural Architecture Search, 2025.
        """
        network = self.task.network
        sizes = np.log(np.maximum(map_now(lambda arch: network.costs(arch).params, fixed_archs(network.space, 256)), 1))
        if sizes.min() == sizes.max():
            return jnp.ones(())
        logarithms = jnp.log(jnp.maximum(jax.vmap(network.costs)(archs).params, 1))
        powers = jnp.interp(logarithms, np.array([sizes.min(), sizes.max()], np.float32), _DECAY_POWERS)
        # The schedule itself already falls with the first power.
        return ((1 - progress) ** (powers - 1)).mean()

    def _advance(
        self,
        training: Training,
        data: Data,
        count: Array | int,
        update: Callable[[Training, Batch], tuple[TrainState, StepInfo, Array]],
    ) -> Training:
        def one(_: Array, training: Training) -> Training:
            state, info, index = update(training, self.task.batch(data, training.key, training.step, training.steps))
            losses = training.losses + (info.losses - training.losses) * 3 / (training.step + 3)
            failed = training.failed | (
                jax.nn.one_hot(index, len(training.failed), dtype=bool) & ~info.finite[:, None]
            ).any(axis=0)
            return training._replace(state=state, step=training.step + 1, failed=failed, losses=losses)

        return kept_whole(lax.fori_loop(0, jnp.minimum(count, training.steps - training.step), one, training))

    def validate(self, weights: Parameters, archs: Array, data: Data) -> Measured:
        """Score each cell on the validation split. Weights have the cells on their first axis."""
        return Lanes(self.task, self.lowering).validate(weights, archs, data)
