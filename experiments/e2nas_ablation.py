"""E2NAS with and without novelty and complementation, in the NAS-Bench-201 space on 4,000 CIFAR-10 images."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import lax

from experiments import alike
from experiments.records import parser, print_table, remembered, with_spread
from nasjax import e2nas
from nasjax.data import load_table
from nasjax.workflows.run import Run

VARIANTS: dict[str, dict[str, Any]] = {
    "E2NAS": {},
    "no novelty": {"gamma": 0.0},
    "no complementation": {"epsilon": 0.0},
    "neither": {"gamma": 0.0, "epsilon": 0.0},
}
_INTERVALS = 20


def runner(parts: Run, vae: e2nas.GraphVAE, weights: Callable[[], Any], **options: Any) -> Callable[[int], Any]:
    """Forgetting is the mean rise, over one interval, in the validation loss of the cell that ended the last."""
    trainer, data = parts.procedure.searching(parts), jax.device_put(dataclasses.replace(parts.data, test=None))
    search = e2nas.latent_search(trainer.task, trainer.recipe, vae, weights(), **options)
    score = jax.jit(search.score)

    @jax.jit
    def interval(state: Any, data: Any) -> Any:
        return lax.scan(lambda state, _: search.step(state, data), state, length=search.steps // _INTERVALS)

    def run(seed: int) -> dict[str, Any]:
        state, visited, rises, earlier = jax.jit(search.init)(jax.random.key(seed)), list[Any](), [], None
        for _ in range(_INTERVALS):
            state, info = interval(state, data)
            visited += map(tuple, np.asarray(info.arch).tolist())
            if earlier is not None:
                rises.append(score(state._replace(arch=earlier[0]), data).loss - earlier[1])
            earlier = state.arch, score(state, data).loss
        return {"arch": state.arch, "visited": len(set(visited)), "forgetting": np.mean(rises)}

    return run


def main() -> None:
    arguments = parser(__doc__, seeds=5)
    arguments.add_argument("tables", type=Path, help="a folder with cifar10_5k.npz and nasbench201.csv.gz")
    arguments.add_argument("--steps", type=int, default=1000)
    given = arguments.parse_args()
    changes = {"space": "nb201", "search.steps": given.steps, "final.steps": 1000}
    parts, out = alike.load("cifar5k", given.tables / "cifar10_5k.npz", changes), given.out / "e2nas"
    table, vae = load_table(given.tables / "nasbench201.csv.gz"), e2nas.GraphVAE(parts.space)
    listed = dict(zip(table.archs, table.column("cifar10_test"), strict=True))
    weights = functools.cache(lambda: e2nas.fit_vae(vae, jax.random.key(0)))

    def accuracies(archs: Any) -> list[str]:
        alone = [100 * alike.trained(out, parts, np.array(arch, np.int32)) for arch in archs]
        return [with_spread(alone, 1), with_spread([listed[parts.space.format(arch)] for arch in archs], 1)]

    rows = []
    for name, options in VARIANTS.items():
        made = functools.cache(functools.partial(runner, parts, vae, weights, **options))
        runs = [
            remembered(out, f"{name} {given.steps} {seed}", lambda make, seed: make()(seed), made, seed)
            for seed in range(given.seeds)
        ]
        visited, forgetting, archs = ([run[key] for run in runs] for key in ("visited", "forgetting", "arch"))
        rows.append([name, with_spread(visited, 0), with_spread(forgetting, 3), *accuracies(archs)])
    drawn = [np.asarray(parts.space.sample(jax.random.key(seed))) for seed in range(given.seeds)]
    rows.append(["a random cell", "", "", *accuracies(drawn)])
    print_table(["", "Cells visited", "Forgetting", "Trained alone, %", "In the table, %"], rows)


if __name__ == "__main__":
    main()
