"""The winner of a short search, beside random search, random cells and DARTS V2, all trained alike."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments import alike
from experiments.records import TABLES, parser, print_table, remembered, with_spread
from nasjax.data import load_table
from nasjax.settings.overrides import updated
from nasjax.settings.plan import Request
from nasjax.workflows import searching
from nasjax.workflows.run import Run
from nasjax.workflows.table_building import sample_distinct

DARTS_V2 = (
    "sep_conv_3x3~0 sep_conv_3x3~1 sep_conv_3x3~0 sep_conv_3x3~1 sep_conv_3x3~1 skip_connect~0 skip_connect~0"
    " dil_conv_3x3~2 | max_pool_3x3~0 max_pool_3x3~1 skip_connect~2 max_pool_3x3~1 max_pool_3x3~0 skip_connect~2"
    " skip_connect~2 max_pool_3x3~1"
)
METHODS: dict[str, dict[str, Any]] = {
    "the default search of cells": {},
    "random search, each cell alone": {"searcher": "random", "evaluator": "alone", "search.steps": 400},
}
_RANDOM_CELLS = 15
#: The seeds that each cell is trained with.
_REPEATS = {"fashion14": 2, "cifar5k": 1}


def search(parts: Run, out: Path, settings: dict[str, Any]) -> dict[str, Any]:
    began, options = time.monotonic(), {"proposal": dict.fromkeys(vars(parts.config.proposal)), "train": False}
    config = updated(parts.config, options | settings)
    summary = searching.search(
        Request(updated(config, {"budget": None}) if config.time_limit else config, parts.plan), out
    )
    return {"arch": summary["best"]["arch"], "trials": summary["trials"], "seconds": time.monotonic() - began}


def main() -> None:
    arguments = parser(__doc__, seeds=5)
    arguments.add_argument("setting", choices=["fashion14", "cifar5k"])
    arguments.add_argument("--data", required=True)
    arguments.add_argument("--seconds", type=float, default=300)
    arguments.add_argument("--max-params", type=float)
    given = arguments.parse_args()
    parts, out = alike.load(given.setting, given.data, {"max_params": given.max_params}), given.out / given.setting

    def measure(archs: Any, parts: Run = parts) -> tuple[np.ndarray, list[int]]:
        accuracies = [100 * alike.trained(out, parts, arch, _REPEATS[given.setting]) for arch in archs]
        return np.array(accuracies), [parts.network.costs(arch).params for arch in archs]

    if given.setting == "fashion14" and given.max_params is None:
        table = load_table(TABLES / "fashion14.csv")
        accuracies, sizes = 100 * table.column("val_accuracy"), table.column("params").tolist()
    else:
        accuracies, sizes = measure(sample_distinct(parts.feasible, 0, _RANDOM_CELLS))
    median = np.median(accuracies)
    rows = [[f"the median of {len(sizes)} random cells", f"{median:.2f}", "", f"{np.median(sizes):,.0f}", "", ""]]
    # A network of one cell uses only a pair's reduction cell.
    for name, text in {"DARTS V2": DARTS_V2, "DARTS V2's normal cell": DARTS_V2.partition(" | ")[0]}.items():
        darts = alike.load(given.setting, given.data, {"arch": text})
        (accuracy,), (size,) = measure([darts.space.parse(text)], darts)
        rows.append([name, f"{accuracy:.2f}", "", f"{size:,}", "", ""])
    for name, settings in METHODS.items():
        runs = []
        for seed in range(given.seeds):
            title, limit = f"{settings.get('searcher', 'default')}-{seed}", {"seed": seed, "time_limit": given.seconds}
            runs.append(remembered(out, title, search, parts, out / title, settings | limit))
        accuracies, sizes = measure([parts.space.parse(run["arch"]) for run in runs])
        wins, work = f"{(accuracies > median).sum()} of {len(runs)}", [[run["trials"], run["seconds"]] for run in runs]
        rows.append([name, with_spread(accuracies), wins, f"{np.mean(sizes):,.0f}", *np.mean(work, 0).astype(int)])
    print_table(["", "Validation accuracy, %", "Above the median", "Parameters", "Cells tried", "Seconds"], rows)


if __name__ == "__main__":
    main()
