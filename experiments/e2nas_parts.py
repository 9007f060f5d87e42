"""E2NAS's parts, one at a time, on NAS-Bench-201: which of them keeps it from finding a good cell?

First the code moves on a smooth model of the true table, with no supernet. Then a real search's supernet is asked
for its gates' gradients, and to rank cells.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.stats import kendalltau

from experiments import alike
from experiments.records import parser, print_table, remembered, with_spread
from nasjax import e2nas
from nasjax.data import load_table
from nasjax.e2nas.moving import Mover, Place
from nasjax.training.task import cross_entropy
from nasjax.workflows.run import Run

_STEPS, _MODEL_SEEDS, _RANKED, _GATED = 1000, 50, 100, 8
#: From the table's loss, a cell, and the decoder's probabilities, to what the code descends.
Pull = Callable[[Array, Array, Array], Array]


def expected_loss(losses: Array, arch: Array, probabilities: Array) -> Array:
    """The table's mean under independent edges, which is smooth and exact at every cell."""
    return functools.reduce(lambda rest, edge: jnp.tensordot(edge, rest, 1), probabilities, losses)


def worth_of_each_edge(losses: Array, arch: Array) -> Array:
    """What a perfect supernet's gates would tell: the loss with each edge, less that with `none` in its place."""
    return losses[*arch] - jnp.stack([losses[*arch.at[edge].set(0)] for edge in range(len(arch))])


def through_gates(losses: Array, arch: Array, probabilities: Array) -> Array:
    return worth_of_each_edge(losses, arch) @ probabilities[jnp.arange(len(arch)), arch]


def on_the_table(mover: Mover, weights: Any, losses: Array, pull: Pull, explores: bool) -> Array:
    """(seeds, steps, length) the cells that are visited."""

    def step(place: Place, number: Array) -> tuple[Place, Array]:
        arch, gamma = mover.vae.decode(weights, place.code).arch, explores * e2nas.gamma_schedule(number, _STEPS)
        return mover.move(weights, place, arch, functools.partial(pull, losses, arch), gamma)[0], arch

    def search(key: Array) -> Array:
        return lax.scan(step, mover.start(key), jnp.arange(_STEPS))[1]

    return jax.jit(functools.partial(lax.map, search))(jax.random.split(jax.random.key(0), _MODEL_SEEDS))


def with_a_supernet(parts: Run, vae: e2nas.GraphVAE, weights: Any, accuracy: np.ndarray) -> Callable[[int, int], Any]:
    trainer, data = parts.procedure.searching(parts), jax.device_put(dataclasses.replace(parts.data, test=None))
    network, cells = trainer.task.sharing().network, parts.space.enumerate()
    assert cells is not None

    @functools.cache
    def programs(steps: int) -> tuple[Any, ...]:
        search = e2nas.latent_search(trainer.task, dataclasses.replace(trainer.recipe, steps=steps), vae, weights)
        whole = jax.jit(
            lambda key, data: lax.scan(lambda state, _: search.step(state, data), search.init(key), length=steps)
        )
        return whole, jax.jit(search.score)

    @jax.jit
    def to_gates(supernet: Any, arch: Array, data: Any) -> Array:
        def loss(gates: Array) -> Array:
            images, own = data.normalise(data.validation.images[:256]), network.extract(supernet, arch)
            logits = network.apply(own, arch, images, gates=gates, lowering=trainer.lowering).logits  # type: ignore[attr-defined]
            return cross_entropy(logits, data.validation.labels[:256]).mean()

        return jax.grad(loss)(jnp.ones(network.gate_shape)).sum(axis=0)  # type: ignore[attr-defined]

    def run(steps: int, seed: int) -> dict[str, float]:
        (whole, score), rng = programs(steps), np.random.default_rng(seed)
        state, info = whole(jax.random.key(seed), data)
        visited = np.unique(np.asarray(info.arch), axis=0)
        visited = visited[rng.permutation(len(visited))[:_RANKED]]
        shared = np.array([score(state._replace(arch=arch), data).loss for arch in visited])
        gated = cells[rng.choice(len(cells), _GATED * 4)]
        found = np.array([to_gates(state.supernet.weights, arch, data) for arch in gated])
        wanted = np.array([worth_of_each_edge(-jnp.asarray(accuracy), jnp.asarray(arch)) for arch in gated])
        return {
            "last": accuracy[*np.asarray(state.arch)],
            "chosen": accuracy[*visited[np.nanargmin(shared)]],
            "ranking": kendalltau(-shared, accuracy[*visited.T], nan_policy="omit").statistic,
            "gates": kendalltau(found[gated > 0], wanted[gated > 0]).statistic,
        }

    return run


def main() -> None:
    arguments = parser(__doc__, seeds=5)
    arguments.add_argument("tables", type=Path, help="a folder with cifar10_5k.npz and nasbench201.csv.gz")
    arguments.add_argument("--steps", type=int, nargs="*", default=[1000, 4000], help="of the supernet")
    given = arguments.parse_args()
    parts, out = alike.load("cifar5k", given.tables / "cifar10_5k.npz", {"space": "nb201"}), given.out / "e2nas-parts"
    table, vae = load_table(given.tables / "nasbench201.csv.gz"), e2nas.GraphVAE(parts.space)
    accuracy, weights = table.column("cifar10_test").reshape(parts.space.sizes), e2nas.fit_vae(vae, jax.random.key(0))
    losses = -jnp.log(table.column("cifar10_val").reshape(accuracy.shape) / 100)

    def ends(pull: Pull, scale: float) -> list[Any]:
        """The last cell's test accuracy, and that of the visited one that is best on validation."""
        visited = np.asarray(on_the_table(Mover(vae, novelty_scale=scale), weights, losses, pull, scale > 0)).T
        best = np.asarray(losses)[*visited].argmin(axis=0)
        return [accuracy[*visited[:, -1]], accuracy[*visited][best, np.arange(_MODEL_SEEDS)]]

    rows = []
    for name, pull in (("the smooth table", expected_loss), ("perfect gates", through_gates)):
        for label, scale in (("as published", 1.0), ("a third", 1 / 3), ("none", 0.0)):
            found = remembered(out, f"{name} {label}", ends, pull, scale)
            rows.append([name, label, *(with_spread(each, 1) for each in found)])
    print_table(["Gradient from", "Novelty", "Last cell, %", "Best visited, %"], rows)

    rows, run = [], with_a_supernet(parts, vae, weights, accuracy)
    for steps in given.steps:
        runs = [remembered(out, f"supernet {steps} {seed}", run, steps, seed) for seed in range(given.seeds)]
        taus = [with_spread([each[name] for each in runs]) for name in ("gates", "ranking")]
        rows.append(
            [str(steps), *taus, *(with_spread([each[name] for each in runs], 1) for name in ("last", "chosen"))]
        )
    print_table(["Steps", "Gates' tau", "Supernet's tau", "Last cell, %", "The supernet's best visited, %"], rows)


if __name__ == "__main__":
    main()
