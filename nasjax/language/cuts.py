"""The spaces of a language model's sub-networks, which are as large as the limits allow."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from nasjax.compiling import compiled, quick_jit
from nasjax.core.network import AnyArray, Costs
from nasjax.errors import InputError, LimitError
from nasjax.identity import Record, record
from nasjax.language.decoder import ATTENTION, FEED_FORWARD, KINDS, Design
from nasjax.spaces.choices import Choices
from nasjax.spaces.subsets import Subset

_HALVINGS, _LARGEST_FACTOR = 20, 64.0
#: A mutation removes a sublayer so often. Otherwise it moves it by about this share of its width.
_REMOVAL, _SPREAD = 0.15, 0.3
_SMALLEST_SHARE = 0.1
#: The least and the most loss that a whole sublayer is priced at, and how many prices are tried.
_PRICES = 1e-4, 1e4, 1000
_GOLDEN = (math.sqrt(5) - 1) / 2


class Cuts(Subset):
    """Each layer's heads and hidden units, down to none, written as `12/3072 5/768 0/0`.

    Args:
        design: The whole model's.
        max_params: With the embeddings, which are never cut.
        max_macs: Of the weights for one token, with the output layer.
        any_size: Draw sub-networks of every size within the limits, for a front.
    """

    def __init__(
        self, design: Design, *, max_params: float | None = None, max_macs: float | None = None, any_size: bool = False
    ) -> None:
        self.design, self.limits, self.any_size = design, Costs(max_params, max_macs), any_size
        self.options = [design.options(kind) for kind in KINDS] * design.layers
        super().__init__(Choices(self.options))
        self._most = np.array(self.sizes, np.int32) - 1
        self._prices = np.zeros((len(self.options), max(self.sizes), 2), np.int64)
        for position, counts in enumerate(self.options):
            for index, count in enumerate(counts):
                shapes = design._shapes(KINDS[position % 2], count).values()
                self._prices[position, index] = sum(map(math.prod, shapes)), sum(math.prod(s) for s in shapes if s[1:])
        self._ends = np.array([sum(map(math.prod, design._of_the_ends.values())), design.vocabulary * design.width])
        #: What the layers may cost. It is held to 31 bits in steps of `_grain`, each rounded against the layers.
        whole = np.array(self.costs(self._most))
        room = np.minimum([math.inf if most is None else most for most in self.limits], whole) - self._ends
        self._grain = 1 + int(whole.max()) // 2**30
        self._room = np.where(room + self._ends < whole, room // self._grain, 2**31 - 1).astype(np.int64)
        for name, most, least in zip(
            ("parameters", "multiply-adds"), self.limits, self.costs(self._least), strict=True
        ):
            if most is not None and most < least + len(self.options) * (self._grain - 1):
                raise LimitError(
                    f"The limit is {most:,.0f} {name}, but the embeddings, which are not cut, and the least of a layer"
                    f" take {least:,}. Raise the limit, or start from a model with smaller embeddings."
                )

    def _identity(self) -> Record:
        limits = {name: most for name, most in self.limits._asdict().items() if most is not None}
        return record(type(self).__name__, sizes=self.sizes, **limits, any_size=self.any_size)

    @property
    def _least(self) -> np.ndarray:
        return np.eye(len(self.sizes), dtype=np.int32)[1]

    def counts(self, arch: ArrayLike) -> tuple[int, ...]:
        """Look up what an architecture keeps.

        Args:
            arch: (length,) the architecture.

        Returns:
            The heads and the hidden units of each layer in turn.
        """
        return tuple(counts[choice] for counts, choice in zip(self.options, np.asarray(arch), strict=True))

    def format(self, arch: ArrayLike) -> str:
        return notation_of(self.counts(arch))

    def parse(self, text: str) -> np.ndarray:
        if text.count("/") != self.design.layers:
            raise InputError(f"Expected heads/units for each of {self.design.layers} layers, not {text[:120]!r}.")
        return self.base.parse(":".join(text.replace("/", " ").split()))

    def costs(self, arch: AnyArray) -> Costs:
        """Count the parameters, and the multiply-adds of the weights for one token.

        Args:
            arch: (length,) the architecture, which may be traced.

        Returns:
            Exact integers for a NumPy architecture, and float32 for a JAX one.
        """
        positions = np.arange(len(self.sizes))
        if isinstance(arch, Array):
            return Costs(*(jnp.asarray(np.float32(self._prices))[positions, arch].sum(axis=0) + np.float32(self._ends)))
        return Costs(*(self._prices[positions, arch].sum(axis=0) + self._ends).tolist())

    def _fits(self, arch: Any) -> Array:
        prices = (jnp if isinstance(arch, Array) else np).asarray(np.int32(-(-self._prices // self._grain)))
        return (prices[np.arange(len(self.sizes)), arch].sum(axis=0) <= np.int32(self._room)).all()

    def allows(self, arch: Any) -> Array:
        return self._fits(arch) & (arch > 0).any()

    def _largest(self, at: Callable[[Array], Array], most: Array | float) -> Array:
        """Find the largest `at(x)` that fits, for x up to `most`. No width may fall as x rises."""

        def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) / 2
            fits = self._fits(at(middle))
            return jnp.where(fits, middle, bounds[0]), jnp.where(fits, bounds[1], middle)

        return at(lax.fori_loop(0, _HALVINGS, halve, (jnp.float32(0), jnp.float32(most)))[0])

    def _filled(self, arch: Array, dither: Array, is_fixed: Array | bool = False) -> Array:
        """Scale the widths together. Each is rounded at a point of its own, so that few change at a time."""

        def scaled(factor: Array) -> Array:
            return jnp.where(is_fixed, arch, jnp.minimum(arch * factor + dither, self._most)).astype(jnp.int32)

        return self._largest(scaled, 1 + 2.0**-10 if self.any_size else _LARGEST_FACTOR)

    def sample(self, key: Array) -> Array:
        drawn, dither = jax.random.uniform(key, (2, len(self.sizes)))
        share = jax.random.uniform(jax.random.fold_in(key, 1), minval=_SMALLEST_SHARE, maxval=3) if self.any_size else 1
        return self._filled(share * drawn * self._most, dither)

    def mutate(self, key: Array, arch: Array) -> Array:
        place_key, move_key, removal_key, dither_key = jax.random.split(key, 4)
        is_moved = jnp.arange(len(arch)) == jax.random.randint(place_key, (), 0, len(arch))
        move = jax.random.normal(move_key) * _SPREAD * self._most
        moved = jnp.abs(arch + jnp.sign(move) * jnp.ceil(jnp.abs(move))) * (jax.random.uniform(removal_key) > _REMOVAL)
        arch = jnp.where(is_moved, jnp.minimum(moved, self._most), arch)
        return self._filled(arch, jax.random.uniform(dither_key, arch.shape), is_moved)

    def neighbours(self, arch: Array) -> Array:
        keys = jax.random.split(jax.random.key(0), 4 * len(arch))
        return jax.vmap(self.mutate, (0, None))(keys, arch)

    def even(self) -> np.ndarray:
        """Cut every sublayer by the same share.

        Returns:
            (length,) the architecture.
        """
        return self._filled_evenly(self._most)

    def _filled_evenly(self, arch: np.ndarray) -> np.ndarray:
        return np.asarray(compiled(self._filled)(arch, np.float32(np.arange(len(arch)) * _GOLDEN % 1)))

    def _lowest(self, losses: np.ndarray) -> np.ndarray:
        """Choose the widths with the least sum of these (sublayers, widths) losses, by a price on each parameter."""
        losses = np.where(np.arange(losses.shape[1]) <= self._most[:, None], losses, np.inf)
        shares = self._prices[..., 0] / self._prices[..., 0].max()
        archs = (losses + np.geomspace(*_PRICES)[:, None, None] * shares).argmin(axis=2).astype(np.int32)
        first = bisect.bisect_left(archs, True, hi=len(archs) - 1, key=lambda arch: bool(self._fits(arch)))
        return self._filled_evenly(archs[first])

    def by_importance(self, importance: dict[str, Array]) -> np.ndarray:
        """Keep the units of the whole model that matter most for their parameters.

        Args:
            importance: For each kind of sublayer, that of the (layers, units), as `prune` gives it.

        Returns:
            (length,) the architecture.
        """
        worth = np.full((len(self.sizes), max(self.sizes) - 1), -np.inf)
        for position, counts in enumerate(self.options):
            totals = np.append(0, np.cumsum(np.float64(importance[KINDS[position % 2]][position // 2])))[list(counts)]
            gains = np.diff(totals) / np.diff(self._prices[position, : len(counts), 0])
            worth[position, : len(gains)] = np.minimum.accumulate(gains)
        places = np.argsort(np.argsort(-worth, axis=None, kind="stable")).reshape(worth.shape)

        def best(count: Array) -> Array:
            return jnp.minimum((places < count).sum(axis=1), self._most).astype(jnp.int32)

        return np.asarray(quick_jit(lambda: self._largest(best, places.size + 1))())


class UniformCuts(Cuts):
    """The cuts that the family's own configuration can state: some layers are gone, and the others are alike.

    Args:
        design: The whole model's.
        max_params: As in `Cuts`.
        max_macs: As in `Cuts`.
        any_size: As in `Cuts`.
    """

    @property
    def _heads(self) -> np.ndarray:
        """GPT-2's heads always span the embeddings. Llama's come in whole groups, and must divide the width."""
        design = self.design
        counts = [design.heads] if design.family == "gpt2" else range(design.group, design.heads + 1, design.group)
        return np.array([count for count in counts if design.width % count == 0 or count == design.heads], np.int32)

    @property
    def _least(self) -> np.ndarray:
        return np.pad(np.array([self._heads[0], 1], np.int32), (0, len(self.sizes) - 2))

    def _shaped(self, is_kept: Array, heads: Array, most: Array | None = None) -> Array:
        """Give the kept layers these heads, and as many hidden units as fit."""

        def at(hidden: Array) -> Array:
            return (is_kept[:, None] * jnp.stack([heads, jnp.maximum(hidden, 1)])[None]).astype(jnp.int32).reshape(-1)

        return self._largest(at, 1 + (most if most is not None and self.any_size else self._most[1]))

    def allows(self, arch: Any) -> Array:
        widest = (layers := arch.reshape(-1, 2)).max(axis=0)
        are_alike = ((layers == widest[None]).all(axis=1) | (layers == 0).all(axis=1)).all()
        return self._fits(arch) & are_alike & (widest[0] == self._heads).any() & (widest[1] > 0)

    def sample(self, key: Array) -> Array:
        def draw(key: Array) -> Array:
            order_key, count_key, heads_key, hidden_key = jax.random.split(key, 4)
            layers = self.design.layers
            is_kept = jax.random.permutation(order_key, layers) <= jax.random.randint(count_key, (), 0, layers)
            hidden = jax.random.randint(hidden_key, (), 1, self.sizes[1])
            return self._shaped(is_kept, jax.random.choice(heads_key, self._heads), hidden)

        return self._redraw(key, draw)

    def mutate(self, key: Array, arch: Array) -> Array:
        flip_key, heads_key, chance_key = jax.random.split(key, 3)
        (heads, hidden), layers = arch.reshape(-1, 2).max(axis=0), self.design.layers
        # The second draw is often no layer, so that one or two are put in or taken out.
        flipped = jax.random.randint(flip_key, (2,), 0, np.array([layers, 2 * layers]))
        is_kept = (arch[1::2] > 0) ^ (jnp.arange(layers)[:, None] == flipped[None]).any(axis=1)
        heads = jnp.where(jax.random.uniform(chance_key) < _REMOVAL, jax.random.choice(heads_key, self._heads), heads)
        return self._shaped(is_kept, heads, hidden)

    def _with_the_most_layers(self, order: np.ndarray, heads: int, least_hidden: int) -> np.ndarray:
        is_kept = np.argsort(order)[None] <= np.arange(len(order))[:, None]
        archs = np.asarray(quick_jit(jax.vmap(self._shaped, (0, None)))(is_kept, np.int32(heads)))
        is_allowed = np.asarray(quick_jit(jax.vmap(self.allows))(archs))
        wanted = np.flatnonzero(is_allowed & (archs[:, 1::2].max(axis=1) >= least_hidden))
        return archs[wanted[-1]] if len(wanted) else archs[0] if is_allowed[0] else self._least

    def even(self) -> np.ndarray:
        """Keep as many layers as fit, evenly spaced, with their heads cut by about the share of the whole.

        Returns:
            (length,) the architecture.
        """
        share = (self._room * self._grain / (np.array(self.costs(self._most)) - self._ends)).min()
        heads = self._heads[np.abs(self._heads - share * self.design.heads).argmin()]
        return self._with_the_most_layers(np.argsort(np.arange(self.design.layers) * _GOLDEN % 1), heads, 1)

    def by_importance(self, importance: dict[str, Array]) -> np.ndarray:
        """Keep the layers that matter most, with all their heads and nearly all their hidden units.

        Args:
            importance: As in `Cuts.by_importance`.

        Returns:
            (length,) the architecture.
        """
        totals = np.sum(importance[ATTENTION], axis=1) + np.sum(importance[FEED_FORWARD], axis=1)
        return self._with_the_most_layers(np.argsort(-totals), self.design.heads, 3 * self._most[1] // 4)


def notation_of(counts: tuple[int, ...]) -> str:
    return " ".join(f"{heads}/{hidden}" for heads, hidden in zip(counts[::2], counts[1::2], strict=True))
