"""Training a user's module with their own loss, on any pytree of arrays."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.errors import InputError, require_positive
from nasjax.identity import Record, identify, record
from nasjax.kernels.lowering import Context
from nasjax.modules.deciding import STATISTICS
from nasjax.modules.network import Network
from nasjax.networks.network import Parameters
from nasjax.training.classification import CALIBRATION_IMAGES
from nasjax.training.shuffle import shuffled
from nasjax.training.task import Measured

#: Beside it, the variance of raw data is lost in the rounding, and not the other way round.
_HUGE = 2.0**56


class Splits(NamedTuple):
    """The `data` of a `Task`. Each split is any pytree of arrays with the examples on their first axis.

    Attributes:
        train: What weights learn from.
        validation: What scores the candidates.
        test: Read only by `train`, at its end.
    """

    train: Any
    validation: Any
    test: Any = None


class Trained(NamedTuple):
    """What `nasjax.train` gives for a `Task`.

    Attributes:
        module: An ordinary module, with its choices made. An NNX module holds its weights, and is set for inference.
        variables: At their true size, as a Linen module's `apply` takes them.
        validation_score: The task's score.
        test_score: The same on the test split. NaN without one.
        arch: Its choices, in the space's notation.
    """

    module: Any
    variables: dict[str, Any]
    validation_score: float
    test_score: float
    arch: str


def _count(split: Any, name: str) -> int:
    sizes = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(split)}
    if len(sizes) != 1 or min(sizes) < (1,):
        raise InputError(
            f"The {name} split's arrays need one number of examples on their first axis, not {sorted(sizes)}."
        )
    return sizes.pop()[0]


def splits_of(data: Any) -> Splits:
    if isinstance(data, Mapping) and {"train", "validation"} <= set(data) <= set(Splits._fields):
        return Splits(**data)
    if not isinstance(data, Splits):
        raise InputError("The data of a module's task is nasjax.modules.Splits(train, validation).")
    return data


def _taken(split: Any, rows: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], split)


@dataclasses.dataclass(frozen=True)
class Task:
    """Train a `Network` on `Splits`. Several devices divide the architectures, but not a batch.

    Attributes:
        network: The module's.
        objective: `objective(model, batch)` is the mean loss over a batch, where `model(*inputs)` runs the module.
        score: Likewise, such as the accuracy. None scores by the loss.
        batch_size: The examples in one update.
        lower_is_better: Of the score.
    """

    network: Network
    objective: Callable[[Callable[..., Any], Any], Array]
    _: dataclasses.KW_ONLY
    score: Callable[[Callable[..., Any], Any], Array] | None = None
    batch_size: int = 64
    lower_is_better: bool = False
    #: A user's batch norms would not span the devices.
    _divides_batches: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive(batch_size=self.batch_size)

    def _identity(self) -> Record:
        names = [getattr(function, "__qualname__", "") for function in (self.objective, self.score)]
        return record(
            "ModuleTask",
            network=identify(self.network),
            functions=names,
            batch_size=self.batch_size,
            minimize=self.minimize,
        )

    @property
    def minimize(self) -> bool:
        """Whether a lower score is better, as a loss is."""
        return self.score is None or self.lower_is_better

    @property
    def examples(self) -> int:
        """The examples in a batch."""
        return self.batch_size

    def sharing(self) -> Self:
        """The task of the supernet.

        Returns:
            Itself.
        """
        return self

    def initial_carry(self) -> tuple[()]:
        """What one step hands to the next, beside the weights.

        Returns:
            An empty tuple.
        """
        return ()

    def batch(self, data: Splits, key: Array, step: Array | int, steps: Array | int = 1) -> tuple[Any, Array]:
        """The training batch of one step.

        Args:
            data: The splits.
            key: The same for every step. It decides the order of the examples, and dropout.
            step: () the number of this update, from 0.
            steps: Unused.

        Returns:
            The examples and a key, as `supernet_step` takes them.
        """
        train = splits_of(data).train
        positions = jnp.asarray(step, jnp.uint32) * self.batch_size + jnp.arange(self.batch_size, dtype=jnp.uint32)
        return _taken(train, shuffled(key, positions, _count(train, "train"))), jax.random.fold_in(key, step)[None]

    def _apply(self, function: Any, examples: Any, *how: Any) -> tuple[Array, Any]:
        """The function's value, and the statistics that its last call of the model left."""
        changed = [None]

        def model(*inputs: Any, **options: Any) -> Any:
            output, changed[0] = self.network._run(*how, *inputs, **options)
            return output

        return jnp.mean(function(model, examples), dtype=jnp.float32), changed[0]

    def loss(
        self, weights: Parameters, arch: Array, carry: tuple[()], batch: Any, context: Context
    ) -> tuple[Array, tuple[()]]:
        """The objective, with the module in training.

        Args:
            weights: One architecture's weights.
            arch: (length,) the architecture.
            carry: As `initial_carry` gives it.
            batch: From `batch`.
            context: Unused.

        Returns:
            The () loss, and `carry` unchanged.
        """
        examples, (key,) = batch
        return self._apply(self.objective, examples, weights, arch, None, key, True)[0], carry

    def validation_batches(self, data: Splits) -> tuple[Any, list[Any]]:
        """The examples that `validate` needs.

        Args:
            data: The splits.

        Returns:
            Training batches to measure statistics on, and the validation split as whole batches and a last short one.
        """
        (train, validation, _), size = splits_of(data), self.batch_size
        order = np.random.default_rng(0).permutation(_count(train, "train"))
        calibration = np.resize(order, (math.ceil(CALIBRATION_IMAGES / size), size))
        whole, rest = np.split(np.arange(count := _count(validation, "validation")), [count // size * size])
        parts = [rows for rows in (whole.reshape(-1, size), rest[None]) if rows.size]
        return _taken(train, calibration), [_taken(validation, rows) for rows in parts]

    def _statistics(self, weights: Parameters, arch: Array, batches: Any) -> Any:
        """A batch norm keeps m * old + (1 - m) * new. Old values of 0 and of a huge number give the batch's own."""
        if (initial := self.network._others.get(STATISTICS)) is None:
            return None

        def after(fill: Array, examples: Any) -> Any:
            old = jax.tree.map(lambda leaf: jnp.full_like(leaf, fill), initial)
            return self._apply(self.objective, examples, weights, arch, old, jax.random.key(0), True)[1]

        def solved(start: Array, new: Array) -> Array:
            share = 1 - (new[-1] - new[0]) / _HUGE
            return jnp.where(share > 1e-6, new[:-1].mean(axis=0) / share, start)

        count = len(jax.tree.leaves(batches)[0])
        turns = _HUGE * jnp.eye(count + 1)[-1], _taken(batches, np.arange(count + 1) % count)
        return jax.tree.map(solved, initial, lax.map(lambda turn: after(*turn), turns))

    def validate(self, weights: Parameters, arch: Array, batches: Any, context: Context) -> Measured:
        """Measure this architecture's own batch-norm statistics, then score it with them fixed.

        Args:
            weights: One architecture's weights.
            arch: (length,) the architecture.
            batches: From `validation_batches`.
            context: Unused.

        Returns:
            The score (NaN if the loss is not finite), the loss, and the statistics.
        """
        calibration, parts = batches
        statistics = self._statistics(weights, arch, calibration)

        def measures(examples: Any) -> Array:
            how = weights, arch, statistics, jax.random.key(0), False
            return jnp.stack([self._apply(each, examples, *how)[0] for each in (self.score, self.objective) if each])

        sizes = [math.prod(jax.tree.leaves(part)[0].shape[:2]) for part in parts]
        means = sum(size * lax.map(measures, part).mean(axis=0) for size, part in zip(sizes, parts, strict=True))
        score, loss = jnp.asarray(means)[np.array([0, -1])] / sum(sizes)
        return Measured(jnp.where(jnp.isfinite(loss), score, jnp.nan), loss, statistics)
