"""BONAS's figure 8: how well each evaluator's estimates rank cells, against training them alone."""

import dataclasses
import time
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import kendalltau

import nasjax
from experiments import alike
from experiments.records import TABLES, parser, print_table, remembered
from experiments.sharing_bench import Bench, signals
from nasjax.data.tables import load_table
from nasjax.runs.jobs import Job, train_each
from nasjax.runs.session import Session
from nasjax.searchers.baselines import sequence
from nasjax.settings.overrides import updated
from nasjax.workflows.run import Run

_RESAMPLES, _STEPS_A_CELL, _SAMPLED = 500, 440, 20
#: The defaults were chosen with seed 0.
_FIRST_SEED = 100
EVALUATORS: dict[str, dict[str, Any]] = {
    "the default: rounds of 16, fine-tuned": {},
    "each cell alone": {"evaluator": "alone", "search.steps": _STEPS_A_CELL},
    "BONAS: rounds of 16": {"sharing.fine_tuning": 0, "sharing.references": 0, "search.steps": 16 * _STEPS_A_CELL},
}


def load_truth() -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The cells and the columns, in the order in which they were drawn."""
    table = load_table(TABLES / "fashion14.csv")
    order = np.argsort(table.lines)
    return table.space.rows[order], {name: table.column(name)[order] for name in table.cells}


def tau_with_interval(estimates: Any, truth: np.ndarray) -> str:
    """Kendall's tau, as a mean over the (seeds, cells) estimates, with a 95% interval from resampling the cells."""

    def tau(cells: np.ndarray) -> float:
        return float(np.mean([kendalltau(each[cells], truth[cells])[0] for each in np.asarray(estimates)]))

    draws = np.random.default_rng(0).integers(len(truth), size=(_RESAMPLES, len(truth)))
    low, high = np.quantile(list(map(tau, draws)), [0.025, 0.975])
    return f"{tau(np.arange(len(truth))):.2f} ({low:.2f} to {high:.2f})"


def estimate(parts: Run, cells: np.ndarray, seed: int) -> dict[str, Any]:
    """`seconds` is for one cell, in the rounds that compile nothing."""
    search = nasjax.compose(sequence(parts.space, cells, batch=parts.config.batch), parts.procedure.evaluator(parts))
    trials = nasjax.run(search, parts.data, key=jax.random.key(seed), budget=len(cells)).trials
    columns = {name: [trial.columns.get(name, 0) for trial in trials] for name in ("signal", "offset", "seconds")}
    columns["seconds"] = columns["seconds"][parts.config.batch :]
    return columns | {"accuracy": [trial.score for trial in trials]}


def one_shot(parts: Run, cells: np.ndarray, seed: int) -> dict[str, Any]:
    bench = Bench(parts)
    bench.one_shot(jax.random.key(seed), cells[:1], 1, 0)
    began, measured = time.monotonic(), bench.one_shot(jax.random.key(seed), cells, _STEPS_A_CELL, 0)
    seconds = (time.monotonic() - began) / len(cells)
    return {"signal": signals(measured)["loss"], "accuracy": signals(measured)["accuracy"], "seconds": [seconds]}


def full_training(parts: Run, cells: np.ndarray) -> float:
    """The mean seconds that the truth's training of a cell takes here, without validation."""
    jobs = [
        Job(cell[None], jax.random.key(0), parts.trainer(parts.config.final).recipe.steps // _SAMPLED) for cell in cells
    ]
    results, _ = train_each(Session(), "timing", "", parts.trainer(parts.config.final), jobs, parts.data)
    return _SAMPLED * float(np.mean([row["seconds"] for (row,) in results]))


def main() -> None:
    arguments = parser(__doc__, seeds=2)
    arguments.add_argument("--data", default="fashion-mnist")
    arguments.add_argument("--peer-seeds", type=int, default=1, help="for the evaluators other than the default")
    given = arguments.parse_args()
    parts, (cells, columns) = alike.load("fashion14", given.data), load_truth()
    truth, rows, drawn = columns["val_accuracy"], [], {}
    methods = {
        name: (estimate, dataclasses.replace(parts, config=updated(parts.config, changes)))
        for name, changes in EVALUATORS.items()
    }
    for name, (method, own) in (methods | {"one-shot: the whole space": (one_shot, parts)}).items():
        seeds = range(_FIRST_SEED, _FIRST_SEED + (given.seeds if name.startswith("the default") else given.peer_seeds))
        runs = [remembered(given.out / "ranking", f"{name} {seed}", method, own, cells, seed) for seed in seeds]
        signal, accuracy, seconds = ([run[key] for run in runs] for key in ("signal", "accuracy", "seconds"))
        each = ", ".join(f"{kendalltau(one, truth)[0]:.2f}" for one in signal)
        taus = tau_with_interval(signal, truth), each, tau_with_interval(accuracy, truth)
        rows.append([name, *taus, f"{np.mean(seconds):.1f}"])
        drawn[name] = np.array(signal[0])
    rows.append(["parameter count", tau_with_interval([columns["params"]], truth), "", "", "0"])
    ceiling = tau_with_interval([columns["val_accuracy_0"]], columns["val_accuracy_1"])
    seconds = remembered(given.out / "ranking", "timing", full_training, parts, cells)
    rows.append(["a full training, against another seed's", "", "", ceiling, f"{seconds:.1f}"])
    print_table(["Estimate", "Kendall's tau", "Each seed", "By accuracy alone", "Seconds a cell"], rows)
    plot(drawn | {"parameter count": columns["params"]}, 100 * truth).savefig(given.out / "ranking.png", dpi=80)


def plot(estimates: dict[str, np.ndarray], truth: np.ndarray) -> Figure:
    figure = Figure((3 * len(estimates), 3), layout="constrained")
    for axes, (name, values) in zip(figure.subplots(1, len(estimates), sharey=True), estimates.items(), strict=True):
        axes.scatter(values, truth, s=12)
        axes.set_xlabel(name)
    figure.axes[0].set_ylabel("accuracy trained alone, %")
    return figure


if __name__ == "__main__":
    main()
