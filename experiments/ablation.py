"""From `bonas` to `bonas-plus`, one change at a time, on NAS-Bench-201."""

import functools
from collections.abc import Callable
from pathlib import Path

import jax

from experiments.records import parser, print_table
from experiments.search_quality import BATCH, METRICS, PUBLISHED, outcome, runner, visits
from nasjax import searchers
from nasjax.data import load_table
from nasjax.spaces import Space
from nasjax.surrogates import structural_features

ACCURATE = functools.partial(PUBLISHED, moments="quadrature")


def structural(space: Space, **options: float) -> searchers.Searcher:
    return ACCURATE(space, encoder=jax.jit(structural_features(space).of), **options)


STEPS: dict[str, Callable[[Space], searchers.Searcher]] = {
    "bonas": PUBLISHED,
    "accurate variance": ACCURATE,
    "structural features for the GCN's": structural,
    "2 standard deviations for 0.5": functools.partial(structural, exploration=2.0),
    "bonas-plus": functools.partial(searchers.bonas_plus, batch=BATCH),
}


def main() -> None:
    arguments = parser(__doc__, seeds=5)
    arguments.add_argument("tables", type=Path, help="a folder with nasbench201.csv.gz")
    given = arguments.parse_args()
    table, rows = load_table(given.tables / "nasbench201.csv.gz"), []
    for name, make in STEPS.items():
        run, columns = runner(table, make), {metric: table.column(metric) for metric in METRICS}
        runs = {
            metric: visits(given.out, f"{name} {metric}", run, scores, given.seeds)
            for metric, scores in columns.items()
        }
        rows.append([name, *(outcome(runs[metric], scores)[0] for metric, scores in columns.items())])
    print_table(["Regret after 100", "CIFAR-10", "CIFAR-100", "ImageNet16-120"], rows)


if __name__ == "__main__":
    main()
