"""What `nasjax benchmark` times. Each case yields rows of a table."""

import functools
import importlib
import importlib.util
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from nasjax import searchers, surrogates
from nasjax.benchmarking.setups import RECIPE, SETUPS, Stepper, compiler_options
from nasjax.benchmarking.timing import Row, compiled, interleaved, row
from nasjax.compiling import quick_options
from nasjax.core.space import fixed_archs
from nasjax.core.task import Task
from nasjax.evaluators.windows import Windows
from nasjax.spaces import NASNet
from nasjax.training.devices import place
from nasjax.training.trainer import Trainer

_KNOWN, _POOL, _TRIALS, _FEATURES = 1000, 10_000, 100, 64
#: A turn takes steps for about so many cells.
_CELLS_IN_A_TURN = {"nasnet-3-cells": 32, "nasnet-8-cells": 6, "nb201": 6}
_SEARCHERS = ("bonas", "bonas_plus", "local", "evolution", "random")


def _peer(name: str) -> ModuleType | None:
    """Import a peer, if PyTorch is installed and has the device that JAX has."""
    if importlib.util.find_spec("torch") is None:
        return None
    is_fair = importlib.import_module("nasjax.benchmarking.torch_setup").shares_the_device()
    return importlib.import_module(f"nasjax.benchmarking.{name}") if is_fair else None


def step(name: str, every_lanes: Sequence[int]) -> Iterator[Row]:
    """Time a supernet's step at each K."""
    setup, peer = SETUPS[name], _peer("torch_steps")
    for lanes in every_lanes:
        steps, stepper = max(_CELLS_IN_A_TURN[name] // lanes, 1), Stepper(setup, lanes)
        archs, facts = setup.archs(steps * lanes).reshape(steps, lanes, -1), stepper.compile()
        contenders = {"ours": functools.partial(stepper, archs)}
        if peer:
            peer.check(setup.space, True)
            contenders |= peer.peers(setup.task().sharing().network, setup.examples(), archs, compiles=False)
        macs = lanes * setup.macs(np.concatenate(archs))
        yield row(f"{name}, K = {lanes}", interleaved(contenders, steps), macs, **facts)


def gcn() -> Iterator[Row]:
    """Train BONAS's encoder on 1,000 NASNet cells, and embed and score 10,000."""
    space, types = NASNet(), len(NASNet().node_types)
    graphs = jax.jit(jax.vmap(lambda key: space.graph(space.sample(key))))(jax.random.split(jax.random.key(0), _POOL))
    encoder, accuracies = surrogates.GCN(types), np.random.default_rng(0).uniform(0.8, 0.95, _KNOWN).astype("f")

    def scores(graphs: Any, accuracies: jax.Array) -> jax.Array:
        known = jax.tree.map(lambda leaf: leaf[:_KNOWN], graphs)
        features = surrogates.embed(
            encoder, surrogates.fit_encoder(encoder, jax.random.key(0), known, accuracies), graphs
        )
        return _bounds(features, accuracies)

    program, facts = compiled(jax.jit(scores), graphs, accuracies)
    contenders = {"ours": functools.partial(program, graphs, accuracies)}
    if peer := _peer("torch_gcn"):
        contenders["torch"] = peer.contender(encoder, types, graphs, accuracies)
    nodes = graphs.mask.shape[1] + 1
    # It has four layers, and trains for 100 epochs of three passes each.
    macs = nodes * (types + 1 + 3 * _FEATURES) * (nodes + _FEATURES) * (300 * _KNOWN + _POOL)
    yield row("gcn", interleaved(contenders), macs, **facts)


def _bounds(features: jax.Array, accuracies: jax.Array) -> jax.Array:
    posterior = surrogates.fit_sigmoid_regression(features[: len(accuracies)], accuracies)
    moments = surrogates.analytic_moments(*surrogates.predict_regression(posterior, features))
    return surrogates.upper_confidence_bound(*moments)


def regression() -> Iterator[Row]:
    """Fit the Bayesian sigmoid regression to 1,000 embeddings, and score 10,000."""
    rng = np.random.default_rng(0)
    arguments = place((rng.standard_normal((_POOL, _FEATURES), "f"), rng.uniform(0.8, 0.95, _KNOWN).astype("f")))
    program, facts = compiled(jax.jit(_bounds), *arguments)
    macs = (_KNOWN + _POOL) * _FEATURES**2
    yield row("regression", interleaved({"ours": functools.partial(program, *arguments)}), macs, **facts)


def rounds() -> Iterator[Row]:
    """Time each searcher's proposals for one round on NASNet's cells, after 100 trials."""
    archs = fixed_archs(NASNet(), _TRIALS)
    for name in _SEARCHERS:
        searcher, batch = (
            getattr(searchers, name)(NASNet()),
            searchers.Batch(jnp.asarray(archs), jnp.ones(_TRIALS, bool)),
        )
        state = searcher.tell(searcher.init(jax.random.key(0)), batch, 0.5 + (archs == 1).mean(axis=1) / 2)
        program, facts = compiled(jax.jit(searcher.ask, compiler_options=quick_options()), state)
        yield row(f"a round of {name}", interleaved({"ours": functools.partial(program, state)}), **facts)


def alone(trainer: Trainer, arch: np.ndarray, data: Any, steps: int = 4) -> Iterator[Row]:
    """Time the training step of one architecture, with the drawing of its batch."""
    trainer, archs = trainer.for_arch(arch), place(np.asarray(arch, np.int32)[None])
    arguments = archs, Windows(trainer.features(data))[0], np.int32(steps)
    first = place(jax.jit(trainer.start_alone)(jax.random.key(0), archs)._replace(steps=np.int32(RECIPE.steps)))
    options = compiler_options(trainer.lowering) if trainer.kernels == "cpp" else {}
    program, facts = compiled(jax.jit(trainer.advance_alone, compiler_options=options), first, *arguments)
    macs = 3 * trainer.task.examples * float(trainer.task.network.costs(np.asarray(arch)).macs)
    yield row("task", interleaved({"ours": functools.partial(program, first, *arguments)}, steps), macs, **facts)


def of_a_task(task: Task, data: Any) -> Iterator[Row]:
    return alone(Trainer(task, RECIPE), fixed_archs(task.network.space, 1)[0], data)
