"""Plots of a search. Each function returns a matplotlib `Figure`, and needs no display."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nasjax.models.intervals import mean_interval
from nasjax.storage.result import Result, Trial

BLUE, ORANGE, GREY = "#2563a8", "#d9711a", "#9aa4b0"
_PERIODS = 5


def new_axes(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, 3.7), layout="constrained")
    axes = figure.subplots()
    axes.set_title(title, loc="left", fontweight="bold", parse_math=False)
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return figure, axes


def _good(result: Result, *columns: str) -> list[Trial]:
    return [trial for trial in result.trials if trial.status == "ok" and all(name in trial.columns for name in columns)]


def _empty(figure: Figure, reason: str) -> Figure:
    (axes,) = figure.axes
    axes.text(0.5, 0.5, reason, ha="center", color="grey", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])
    return figure


def plot_best(result: Result, label: str = "score") -> Figure:
    """Every trial's score, and the best so far.

    Args:
        result: From `run` or `load_result`.
        label: What the axis calls the score.

    Returns:
        The figure.
    """
    figure, axes = new_axes("Best so far", "trial", label)
    if not (trials := _good(result)):
        return _empty(figure, "No trial has succeeded yet")
    numbers, scores = np.array([(trial.trial + 1, trial.score) for trial in trials]).T
    axes.scatter(numbers, scores, s=14, color=GREY)
    better = np.minimum if result.minimize else np.maximum
    axes.step(numbers, better.accumulate(scores), where="post", color=BLUE, linewidth=2)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_density(result: Result, label: str = "score") -> Figure:
    """The distribution of the scores in each of a few periods of the search.

    Args:
        result: From `run` or `load_result`.
        label: What the axis calls the score.

    Returns:
        The figure.
    """
    figure, axes = new_axes("Scores as the search goes on", "trials", label)
    if not (trials := _good(result)):
        return _empty(figure, "No trial has succeeded yet")
    rounds = np.unique([trial.round for trial in trials])
    periods = np.array_split(rounds, max(1, min(_PERIODS, len(rounds), len(trials) // 4)))
    groups = [[trial for trial in trials if trial.round in period] for period in periods]
    for place, group in enumerate(groups):
        scores = [trial.score for trial in group]
        if np.ptp(scores) > 0:
            axes.violinplot(scores, [place], widths=0.8, showextrema=False)["bodies"][0].set(color=BLUE, alpha=0.3)  # type: ignore[index]
        axes.plot([place - 0.15, place + 0.15], [np.median(scores)] * 2, color=BLUE, linewidth=2)
    axes.set_xticks(range(len(groups)), [f"{group[0].trial + 1} to {group[-1].trial + 1}" for group in groups])
    return figure


def plot_forecasts(result: Result, label: str = "score") -> Figure:
    """What the surrogate predicted, with its 90% interval, against what it was then told.

    Args:
        result: From `run` or `load_result`.
        label: What the axis calls the score.

    Returns:
        The figure.
    """
    trials = _good(result, "forecast")
    label = "signal (minus the loss)" if trials and "signal" in trials[0].columns else label
    figure, axes = new_axes("Predicted against observed", f"observed {label}", "predicted, with 90% interval")
    if not trials:
        return _empty(figure, "No trial was chosen by a surrogate")
    observed = np.array([trial.columns.get("signal", trial.score) for trial in trials])
    low = np.array([trial.columns["forecast_low"] for trial in trials])
    middle = np.array([trial.columns["forecast"] for trial in trials])
    high = np.array([trial.columns["forecast_high"] for trial in trials])
    axes.vlines(observed, low, high, color=BLUE, alpha=0.25)
    axes.scatter(observed, middle, s=14, color=BLUE)
    axes.axline((observed[0], observed[0]), slope=1, color=GREY, linestyle="--")
    axes.set_title(f"{np.mean((low <= observed) & (observed <= high)):.0%} inside", loc="right", fontsize=9)
    return figure


def plot_costs(result: Result, label: str = "score", cost: str | None = None) -> Figure:
    """Score against a column, by default the searched cost or else the parameters, with the front.

    Args:
        result: From `run` or `load_result`.
        label: What the axis calls the score.
        cost: The name of the trials' column to plot against.

    Returns:
        The figure.
    """
    cost = cost or next((name for name in ("cost", "params") if _good(result, name)), "cost")
    figure, axes = new_axes("Score against cost", {"params": "parameters"}.get(cost, cost), label)
    if not (trials := _good(result, cost)):
        return _empty(figure, "The trials have no cost")
    sign = -1 if result.minimize else 1
    trials.sort(key=lambda trial: (trial.columns[cost], -sign * trial.score))
    costs, scores = np.array([(trial.columns[cost], trial.score) for trial in trials]).T
    front = sign * scores >= np.maximum.accumulate(sign * scores)
    axes.scatter(costs, scores, s=14, color=GREY)
    axes.step(costs[front], scores[front], where="post", color=ORANGE, marker="o", markersize=4)
    return figure


def plot_regret(curves: Mapping[str, np.ndarray], spent: np.ndarray | None = None) -> Figure:
    """Plot the mean of each searcher's regrets, with its 95% interval.

    Args:
        curves: Searcher's name to its (seeds, trials) distances from the best score.
        spent: The costs at which they are taken, if that is not after each trial.

    Returns:
        The figure.
    """
    figure, axes = new_axes("Regret", "trials" if spent is None else "cost", "distance from the best")
    for name, regret in curves.items():
        trials = np.arange(1, regret.shape[1] + 1) if spent is None else spent
        mean, low, high = mean_interval(regret)
        (line,) = axes.plot(trials, mean, label=name)
        axes.fill_between(trials, low, high, alpha=0.2, linewidth=0, color=line.get_color())
    axes.set_yscale("symlog", linthresh=max(max(np.median(regret[:, 0]) for regret in curves.values()) / 100, 1e-12))
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    return figure
