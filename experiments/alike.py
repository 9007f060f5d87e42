"""Training given cells as the rows of a table are trained, so that their scores can stand beside it."""

from pathlib import Path
from typing import Any

import numpy as np

from experiments.records import SETTINGS, remembered
from nasjax.runs.jobs import Job, train_each
from nasjax.runs.session import Session
from nasjax.settings.presets import resolve
from nasjax.storage.configuration import read_toml
from nasjax.workflows.planning import prepare
from nasjax.workflows.run import Run
from nasjax.workflows.table_building import repeat_keys


def load(setting: str, data: str | Path, changes: dict[str, Any] | None = None) -> Run:
    return prepare(resolve(read_toml(SETTINGS / f"{setting}.toml"), {"data": str(data)}, changes or {}))


def trained(out: Path, parts: Run, arch: np.ndarray, repeats: int = 1) -> float:
    """The validation score of the cell trained alone, as a mean over a table's seeds."""

    def measure() -> float:
        jobs = [Job(arch[None], key, parts.trainer(parts.config.final).recipe.steps) for key in repeat_keys(0, repeats)]
        results, _ = train_each(Session(), "alike", "", parts.trainer(parts.config.final), jobs, parts.data)
        return float(np.mean([row["score"] for (row,) in results]))

    return remembered(out / "alike", f"{''.join(map(str, arch))} {repeats}", measure)
