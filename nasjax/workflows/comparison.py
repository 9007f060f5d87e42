"""Searchers side by side on a table, over many seeds."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from nasjax.data.tables import load_table
from nasjax.errors import InputError, require_positive
from nasjax.runs.loop import rounds_of, run_rounds
from nasjax.runs.progress import Bar
from nasjax.runs.session import Session
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.spaces.space import map_now
from nasjax.storage import folder
from nasjax.storage.result import TRIAL_COLUMNS
from nasjax.storage.writing import Row, write_csv
from nasjax.workflows import table_search

_RESAMPLES = 2000


def mean_interval(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis, then the ends of its 95% bootstrap interval."""
    weights = np.random.default_rng(0).multinomial(len(values), np.full(len(values), 1 / len(values)), _RESAMPLES)
    return np.stack([values.mean(axis=0), *np.quantile(weights @ values / len(values), [0.025, 0.975], axis=0)])


def regrets(scores: Sequence[float], feasible: np.ndarray, length: int, minimize: bool = False) -> np.ndarray:
    """After each trial, the distance from the best so far to the best feasible. Before any success, the worst's."""
    sign = -1 if minimize else 1
    found = np.fmax.accumulate(
        np.pad(sign * np.array(scores, float), (0, length - len(scores)), constant_values=np.nan)
    )
    return np.nanmax(sign * feasible) - np.fmax(found, np.nanmin(sign * feasible))


def summarise(curves: Mapping[str, np.ndarray]) -> list[Row]:
    """A row for each searcher's (seeds, trials) regrets. The median is infinite if most seeds miss the best."""
    rows = []
    for name, regret in curves.items():
        needed = np.where(regret[:, -1] <= 0, (regret > 0).sum(axis=1) + 1, np.inf)
        row = dict(
            zip(("regret", "regret_low", "regret_high"), mean_interval(regret[:, -1]).round(6).tolist(), strict=True)
        )
        found = {"found_best": float(np.isfinite(needed).mean()), "median_trials_to_best": float(np.median(needed))}
        rows.append({"searcher": name, "seeds": len(regret), "trials": regret.shape[1], **row, **found})
    return rows


def compare(
    config: Config, names: Sequence[str], seeds: int, out: Path, progress: bool = False
) -> dict[str, np.ndarray]:
    """Write `trials.csv`, `regret.csv` and `summary.csv`. Each seed's trials are those of `search` with that seed."""
    require_positive(seeds=seeds)
    if config.table is None or not names:
        raise InputError("A comparison needs --table, --metric and --searchers. The table lstm-small is embedded.")
    table = load_table(config.table, config.space)
    assembled = {name: table_search.assemble(updated(config, {"searcher": name}), table) for name in names}
    _, first, scores = assembled[names[0]]
    rounds_of(first, scores, config.budget)
    feasible = scores[map_now(first.searcher.space.allows, table.space.rows)]
    length = min(config.budget, len(feasible))
    settings = dataclasses.asdict(config) | {"command": "compare", "data_fingerprint": folder.fingerprint(scores)}
    curves, trials = {}, []
    folder.require_room(out / "trials.csv", len(names) * seeds * length)
    settings |= {"searchers": names, "seeds": seeds}
    with folder.claim(out, settings, dataclasses.asdict(Config())) as directory:
        for name, (_, search, _) in assembled.items():
            found = []
            with Bar(name, seeds, progress) as bar:
                for seed in range(config.seed, config.seed + seeds):
                    result, _ = run_rounds(Session(), rounds_of(search, scores, length), jax.random.key(seed))
                    trials += [trial.as_row() | {"searcher": name, "seed": seed} for trial in result.trials]
                    found.append(regrets([trial.score for trial in result.trials], feasible, length, config.minimize))
                    bar.update(len(found))
            curves[name] = np.array(found)
            Session(directory).write_rows("trials.csv", trials, (*TRIAL_COLUMNS, "searcher", "seed"))
        points = [
            {"searcher": name, "trials": index + 1, "regret": mean, "low": low, "high": high}
            for name, regret in curves.items()
            for index, (mean, low, high) in enumerate(mean_interval(regret).round(6).T.tolist())
        ]
        write_csv(directory / "regret.csv", points)
        write_csv(directory / "summary.csv", summarise(curves))
    return curves
