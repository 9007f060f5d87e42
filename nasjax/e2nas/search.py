"""E2NAS: one supernet, and gradient steps on a code that the VAE decodes to the cell to train."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import PartitionSpec as Spec

from nasjax.data.images import Images
from nasjax.e2nas.complement import complementation
from nasjax.e2nas.moving import Mover, Place
from nasjax.e2nas.novelty import Archive, gamma_schedule
from nasjax.e2nas.vae import GraphVAE
from nasjax.errors import InputError, require_not_negative, require_positive
from nasjax.identity import identify
from nasjax.kernels.lowering import Context, Lowering
from nasjax.networks.network import Network, Parameters
from nasjax.spaces.space import Space
from nasjax.training.classification import Classification, ImageBatch, mean_cross_entropy
from nasjax.training.devices import DATA, LANES
from nasjax.training.lanes import Lanes
from nasjax.training.recipe import Recipe
from nasjax.training.steps import TrainState, supernet_step
from nasjax.training.task import Measured, Task
from nasjax.training.trainer import Trainer


class LatentState(NamedTuple):
    """An E2NAS search between two steps.

    Attributes:
        key: Decides the batches and the complements.
        step: () steps made so far.
        supernet: The shared weights, with their optimiser's state.
        vae: The VAE's weights, which never change.
        code: (size,) z.
        moments: The state of the code's optimiser.
        archive: The recent codes.
        arch: (length,) the cell that the last step trained.
        previous: (length,) the last cell before it that was another.
    """

    key: Array
    step: Array
    supernet: TrainState
    vae: Parameters
    code: Array
    moments: optax.OptState
    archive: Archive
    arch: Array
    previous: Array


class LatentInfo(NamedTuple):
    """Of one step. `pulls` are the (2, size) gradients in the code, of the validation loss and of the novelty."""

    arch: Array
    loss: Array
    validation_loss: Array
    novelty: Array
    gamma: Array
    pulls: Array


class LatentSearch(NamedTuple):
    """Pure functions, and what they were made from. Make one with `latent_search`.

    Attributes:
        init: `init(key)` gives a state.
        step: `step(state, data)` updates the weights and then the code, and gives the next state and a `LatentInfo`.
        score: `score(state, data)` measures the current cell on the validation split, with the shared weights.
        steps: How many steps the schedules span.
        steps_per_dispatch: How many steps make a few seconds' work on a CPU.
        deployed: The network whose costs are recorded.
        settings: What it was made from, as plain values. A run is resumed only with the same.
    """

    init: Callable[[Array], LatentState]
    step: Callable[[LatentState, Images], tuple[LatentState, LatentInfo]]
    score: Callable[[LatentState, Images], Measured]
    steps: int
    steps_per_dispatch: int
    deployed: Network
    settings: dict[str, Any]


def latent_search(
    task: Task,
    recipe: Recipe,
    vae: GraphVAE,
    vae_weights: Parameters,
    *,
    gamma: float | None = None,
    b: float = 10.0,
    epsilon: float = 0.5,
    rate: float = 0.1,
    temperature: float = 4.0,
    within: Space | None = None,
    lowering: Lowering | None = None,
    deployed: Network | None = None,
) -> LatentSearch:
    """Move the code down (1 - gamma) L_val - gamma N, and train its cell with the previous one and their complement.

    Args:
        task: A `Classification` of a NASNet or NAS-Bench-201 network.
        recipe: For the supernet. Its steps are those of the search.
        vae: Of the network's space.
        vae_weights: From `fit_vae` or `load_vae`.
        gamma: A constant weight of novelty. By default it follows `gamma_schedule`.
        b: The steepness of that schedule.
        epsilon: The weight of the two replayed cells together. Zero turns complementation off.
        rate: Of Adam, for the code.
        temperature: Softens the decoder's probabilities, which would otherwise be too sure to have a gradient.
        within: Decode only to this part of the space, such as `limit` gives.
        lowering: How the network is turned into device code. None follows the platform.
        deployed: The network whose costs are recorded, if it is not the task's.

    Returns:
        The search, to give to `run` or to step yourself.
    """
    require_positive(rate=rate, temperature=temperature)
    require_not_negative(b=b)
    if gamma is not None and not 0 <= gamma <= 1:
        raise InputError(f"gamma must be from 0 to 1, not {gamma}.")
    companions = complementation(task.network.space, epsilon)
    lowering = (lowering or Lowering()).on(jax.default_backend())
    if vae.space.sizes != task.network.space.sizes:
        raise InputError(f"The VAE is of {vae.space!r}, but the network of {task.network.space!r}.")
    shared = cast(Classification, task.sharing())
    network, lanes = shared.network, Lanes(shared, lowering)
    width = 3 if epsilon else 1
    supernet = supernet_step(shared, recipe.optimiser(), lowering=lowering)
    mover = Mover(vae, rate, temperature)

    def init(key: Array) -> LatentState:
        key, weights_key, code_key = jax.random.split(key, 3)
        place, weights = mover.start(code_key), jax.tree.map(jnp.asarray, vae_weights)
        arch = vae.decode(weights, place.code, within).arch
        return LatentState(key, jnp.int32(0), supernet.init(weights_key, width), weights, *place, arch, arch + 0)

    def gate_gradient(context: Context, batch: ImageBatch, weights: Parameters, arch: Array) -> Any:
        def loss(gates: Array) -> Array:
            output = network.apply(
                weights, arch, batch.images, gates=gates, lowering=context.lowering, data_axis=context.data_axis
            )
            return mean_cross_entropy(output.logits, batch.labels)

        return context.mean(jax.value_and_grad(loss)(jnp.ones(network.gate_shape)))

    def step(state: LatentState, data: Images) -> tuple[LatentState, LatentInfo]:
        train_key, validation_key, complement_key = jax.random.split(state.key, 3)
        arch = vae.decode(state.vae, state.code, within).arch
        previous = jnp.where((arch != state.arch).any(), state.arch, state.previous)
        cells, shares = arch[None], None
        if epsilon:
            cells, shares = companions(jax.random.fold_in(complement_key, state.step), previous[None], arch[None])
        steps = jnp.int32(recipe.steps)
        batch = shared.batch(data, train_key, state.step, steps)
        trained, info = supernet.update(state.supernet, cells, batch, shares)

        batch = shared.draw(data, data.validation, validation_key, state.step, steps)._replace(gates=None)
        path = jax.vmap(network.extract, (None, 0))(trained.weights, arch[None])
        specs = Spec(DATA), Spec(LANES), Spec(LANES)
        (validation_loss,), (to_gates,) = lanes.map(gate_gradient, specs, Spec(LANES), batch, path, arch[None])
        target = jax.nn.one_hot(arch, max(vae.space.sizes))

        def through_gates(probabilities: Array) -> Array:
            """Straight through: a gate is 1, with the gradient of the probability of its slot's choices."""
            chosen = (probabilities * target).sum(axis=1)
            return jnp.vdot(to_gates, chosen[network._slot_positions].prod(axis=-1), precision="highest")

        weight = gamma_schedule(state.step, recipe.steps, b) if gamma is None else jnp.float32(gamma)
        before = Place(state.code, state.moments, state.archive)
        place, value, pulls = mover.move(state.vae, before, arch, through_gates, weight)
        moved = LatentState(state.key, state.step + 1, trained, state.vae, *place, arch, previous)
        return moved, LatentInfo(arch, info.losses[0], validation_loss, value, weight, pulls)

    def score(state: LatentState, data: Images) -> Measured:
        archs = state.arch[None]
        measured = lanes.validate(jax.vmap(network.extract, (None, 0))(state.supernet.weights, archs), archs, data)
        return jax.tree.map(lambda leaf: leaf[0], measured)

    settings: dict[str, Any] = {"name": "e2nas", "task": identify(task), "recipe": recipe.settings}
    settings |= {
        "gamma": gamma,
        "b": b,
        "epsilon": epsilon,
        "rate": rate,
        "temperature": temperature,
        "within": identify(within),
    }
    settings["vae"] = float(
        sum(np.abs(leaf).sum(dtype=np.float64) for leaf in jax.device_get(jax.tree.leaves(vae_weights)))
    )
    count = Trainer(shared, recipe).steps_per_dispatch(width + 1)
    return LatentSearch(init, step, score, recipe.steps, count, deployed or task.network, settings)
