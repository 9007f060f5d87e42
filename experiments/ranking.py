"""BONAS's figure 8: how well each evaluator's estimates rank cells, against training them alone."""

import numpy as np
from scipy.stats import kendalltau

from experiments.records import SETTINGS, TABLES
from nasjax.data.tables import Table, load_table
from nasjax.runs.assembly import Assembly
from nasjax.runs.folder import read_toml
from nasjax.runs.presets import resolve

_RESAMPLES = 500


def load_truth(data: str, **settings: object) -> tuple[Assembly, Table]:
    config = resolve(read_toml(SETTINGS / "fashion14.toml"), {"data": data}, settings)
    return Assembly.load(config), load_table(TABLES / "fashion14.csv")


def tau_with_interval(estimates: np.ndarray, truth: np.ndarray) -> str:
    """Kendall's tau, as a mean over the (seeds, cells) estimates, with a 95% interval from resampling the cells."""

    def tau(cells: np.ndarray) -> float:
        return float(np.mean([kendalltau(each[cells], truth[cells])[0] for each in estimates]))

    draws = np.random.default_rng(0).integers(len(truth), size=(_RESAMPLES, len(truth)))
    low, high = np.quantile(list(map(tau, draws)), [0.025, 0.975])
    return f"{tau(np.arange(len(truth))):.2f} ({low:.2f} to {high:.2f})"
