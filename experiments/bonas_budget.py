"""BONAS at its paper's budget, in rounds of 100: the evaluations that it needs on tables for a regret of 0.1."""

import argparse
import functools
from pathlib import Path

import numpy as np

from experiments.records import parser, print_table
from experiments.search_quality import SEARCHERS, runner, visits
from nasjax.data import load_table

BATCH, MOST, REGRET = 100, 3000, 0.1
TABLES = {
    "cifar10": ("nasbench201.csv.gz", "cifar10_val"),
    "cifar100": ("nasbench201.csv.gz", "cifar100_val"),
    "imagenet16": ("nasbench201.csv.gz", "imagenet16_val"),
    "nb101": ("nasbench101_15k.csv.gz", "cifar10_test"),
}


def needed(tables: Path, out: Path, title: str, names: list[str], seeds: int) -> dict[str, list[float]]:
    """For each searcher and seed. Those of random search are drawn here, since that is only an order."""
    table = load_table(tables / TABLES[title][0])
    scores = table.column(TABLES[title][1])
    good = scores >= scores.max() - REGRET - 1e-4
    found = {
        "random": [good[np.random.default_rng(seed).permutation(len(good))].argmax() + 1.0 for seed in range(1001)]
    }
    for name in names:
        run = runner(table, functools.partial(SEARCHERS[name], batch=BATCH), budget=MOST)
        runs = visits(out, f"{name} {title} in hundreds", run, scores, seeds, enough=np.flatnonzero(good).tolist())
        found[name] = [good[rows].argmax() + 1.0 if good[rows].any() else np.inf for rows in runs]
    return found


def with_quartiles(counts: list[float]) -> str:
    low, median, high = (
        f"{each:.0f}" if np.isfinite(each) else f"over {MOST}"
        for each in np.quantile(counts, [0.25, 0.5, 0.75], method="higher")
    )
    return f"{median} ({low} to {high})"


def main() -> None:
    arguments: argparse.ArgumentParser = parser(__doc__, seeds=20)
    arguments.add_argument("tables", type=Path, help="a folder with the tables")
    arguments.add_argument("--columns", nargs="+", choices=TABLES, default=list(TABLES))
    arguments.add_argument("--searchers", nargs="+", choices=SEARCHERS, default=["bonas", "evolution"])
    given = arguments.parse_args()
    found = [needed(given.tables, given.out, title, given.searchers, given.seeds) for title in given.columns]
    rows = [[name, *(with_quartiles(each[name]) for each in found)] for name in found[0]]
    print_table(["Evaluations: median (quartiles)", *given.columns], rows)


if __name__ == "__main__":
    main()
