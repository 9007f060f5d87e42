"""Searchers on NAS-Bench-201 and a sample of NAS-Bench-101: 100 evaluations in batches of 5."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments.records import parser, print_table, remembered, with_interval
from nasjax import searchers
from nasjax.data import Table, load_table
from nasjax.spaces import Space
from nasjax.workflows.comparison import regrets, summarise

BUDGET, BATCH = 100, 5
METRICS = ("cifar10_val", "cifar100_val", "imagenet16_val")
PUBLISHED = functools.partial(searchers.bonas, batch=BATCH, full_marks=100.0)
SEARCHERS: dict[str, Callable[..., searchers.Searcher]] = {
    "bonas-plus": searchers.bonas_plus,
    "local": searchers.local,
    "evolution": searchers.evolution,
    "random": searchers.random,
    "bonas": PUBLISHED,
}
#: The rows that a search visits, from the scores that it is told, a seed, and the row at which it may stop.
Runner = Callable[[np.ndarray, int, int], list[int]]


def runner(table: Table, make: Callable[[Space], searchers.Searcher], space: Space | None = None) -> Runner:
    searcher, index = functools.cache(lambda: make(space or table.space)), jax.jit(jax.vmap(table.space.index))

    def run(seen: np.ndarray, seed: int, last: int) -> list[int]:
        state, rows = searcher().init(jax.random.key(seed)), list[int]()
        while len(rows) < BUDGET and last not in rows:
            batch, state = searcher().ask(state)
            rows += np.asarray(index(batch.archs)).tolist()
            state = searcher().tell(state, batch, seen[rows[-BATCH:]])
        return rows

    return run


def tpe(table: Table) -> Runner:
    """Optuna's defaults. It is asked one at a time, and a repeated cell costs it nothing."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    index = {tuple(row): number for number, row in enumerate(table.space.rows.tolist())}

    def run(seen: np.ndarray, seed: int, last: int) -> list[int]:
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
        rows: dict[int, None] = {}
        for _ in range(10 * BUDGET):
            trial = study.ask()
            row = index[
                tuple(trial.suggest_categorical(str(at), range(size)) for at, size in enumerate(table.space.sizes))
            ]
            study.tell(trial, seen[row])
            rows[row] = None
            if len(rows) == BUDGET or row == last:
                break
        return list(rows)

    return run


def visits(
    out: Path, name: str, run: Runner, scores: np.ndarray, seeds: int, noise: float = 0, stop: bool = True
) -> Any:
    """A run stops at the table's best cell, after which its regret stays zero."""

    def one(seed: int) -> list[int]:
        seen = scores + noise * np.random.default_rng(seed).normal(size=len(scores))
        return run(seen, seed, int(scores.argmax()) if stop else -1)

    return [remembered(out / "search", f"{name} {noise} {seed}", one, seed) for seed in range(seeds)]


def outcome(runs: list[list[int]], scores: np.ndarray, feasible: np.ndarray | None = None) -> tuple[str, str]:
    """The mean regret after the budget, and the median evaluations to the best cell."""
    curves = np.array(
        [regrets(scores[rows].tolist(), scores if feasible is None else feasible, BUDGET) for rows in runs]
    )
    median = summarise({"": curves})[0]["median_trials_to_best"]
    return with_interval(curves[:, -1]), f"{median:g}" if median <= BUDGET else f"over {BUDGET}"


def hypervolume(scores: np.ndarray, costs: np.ndarray, rows: Any) -> float:
    """The area that these rows dominate, from the table's median score and highest cost."""
    order = np.argsort(costs[rows])
    heights = np.maximum.accumulate(np.maximum(scores[rows][order] - np.median(scores), 0))
    return float(heights @ np.diff(costs[rows][order], append=costs.max()))


def main() -> None:
    arguments = parser(__doc__, seeds=50)
    arguments.add_argument("tables", type=Path, help="a folder with nasbench201.csv.gz and nasbench101_15k.csv.gz")
    arguments.add_argument("--bonas-seeds", type=int, default=5, help="its encoder makes it slow")
    given = arguments.parse_args()
    nb201, nb101 = (load_table(given.tables / name) for name in ("nasbench201.csv.gz", "nasbench101_15k.csv.gz"))
    runners = {name: runner(nb201, make) for name, make in SEARCHERS.items()} | {"Optuna TPE": tpe(nb201)}

    def measure(name: str, run: Runner, table: Table, metric: str, noise: float = 0) -> tuple[str, str]:
        scores, seeds = table.column(metric), given.bonas_seeds if name == "bonas" else given.seeds
        return outcome(visits(given.out, f"{name} {metric}", run, scores, seeds, noise), scores)

    rows = []
    for name, run in runners.items():
        regret, needed = zip(*(measure(name, run, nb201, metric) for metric in METRICS), strict=True)
        rows.append([name, *regret, " / ".join(needed)])
    print_table(["Regret after 100", "CIFAR-10", "CIFAR-100", "ImageNet16-120", "Median evaluations to the best"], rows)

    rows = []
    for name, make in SEARCHERS.items():
        run = runner(nb101, make)
        cases = [
            (run, nb101, "cifar10_test", 0.0),
            (run, nb101, "cifar10_test", 0.3),
            (runners[name], nb201, METRICS[0], 0.3),
        ]
        rows.append([name, *(measure(name, *case)[0] for case in cases)])
    print_table(["Regret after 100", "NAS-Bench-101", "The same with noise", "NAS-Bench-201 CIFAR-10 with noise"], rows)

    rows, scores, costs = [], nb201.column(METRICS[0]), nb201.column("params_m")
    small, whole = nb201.within({"params_m": 0.4}), hypervolume(scores, costs, slice(None))
    for name, options in (("bonas-plus", {"pareto": nb201.cost("params_m")}), ("random", {})):
        limited = visits(
            given.out,
            f"{name} limited",
            runner(nb201, SEARCHERS[name], small),
            np.where(costs <= 0.4, scores, 0),
            given.seeds,
        )
        front = visits(
            given.out,
            f"{name} front",
            runner(nb201, functools.partial(SEARCHERS[name], **options)),
            scores,
            given.seeds,
            stop=False,
        )
        largest = max(costs[visited].max() for visited in limited)
        shares = [hypervolume(scores, costs, visited) / whole for visited in front]
        rows.append([name, outcome(limited, scores, scores[costs <= 0.4])[0], largest, with_interval(shares, 3)])
    print_table(["", "Regret under 0.4 M parameters", "Largest trial, M", "Share of the best hypervolume"], rows)


if __name__ == "__main__":
    main()
