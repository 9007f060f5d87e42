"""The task that trains a cut model on its text, with the whole model as its teacher. The embeddings are fixed."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from nasjax.core.network import AnyArray, Costs, Parameters
from nasjax.core.task import Measured
from nasjax.kernels.lowering import Context
from nasjax.language import decoder, words
from nasjax.language.cuts import Cuts
from nasjax.language.decoder import ENDS
from nasjax.language.products import rounded
from nasjax.training.shuffle import shuffled

#: The teacher's share of the loss, for as long as it predicts the text better.
_TEACHERS_SHARE = 0.5
#: The teacher's lead is a running mean, with this weight on each batch. It starts at so many nats.
_FORGETTING, _FIRST_LEAD = 0.1, 0.2


class Lessons(NamedTuple):
    """The task's data.

    Attributes:
        train: (pieces, length + 1) tokens, as `validation` is.
        teacher: The whole model's weights, `rounded` to the task's precision.
        chances: Of each token, in the sampled softmax.
    """

    train: Array
    validation: Array
    teacher: Parameters
    chances: Array


class _Lesson(NamedTuple):
    pieces: Array
    teacher: Parameters
    sample: words.Words


@dataclasses.dataclass(frozen=True)
class Student:
    """One cut at its true size, as the `Network` of a task.

    Its layers' weights are one vector, so that the optimiser is compiled once and not for each array.
    """

    space: Cuts
    arch: tuple[int, ...]
    #: Its products are large, and most of its output layer is not computed.
    _speed_beside_a_cell = 17

    @property
    def _shapes(self) -> list[tuple[str, str, tuple[int, ...]]]:
        return [
            (decoder.name_of(position), name, shape)
            for position, count in enumerate(self.space.counts(np.array(self.arch)))
            for name, shape in self.space.design._shapes(decoder.KINDS[position % 2], count).items()
        ]

    def init(self, key: Array, arch: Array) -> Parameters:
        """Give only the form of the weights, since a student starts from the teacher's."""
        return {"layers": {"packed": jnp.zeros(sum(math.prod(shape) for *_, shape in self._shapes))}}

    def pack(self, weights: Parameters) -> Parameters:
        arrays: Any = np.concatenate([np.ravel(weights[layer][name]) for layer, name, _ in self._shapes])
        return {"layers": {"packed": arrays}}

    def unpack(self, packed: Parameters) -> Parameters:
        vector, weights = packed["layers"]["packed"], dict[str, Any]()
        ends = np.cumsum([math.prod(shape) for *_, shape in self._shapes])[:-1]
        parts = (jnp if isinstance(vector, Array) else np).split(vector, ends)
        for (layer, name, shape), part in zip(self._shapes, parts, strict=True):
            weights.setdefault(layer, {})[name] = part.reshape(shape)
        return weights

    def costs(self, arch: AnyArray) -> Costs:
        return self.space.costs(np.array(self.arch))


@dataclasses.dataclass(frozen=True)
class Distillation:
    """Train a `Student` on `Lessons`.

    Once it predicts the training text better than the teacher, it learns from the text alone, which also saves running
    the teacher. A step's carry is the teacher's lead.
    """

    network: Student
    batch_size: int
    length: int
    precision: str
    minimize = True
    #: The teacher's weights come with each batch.
    _divides_batches = False

    @property
    def examples(self) -> int:
        return self.batch_size * self.length

    def sharing(self) -> Self:
        return self

    def initial_carry(self) -> Array:
        return jnp.full(1, _FIRST_LEAD)

    def batch(self, data: Lessons, key: Array, step: Array, steps: Array) -> _Lesson:
        positions = jnp.asarray(step, jnp.uint32) * self.batch_size + jnp.arange(self.batch_size, dtype=jnp.uint32)
        pieces = data.train[shuffled(key, positions, len(data.train))]
        return _Lesson(pieces, data.teacher, words.drawn(jax.random.fold_in(key, step), data.chances))

    def _forecast(self, weights: Parameters | None, lesson: _Lesson) -> Array:
        """Give the student's log probabilities, or without weights the teacher's."""
        design, (pieces, teacher, sample) = self.network.space.design, lesson
        x = decoder.embedded(teacher[ENDS], pieces[:, :-1])
        if weights is None:
            x = decoder.through_layers(x, teacher, lambda kind, arrays, x: decoder.sublayer(design, arrays, x))
        else:
            layers = rounded(self.network.unpack(weights), self.precision)
            for position in range(2 * design.layers):
                x = decoder.sublayer(design, layers.get(decoder.name_of(position), {}), x)
        return words.log_probabilities(design, teacher[ENDS], x, pieces[:, 1:], sample, self.precision)

    def loss(
        self, weights: Parameters, arch: Array, lead: Array, batch: _Lesson, context: Context
    ) -> tuple[Array, Array]:
        forecast, teaches = self._forecast(weights, batch), lead[0] > 0
        taught = lax.cond(teaches, lambda: self._forecast(None, batch), lambda: jnp.zeros_like(forecast))
        loss, divergence = (
            -forecast[..., 0].mean(),
            optax.losses.kl_divergence_with_log_targets(forecast, taught).mean(),
        )
        lead = jnp.where(teaches, lead + _FORGETTING * (loss + taught[..., 0].mean() - lead), lead)
        return jnp.where(teaches, (1 - _TEACHERS_SHARE) * loss + _TEACHERS_SHARE * divergence, loss), lead

    def validation_batches(self, data: Lessons) -> _Lesson:
        """Give one batch, which shows whether the training has diverged. The saved model is scored in full."""
        lesson = _Lesson(data.validation[: self.batch_size], data.teacher, words.drawn(jax.random.key(0), data.chances))
        return jax.tree.map(lambda leaf: leaf[None], lesson)

    def validate(self, weights: Parameters, arch: Array, batches: _Lesson, context: Context) -> Measured:
        loss = -self._forecast(weights, jax.tree.map(lambda leaf: leaf[0], batches))[..., 0].mean()
        return Measured(jnp.exp(loss), loss, ())
