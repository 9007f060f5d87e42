"""The evaluator that scores a language model's cuts with the whole model's weights."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.core.evaluator import Evaluator, Facts, Pieces, Scores, group_of
from nasjax.core.searcher import Batch, completed
from nasjax.errors import require_positive
from nasjax.identity import Record, identify
from nasjax.kernels.lowering import quickest_precision
from nasjax.language import decoder, words
from nasjax.language.cuts import Cuts
from nasjax.language.decoder import ENDS, KINDS, Arrays, Design
from nasjax.language.products import product, rounded
from nasjax.language.pruning import Pruned

#: On a CPU it keeps so many repairs of each sublayer, and the outputs of so many sublayers for each one of the model.
_KEPT_REPAIRS, _KEPT_OUTPUTS = 18, 8


@functools.partial(jax.jit, static_argnums=(0, 1))
def _loss(design: Design, precision: str, ends: Arrays, chances: Array, x: Array, pieces: Array) -> Array:
    """All candidates get the same sample of words, so that most of its noise cancels."""
    sample = words.drawn(jax.random.key(0), chances)
    return -words.log_probabilities(design, ends, x, pieces[:, 1:], sample, precision)[..., 0].mean()


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run_first_units(design: Design, kind: str, count: int, weights: Arrays, x: Array) -> Array:
    return decoder.sublayer(design, design._first_units(kind, count, weights), x)


def chunk_of(model: Pruned, number: Array | int, size: int) -> Array:
    return model.validation[(number * size + jnp.arange(size)) % len(model.validation)]


def gates_of(design: Design, arch: Array) -> Array:
    """Give each sublayer a gate on each step from one width to the next, as (sublayers, 1, 1, steps)."""
    steps = max(len(design.options(kind)) for kind in KINDS) - 1
    return jnp.float32(jnp.arange(steps)[None] < arch[:, None])[:, None, None]


def gated_loss(model: Pruned, gates: Array, pieces: Array, precision: str) -> Array:
    """Run the whole model with gates on its whitened units. To close the last ones is to cut and repair it.

    Every cut then has the same weights and the same program. Each token may have gates of its own.
    """
    design = model.design

    def run(kind: str, arrays: tuple[Arrays, Arrays, Array], x: Array) -> Array:
        weights, factors, gates = arrays
        ends = np.array(design.options(kind)) * design._unit_size(kind)
        of_units = gates @ np.repeat(np.eye(gates.shape[-1], len(ends) - 1, dtype="f"), np.diff(ends), axis=1)
        read = decoder.units(design, rounded(weights, precision), x) - factors["mean"][None, None]
        kept = product(read, factors["inverse"].astype(precision), 0) * of_units
        constant = weights.get("out_bias", 0) + jnp.matmul(factors["mean"], weights["out"], precision="highest")
        return decoder.added({"out": factors["whitened"].astype(precision), "out_bias": constant}, x, kept)

    stacked = {kind: (model.weights[kind], model.factors[kind], gates[at::2]) for at, kind in enumerate(KINDS)}
    x = decoder.through_layers(decoder.embedded(model.weights[ENDS], pieces[:, :-1]), stacked, run)
    return _loss(design, precision, model.weights[ENDS], model.chances, x, pieces)


def at_true_size(model: Pruned, size: int, precision: str) -> Callable[[tuple[int, ...], int], float]:
    """Give the loss of some counts on one chunk. Candidates that begin alike share the work of those sublayers."""
    design, sublayers, ends = model.design, 2 * model.design.layers, model.weights[ENDS]
    whole = [rounded(model._sublayer(at, design.options(KINDS[at % 2])[-1]), precision) for at in range(sublayers)]

    @functools.lru_cache(_KEPT_REPAIRS * sublayers)
    def repair(position: int, count: int) -> Arrays:
        cut = model._sublayer(position, count)
        return rounded({name: array for name, array in cut.items() if name.startswith("out")}, precision)

    @functools.lru_cache(_KEPT_OUTPUTS * sublayers)
    def after(counts: tuple[int, ...], chunk: int) -> Array:
        if not counts:
            return decoder.embedded(ends, chunk_of(model, chunk, size)[:, :-1])
        at, count, x = len(counts) - 1, counts[-1], after(counts[:-1], chunk)
        return _run_first_units(design, KINDS[at % 2], count, whole[at] | repair(at, count), x)

    @functools.cache
    def loss(counts: tuple[int, ...], chunk: int) -> float:
        return float(_loss(design, precision, ends, model.chances, after(counts, chunk), chunk_of(model, chunk, size)))

    return loss


def perplexity(
    space: Cuts, *, pieces: int = 6, chunks: Sequence[int] = (1, 2, 6), lanes: int = 1, precision: str | None = None
) -> Evaluator:
    """Score each cut by its perplexity on the validation text, after its repair and without any training.

    The softmax is estimated from 4,096 tokens of the vocabulary.

    Args:
        space: The cuts.
        pieces: Of text, in one chunk.
        chunks: How many are read at each fidelity, as `searchers.halving` raises it.
        lanes: With one, a candidate runs at its true size, on the host. More run masked, under `jit` and `vmap`.
        precision: Of the products' operands, `bfloat16` or `float32`. By default, the quicker one here.

    Returns:
        An evaluator. The search's `data` is what `prune` gives.
    """
    require_positive(pieces=pieces, lanes=lanes)
    precision = precision or quickest_precision()

    def step_on_the_host(losses: Array, batch: Batch, index: Array, model: Pruned) -> np.ndarray:
        results, batch, row = np.array(losses), completed(jax.device_get(batch)), int(index)
        if (pieces, precision) not in model._scorers:
            model._scorers[pieces, precision] = at_true_size(model, pieces, precision)
        if batch.valid[row]:
            counts, read = space.counts(batch.archs[row]), chunks[np.asarray(batch.fidelity)[row]]
            results[row] = np.mean([model._scorers[pieces, precision](counts, chunk) for chunk in range(read)])
        return results

    def step_in_lanes(losses: Array, batch: Batch, index: Array, model: Pruned) -> Array:
        (rows, archs), batch = group_of(batch.archs, index, lanes), completed(batch)
        gates = jax.vmap(functools.partial(gates_of, model.design))(archs)
        read = jnp.array(chunks)[jnp.asarray(batch.fidelity)[rows]] * batch.valid[rows]

        def add(chunk: Array, totals: Array) -> Array:
            more = jax.vmap(gated_loss, (None, 0, None, None))(model, gates, chunk_of(model, chunk, pieces), precision)
            return totals + jnp.where(chunk < read, more, 0)

        return losses.at[rows].set(lax.fori_loop(0, read.max(), add, jnp.zeros(lanes)) / jnp.maximum(read, 1))

    def finish(losses: Array, batch: Batch) -> tuple[Scores, Array]:
        return Scores(jnp.exp(losses), -losses, {"loss": losses}), losses

    def describe(arch: np.ndarray, fidelity: int, model: Pruned) -> Record:
        read = min(chunks[fidelity] * pieces, len(model.validation))
        return space.costs(arch)._asdict() | {"scored_examples": read * (model.validation.shape[1] - 1)}

    settings = {"name": "perplexity", "space": identify(space), "pieces": pieces, "chunks": tuple(chunks)}
    settings |= {"precision": precision}
    facts = Facts(settings, Pieces(lanes=lanes), space, minimize=True, estimates=True, on_host=lanes == 1)
    step = step_on_the_host if lanes == 1 else step_in_lanes
    return Evaluator(lambda key, size: jnp.zeros(size), step, finish, facts, describe=describe)
