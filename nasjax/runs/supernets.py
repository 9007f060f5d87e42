"""Training one supernet for a whole space."""

import os

import jax
import numpy as np
from jax import Array

from nasjax.compiling import bound, compiled
from nasjax.core.network import Parameters
from nasjax.core.space import Space
from nasjax.core.task import Data, Task
from nasjax.errors import InputError, require_positive
from nasjax.evaluators.supernet import Supernet
from nasjax.evaluators.windows import Windows
from nasjax.identity import Record, given, identify
from nasjax.kernels.lowering import Lowering
from nasjax.models.weight_files import SUPERNET_FILE, save_supernet
from nasjax.runs.session import code_of, data_of, open_for, typed
from nasjax.storage.folder import fingerprint
from nasjax.training.devices import place
from nasjax.training.recipe import Recipe
from nasjax.training.trainer import Companions, Trainer, Training, lanes_with

#: So many random architectures take turns, which covers every choice many times.
_DRAWN = 4096


def _drawn(space: Space, key: Array) -> tuple[Array, Array]:
    archs = jax.vmap(lambda number: space.sample(jax.random.fold_in(key, ~number)))(np.arange(_DRAWN, dtype=np.uint32))
    return archs, jax.vmap(space.allows)(archs)


def _start(trainer: Trainer, count: int, lanes: int, key: Array, weights: Parameters | None) -> Training:
    return trainer.start_shared(key, count, lanes, weights)


def train_supernet(
    task: Task,
    recipe: Recipe,
    data: Data,
    *,
    key: Array,
    within: Space | None = None,
    lanes: int = 1,
    rate_by_size: bool = True,
    weights: Parameters | None = None,
    companions: Companions | None = None,
    directory: str | os.PathLike[str] | None = None,
    lowering: Lowering | None = None,
    progress: bool = False,
    same_code: bool = False,
) -> Supernet:
    """Train shared weights on uniformly drawn architectures, once, to score any architecture afterwards.

    Args:
        task: The network, and how it is fed.
        recipe: The optimiser and the number of steps.
        data: The task's.
        key: Decides the initial weights, the batches and the architectures.
        within: Draw only from this part of the space, such as `limit` gives.
        lanes: K, the sub-architectures in one step.
        rate_by_size: As in `evaluators.shared`.
        weights: To start from, such as another supernet's, or what a module's `Network.supernet_from` gives.
        companions: Further architectures for each step, such as `training.sandwich` gives.
        directory: Where it is checkpointed, and `supernet.npz` is written. The same call resumes it.
        lowering: By default, the one that suits the platform.
        progress: Show a bar on standard error.
        same_code: Resume although your module or its loss was edited, because it still means the same.

    Returns:
        The supernet, for its `score`, `evaluators.from_supernet` and `save_supernet`.

    Reference: Guo et al., Single Path One-Shot Neural Architecture Search with Uniform Sampling, 2020.
    """
    require_positive(lanes=lanes)
    trainer, space, key = (
        Trainer(task.sharing(), recipe, lowering or Lowering()),
        within or task.network.space,
        typed(key),
    )
    if space.sizes != task.network.space.sizes:
        raise InputError(f"within is {space!r}, which is no part of the network's space, {task.network.space!r}.")
    drawn, are_allowed = jax.device_get(compiled(bound(_drawn, space))(key))
    width = lanes_with(companions, lanes, space)
    archs, count = drawn[are_allowed], trainer.steps_per_dispatch(width, jax.default_backend())
    start = bound(_start, trainer, len(archs), width)
    advance = bound(
        Trainer.advance_shared, trainer, count=count, lanes=lanes, companions=companions, by_size=rate_by_size
    )

    settings: Record = {"task": identify(task), "recipe": recipe.settings, "within": identify(space), "lanes": lanes}
    settings |= {"precision": trainer.lowering.precision, "rate_by_size": rate_by_size}
    if weights is not None:
        settings["weights"] = fingerprint(Supernet(task, recipe, weights).weights)
    if companions is not None:
        settings["accompanied_by"] = given(*jax.jit(companions)(jax.random.key(0), archs[:1], archs[-1:]))

    data = data_of(directory, data)
    with open_for(directory, settings, key, data, code_of(task), same_code, progress=progress) as session:
        work, windows = compiled(advance, donate=True, quickly=trainer.kernels == "cpp"), Windows(data)
        with session.phase("supernet", "Training the supernet", recipe.steps) as phase:
            training, _ = phase.resume(start, key, weights, record={})
            while (step := int(training.step)) < recipe.steps:
                training = work(training, place(archs), windows[step // count])
                phase.step(training, {}, int(training.step), milestone=int(training.step) == recipe.steps)
        supernet = Supernet(task, recipe, jax.device_get(training.state.weights))
        session.write(SUPERNET_FILE, save_supernet, supernet)
    return supernet
