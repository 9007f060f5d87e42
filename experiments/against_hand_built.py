"""The default search beside the network that a user would build by hand, and beside two simpler uses of its time.

Run it on two idle cores. Each run takes five minutes, and is kept, so the script can be stopped and started again.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import kendalltau

from experiments.records import parser, print_table, printed, remembered, searched, with_spread
from nasjax.report import load_result


class Row(NamedTuple):
    """The peer is told the `augmentation` that suits the data. The search must find that out."""

    file: str
    most_params: int
    augmentation: str = "mirror"
    flags: tuple[str, ...] = ()


ROWS = {
    "cifar-50k": Row("cifar10_5k.npz", 50_000),
    "cifar-10k": Row("cifar10_5k.npz", 10_000),
    "eurosat": Row("eurosat.npz", 20_000, "turn"),
    "fashion": Row("fashion-mnist", 50_000),
    "activities": Row("activities.npz", 20_000, "shift", ("--signal",)),
    "spoken-digits": Row("spoken_digits.npz", 5_000, "shift", ("--signal",)),
    "solar-cells": Row("solar_cells.npz", 20_000, "turn"),
}
#: The flags of each, after the time limit of five minutes.
METHODS = {
    "peer": [],
    "search": [],
    "random": ["--searcher", "random"],
    "template": ["--budget", "1", "--confirm", "0"],
    "twenty-minutes": ["--time-limit", "20m"],
}
_SECONDS = 300


def _peer(source: Path, row: Row, seed: int) -> dict[str, Any]:
    return printed(
        sys.executable, "-m", "experiments.hand_built", source, row.most_params, _SECONDS, row.augmentation, seed
    )


def _search(source: Path, row: Row, seed: int, flags: list[str], folder: Path) -> dict[str, Any]:
    limits = "--max-params", row.most_params, "--time-limit", _SECONDS
    result = searched(folder, "--data", source, *limits, "--seed", seed, *row.flags, *flags)
    names = ("signal", "forecast_low", "forecast", "forecast_high")
    forecasts = [
        [trial.columns[name] for name in names] for trial in load_result(folder).ranked if "forecast" in trial.columns
    ]
    return result | {"forecasts": forecasts}


def _forecast_quality(runs: list[dict[str, Any]]) -> str:
    forecasts = [np.array(run["forecasts"]).T for run in runs if len(run.get("forecasts", ())) > 1]
    if not forecasts:
        return ""
    tau = np.mean([kendalltau(signal, middle).statistic for signal, _, middle, _ in forecasts])
    inside = np.concatenate([(low <= signal) & (signal <= high) for signal, low, _, high in forecasts])
    return f"{tau:.2f}, {inside.mean():.0%}"


def main() -> None:
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("tables", type=Path, help="the folder with the data")
    arguments.add_argument("--first-seed", type=int, default=2, help="the defaults were tuned with seeds 0 and 1")
    arguments.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments.add_argument("--methods", nargs="+", choices=METHODS, default=["peer", "search"])
    given = arguments.parse_args()
    out, table = given.out / "against-hand-built", []
    for name in given.rows:
        row = ROWS[name]
        source = given.tables / row.file if (given.tables / row.file).exists() else Path(row.file)
        for method in given.methods:
            runs = []
            for seed in range(given.first_seed, given.first_seed + given.seeds):
                title = f"{name}-{method}-{seed}"
                work = (
                    (_peer, source, row, seed)
                    if method == "peer"
                    else (_search, source, row, seed, METHODS[method], out / title)
                )
                runs.append(remembered(out, title, *work))
            accuracy = with_spread([100 * run.get("test_accuracy", run.get("test_r2")) for run in runs], 1)
            sizes = [
                f"{np.mean([run.get(key, np.nan) for run in runs]):{form}}"
                for key, form in (("params", ",.0f"), ("seconds", ".0f"), ("gigabytes", ".1f"))
            ]
            table.append([name, method, accuracy, *sizes, _forecast_quality(runs)])
    print_table(
        ["Data", "Method", "Test accuracy or R², %", "Parameters", "Seconds", "GB", "Forecasts: tau, inside"], table
    )


if __name__ == "__main__":
    main()
