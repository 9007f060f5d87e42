"""Searchers side by side on a table, over many seeds."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nasjax import evaluators
from nasjax.commands import table_search
from nasjax.commands.folders import asked_of, folder_for
from nasjax.commands.summary import comparison_lines
from nasjax.core.search import ROUNDING, Search, compose, most_trials
from nasjax.core.space import Space, map_now
from nasjax.data.tables import Table, load_table
from nasjax.errors import InputError, require_positive
from nasjax.importing import Late
from nasjax.models.intervals import RESAMPLES, mean_interval
from nasjax.runs.loop import check_budget, run_search
from nasjax.runs.progress import Bar
from nasjax.runs.session import Session
from nasjax.searchers import Searcher
from nasjax.settings.config import Config
from nasjax.settings.flags import Assignments, PathLike, takes_flags
from nasjax.settings.overrides import updated
from nasjax.settings.presets import resolve
from nasjax.storage import folder
from nasjax.storage.result import PRICE, TRIAL_COLUMNS, Result
from nasjax.storage.writing import Row, write_csv

_COST_POINTS = 1000
_USUAL_SEARCHERS, _USUAL_SEEDS = ["bonas-plus", "local", "evolution", "random"], 20


def regrets(scores: Sequence[float], feasible: np.ndarray, length: int, minimize: bool = False) -> np.ndarray:
    """Give each trial's distance from the best so far to the best feasible. Before any success it is the worst's."""
    sign = -1 if minimize else 1
    found = np.fmax.accumulate(
        np.pad(sign * np.array(scores, float), (0, length - len(scores)), constant_values=np.nan)
    )
    return np.nanmax(sign * feasible) - np.fmax(found, np.nanmin(sign * feasible))


def _digits(values: np.ndarray) -> list[Any]:
    return np.vectorize(lambda value: float(f"{value:.7g}"))(values).tolist()


def summarise(curves: Mapping[str, np.ndarray], spent: np.ndarray | None = None) -> list[Row]:
    """Sum up each searcher's (seeds, trials) regrets. The median is infinite if most seeds miss the best."""
    rows = []
    for name, regret in curves.items():
        amounts = np.arange(1, regret.shape[1] + 1) if spent is None else spent
        needed = np.append(amounts, np.inf)[(regret > 0).sum(axis=1)]
        row = dict(zip(("regret", "regret_low", "regret_high"), _digits(mean_interval(regret[:, -1])), strict=True))
        medians = np.median(np.random.default_rng(0).choice(needed, (RESAMPLES, len(needed))), axis=1)
        low, high = np.quantile(medians, [0.025, 0.975], method="nearest").tolist()
        found = {"found_best": float(np.isfinite(needed).mean()), "median_trials_to_best": float(np.median(needed))}
        found |= {"median_low": low, "median_high": high}
        rows.append({"searcher": name, "seeds": len(regret), "trials": int(amounts[-1]), **row, **found})
    return rows


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Searchers side by side. Each dict is by the searcher's name.

    Attributes:
        results: A `Result` for each seed.
        regrets: (seeds, trials) the distance from the best score so far to the table's best, for `plot_regret`.
        reported: (seeds,) the reported column in the row that each search ended with. Empty without one.
        report: That column's name.
        directory: Where the command wrote its files.
        spent: With a cost, the amounts at which the regrets are taken, in place of each trial.
    """

    results: dict[str, list[Result]]
    regrets: dict[str, np.ndarray]
    reported: dict[str, np.ndarray]
    report: str | None = None
    directory: Path | None = None
    spent: np.ndarray | None = None

    def __repr__(self) -> str:
        return "\n".join(comparison_lines(self.summary(), self.report, "trials" if self.spent is None else "cost"))

    def summary(self) -> list[Row]:
        """Average over the seeds, each with its 95% bootstrap interval.

        Returns:
            For each searcher its final `regret`, its `median_trials_to_best`, and any `reported` value. With a
            cost, `trials` and the medians are in its unit.
        """
        rows = summarise(self.regrets, self.spent)
        for row in rows if self.reported else ():
            points = _digits(mean_interval(self.reported[row["searcher"]]))
            row |= dict(zip(("reported", "reported_low", "reported_high"), points, strict=True))
        return rows


def _regrets_by_cost(result: Result, feasible: np.ndarray, cost: float, spent: np.ndarray) -> np.ndarray:
    """Give the regret once each of these amounts is spent. Only a trial of the metric itself finds anything."""
    prices = np.array([trial.columns[PRICE] for trial in result.trials])
    scores = np.where(prices == cost, [trial.score for trial in result.trials], np.nan)
    by_trial = regrets([np.nan, *scores], feasible, len(scores) + 1, result.minimize)
    return by_trial[np.searchsorted(np.cumsum(prices), spent * ROUNDING, "right")]


def _compared(
    searches: Mapping[str, tuple[Search, np.ndarray]],
    table: Table,
    report: str | None,
    budget: int,
    cost: float | None,
    seeds: range,
    progress: bool,
) -> Iterator[Comparison]:
    """Yield the comparison so far after each searcher. Each search comes with its data."""
    reports = None if report is None else dict(zip(table.archs, table.column(report), strict=True))
    spent = None if cost is None else np.linspace(0, budget, min(budget, _COST_POINTS) + 1)[1:]
    so_far = Comparison({}, {}, {}, report, spent=spent)
    for name, (search, data) in searches.items():
        feasible, results = _feasible(search, table, data), list[Result]()
        length = check_budget(search, budget if cost else min(budget, len(feasible)))
        with Bar(name, len(seeds), progress) as bar:
            for seed in seeds:
                results.append(run_search(Session(), search, data, length, jax.random.key(seed)).result)
                bar.update(len(results))
        so_far.results[name] = results
        if cost is None or spent is None:
            curves = [
                regrets([trial.score for trial in each.trials], feasible, length, each.minimize) for each in results
            ]
        else:
            curves = [_regrets_by_cost(each, feasible, cost, spent) for each in results]
        so_far.regrets[name] = np.array(curves)
        if reports is not None:
            so_far.reported[name] = np.array(
                [np.nan if each.best is None else reports[each.best.arch] for each in results]
            )
        yield so_far


def _feasible(search: Search, table: Table, data: np.ndarray) -> np.ndarray:
    """Give the metric in the rows that the search may try."""
    return np.atleast_2d(data)[-1][map_now(search.searcher.space.allows, table.space.rows)]


def compare_searchers(
    searchers: Mapping[str, Searcher | Callable[[Space], Searcher]],
    table: Table | str | os.PathLike[str],
    metric: str,
    *,
    minimize: bool = False,
    report: str | None = None,
    budget: int = 100,
    seeds: int = 20,
    fidelities: Mapping[str, float] | None = None,
    cost: float | None = None,
    progress: bool = False,
) -> Comparison:
    """Run searchers side by side on a table.

    Args:
        searchers: By their names: searchers on the table's space, or functions that make one from a space.
        table: Or its file.
        metric: The column that they search.
        minimize: Whether a lower value of it is better.
        report: Another column, such as the test score, to give for the row that each search ends with.
        budget: The trials of one search, or with `cost` what they may cost.
        seeds: How many searches each makes, with the keys from 0 on.
        fidelities: Cheaper columns, with what a trial of each costs. A function that makes a searcher gets all the
            prices, if it has the argument `fidelities`. Regret counts only the trials of `metric`.
        cost: What a trial of `metric` costs.
        progress: Show a bar on standard error.

    Returns:
        Their trials and regrets, and a `summary`.
    """
    require_positive(seeds=seeds, budget=budget, searchers=len(searchers))
    table = table if isinstance(table, Table) else load_table(table)
    evaluator, searches = evaluators.table(table, minimize=minimize), {}
    prices = table_search.priced_columns(metric, cost, fidelities or {})
    for name, given in searchers.items():
        made = given if isinstance(given, Searcher) else given(table.space, **table_search.options_for(given, prices))
        searcher, data = table_search.priced(made, table, metric, prices)
        searches[name] = compose(searcher, evaluator), data
    return list(_compared(searches, table, report, budget, cost, range(seeds), progress))[-1]


@takes_flags("compare")
def compare(
    *,
    searchers: str | Sequence[str] | None = None,
    seeds: int | None = None,
    report: str | None = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    set: Assignments | None = None,
    progress: bool = True,
    **flags: Any,
) -> Comparison:
    """Run searchers side by side on a table, and write `trials.csv`, `regret.csv`, `summary.csv` and `regret.png`.

    Each seed's trials are those of `search` with that seed. `nasjax.compare` takes searchers of your own.

    Args:
        searchers: Their names. By default `bonas-plus`, `local`, `evolution` and `random`.
        seeds: Runs of each. By default 20.
        report: Another column, such as the test score, to give for the row that each search ends with.
        out: The folder for the files.
        config: As in `search`.
        set: As in `search`.
        progress: As in `search`.

    Returns:
        Their trials and regrets, and a `summary`.
    """
    filed, *flagged = asked_of("compare", config, set, flags)
    listed, count = filed.pop("searchers", _USUAL_SEARCHERS), filed.pop("seeds", _USUAL_SEEDS)
    if not isinstance(listed, list) or not isinstance(count, int):
        raise InputError(f"In {config}, searchers must be a list of names, and seeds a whole number.")
    listed = listed if searchers is None else searchers.split(",") if isinstance(searchers, str) else searchers
    names = list(dict.fromkeys(filter(None, (str(name).strip().lower() for name in listed))))
    settings, out = resolve(filed, *flagged, {"command": "compare"}).config, folder_for(out, "compare")
    compared = _in_folder(settings, names, count if seeds is None else seeds, report, out, progress)
    Late("nasjax.report.plots").plot_regret(compared.regrets, compared.spent).savefig(out / "regret.png", dpi=150)
    return dataclasses.replace(compared, directory=out)


def _in_folder(
    config: Config, names: Sequence[str], seeds: int, report: str | None, out: Path, progress: bool
) -> Comparison:
    require_positive(seeds=seeds, budget=(budget := config.budget or 0))
    if config.table is None or not names:
        raise InputError("A comparison needs --table, --metric and --searchers. The table lstm-small is embedded.")
    table = load_table(config.table, config.space, choices=config.choices)
    assembled = {name: table_search.assemble(updated(config, {"searcher": name}), table) for name in names}
    searches = {name: (search, data) for name, (_, search, data) in assembled.items()}
    first, scores = searches[names[0]]
    most = sum(most_trials(search.searcher, check_budget(search, budget)) for search, _ in searches.values())
    config = dataclasses.replace(config, searcher="bonas-plus") if config.searcher == "auto" else config
    settings = dataclasses.asdict(config) | {"command": "compare", "data_fingerprint": folder.fingerprint(scores)}
    folder.require_room(
        out / "trials.csv",
        seeds * (most if config.cost else min(most, len(names) * len(_feasible(first, table, scores)))),
    )
    settings |= {"searchers": names, "seeds": seeds, "plan": {"budget": budget}}
    numbers = range(config.seed, config.seed + seeds)
    with folder.claim(out, settings, dataclasses.asdict(Config())) as directory:
        for found in _compared(searches, table, report, budget, config.cost, numbers, progress):
            trials = [
                trial.as_row() | {"searcher": name, "seed": seed}
                for name, results in found.results.items()
                for seed, result in zip(numbers, results, strict=True)
                for trial in result.trials
            ]
            Session(directory).write_rows("trials.csv", trials, (*TRIAL_COLUMNS, "searcher", "seed"))
        points = [
            {
                "searcher": name,
                **({"trials": index + 1} if found.spent is None else {"cost": found.spent[index].item()}),
                "regret": mean,
                "low": low,
                "high": high,
            }
            for name, regret in found.regrets.items()
            for index, (mean, low, high) in enumerate(_digits(mean_interval(regret).T))
        ]
        write_csv(directory / "regret.csv", points)
        write_csv(directory / "summary.csv", found.summary())
    return found
