"""Shared weights on the transformer of docs/modules.md: how they rank, and how good the winner is.

The truth is the validation loss of each architecture trained alone, averaged over three seeds.
"""

import dataclasses
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.stats import kendalltau

import nasjax
from experiments.records import parser, print_table, remembered, with_spread
from nasjax import evaluators
from nasjax.searchers.baselines import sequence

_PAGE, _ROUND, _TRUTH_SEEDS = Path(__file__).parents[1] / "docs" / "modules.md", 8, (100, 101, 102)


def _example() -> dict[str, Any]:
    """The page's first example, up to its search."""
    scope: dict[str, Any] = {}
    exec(re.findall(r"```python\n(.*?)\nsearch = ", _PAGE.read_text(), re.DOTALL)[0], scope)
    return scope


def main() -> None:
    given, example = parser(__doc__, seeds=3).parse_args(), _example()
    task, recipe, space, data = (example[name] for name in ("task", "recipe", "small", "data"))
    archs, out = np.unique(jax.vmap(space.canonical)(space.enumerate()), axis=0), given.out / "module-sharing"
    archs = archs[: len(archs) // _ROUND * _ROUND]
    short = dataclasses.replace(recipe, steps=recipe.steps // 3)
    methods = {
        "alone": evaluators.alone(task, recipe),
        "shared": evaluators.shared(task, recipe),
        "alone, at the cost of sharing": evaluators.alone(task, short),
    }

    def measure(name: str, seed: int) -> dict[str, Any]:
        order = np.random.default_rng(seed).permutation(len(archs))
        search = nasjax.compose(sequence(space, archs[order], batch=_ROUND), methods[name])
        trials = nasjax.run(search, data, key=jax.random.key(seed), budget=len(archs)).trials
        return {
            column: np.array([trial.columns[column] for trial in trials])[np.argsort(order)]
            for column in ("loss", "signal")
        }

    def measured(name: str, seed: int) -> dict[str, Any]:
        return remembered(out, f"{name} {seed}", measure, name, seed)

    truth, rows = np.mean([measured("alone", seed)["loss"] for seed in _TRUTH_SEEDS], axis=0), []
    for name in methods:
        signals = [measured(name, seed)["signal"] for seed in range(given.seeds)]
        taus = [kendalltau(signal, -truth).statistic for signal in signals]
        rows.append([name, with_spread(taus), with_spread(truth[np.nanargmax(signals, axis=1)], 3)])
    rows.append([f"a random one of the {len(archs)}", "", with_spread(truth, 3)])
    print_table(["Estimate", "Kendall's tau", "The winner's loss, trained alone"], rows)


if __name__ == "__main__":
    main()
