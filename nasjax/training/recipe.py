"""How long and how fast a network is trained."""

import dataclasses

import jax.numpy as jnp
import optax
from jax import Array

from nasjax.errors import require_fraction, require_not_negative, require_positive, unknown

METHODS = ("sgd", "nesterov", "adam")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """An optimiser with a cosine schedule. The defaults are BONAS's.

    Attributes:
        steps: Updates in all.
        method: `sgd`, `nesterov` or `adam`; or any optax optimiser, in which case only `steps` applies.
        rate: The highest learning rate.
        final_rate: The learning rate at the end.
        warmup: The share of the steps over which the rate first rises.
        clip: The largest norm of a gradient.
    """

    steps: int
    method: str | optax.GradientTransformation = "sgd"
    rate: float = 0.025
    final_rate: float = 0.0
    warmup: float = 0.0
    momentum: float = 0.9
    weight_decay: float = 3e-4
    clip: float = 5.0

    def __post_init__(self) -> None:
        require_positive(steps=self.steps, rate=self.rate, clip=self.clip)
        require_not_negative(final_rate=self.final_rate, weight_decay=self.weight_decay)
        require_fraction(warmup=self.warmup, momentum=self.momentum)
        if isinstance(self.method, str) and self.method not in METHODS:
            raise unknown("optimiser", self.method, METHODS)

    @property
    def settings(self) -> dict[str, object]:
        """For a run's `config.toml`."""
        return vars(self) | ({} if isinstance(self.method, str) else {"method": "given"})

    def optimiser(self, steps: Array | int | None = None) -> optax.GradientTransformation:
        """`steps` may be traced, so that trainings of any length share one compilation."""
        if not isinstance(self.method, str):
            return self.method
        total = self.steps if steps is None else steps

        def schedule(step: Array) -> Array:
            cosine = self.final_rate + (self.rate - self.final_rate) * (1 + jnp.cos(jnp.pi * step / total)) / 2
            return cosine * jnp.minimum(1, (step + 1) / (self.warmup * total + 1))

        clip = optax.clip_by_global_norm(self.clip)
        if self.method == "adam":
            return optax.chain(clip, optax.adamw(schedule, b1=self.momentum, weight_decay=self.weight_decay))
        sgd = optax.sgd(schedule, self.momentum or None, nesterov=self.method == "nesterov")
        return optax.chain(clip, optax.add_decayed_weights(self.weight_decay), sgd)
