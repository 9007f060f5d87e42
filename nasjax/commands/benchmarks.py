"""What `benchmark` does: time the chosen cases, and write their rows."""

import functools
import json as json_format
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from nasjax.benchmarking import cases as timed
from nasjax.benchmarking.setups import lowering
from nasjax.benchmarking.timing import Row, header, line_of, matrix_rate
from nasjax.commands.planning import prepare
from nasjax.core.space import fixed_archs
from nasjax.core.task import Task
from nasjax.errors import InputError, unknown
from nasjax.kernels.lowering import kernels_used
from nasjax.settings.flags import PathLike, as_path
from nasjax.settings.presets import resolve
from nasjax.storage.writing import write_atomically

_USUAL = ("step", "gcn", "regression", "searchers")
_NETWORKS = {"step": "nasnet-3-cells", "nasnet": "nasnet-8-cells", "nb201": "nb201"}
_MOST_LANES = 1024


def _lanes(given: str | Sequence[int]) -> list[int]:
    words = [str(word).strip() for word in (given.split(",") if isinstance(given, str) else given)]
    if not words or not all(word.isdecimal() and 0 < int(word) <= _MOST_LANES for word in words):
        raise InputError(f"--lanes takes numbers from 1 to {_MOST_LANES}, such as 1,4,16, and not {given!r}.")
    return list(map(int, words))


def _of_a_search(source: PathLike) -> Iterator[Row]:
    """Time a trial of the default search of a source, from scratch."""
    setup = prepare(resolve({"data": str(source), "pretrained": "none"}))
    (arch,) = fixed_archs(setup.strategy().space(setup.problem, setup.budget), 1)
    return timed.alone(setup.methods().trial, arch, setup.problem.data)


def benchmark(
    *cases: str,
    lanes: str | Sequence[int] = (1, 4, 16),
    task: Task | None = None,
    data: Any = None,
    json: PathLike | None = None,
    show: Callable[[str], object] = lambda line: None,
) -> list[Row]:
    """Time the core on this machine, beside eager PyTorch if that is installed.

    Args:
        cases: `step` for a small supernet's, `nasnet` and `nb201` for larger ones, `gcn`, `regression`, `searchers`
            and `task`. By default `task` if there is `data`, and else all of the others but the two larger.
        lanes: The values of K for a supernet's step.
        task: Your own, of which one architecture's training step is timed.
        data: The task's data. Without a task, a source as `--data` takes it, for the task of its default search.
        json: A file for the rows, which is written after each.
        show: Is given each line of a table as it is measured, such as `print`.

    Returns:
        A row for each measurement, with its `name`, the median `seconds` of seven turns, `compile_seconds`, the
        `gigabytes` that XLA counts, the `floor_seconds` of its arithmetic, and PyTorch's `peer_seconds` or None.
    """
    makers: dict[str, Callable[[], Iterator[Row]]] = {
        **{name: functools.partial(timed.step, network, _lanes(lanes)) for name, network in _NETWORKS.items()},
        "gcn": timed.gcn,
        "regression": timed.regression,
        "searchers": timed.rounds,
        "task": lambda: _of_a_search(data) if task is None else timed.of_a_task(task, data),
    }
    cases = cases or (_USUAL if data is None and task is None else ("task",))
    for name in (name for name in cases if name not in makers):
        raise unknown("case", name, makers)
    if "task" in cases and data is None:
        raise InputError("The case task needs its data. Give --data.")
    if json is not None and not (path := as_path(json)).absolute().parent.is_dir():
        raise InputError(f"{path.parent} is no folder, so {path.name} cannot be written there.")
    started, rows = [makers[name]() for name in cases], []
    machine = f"jax {jax.__version__} on {jax.device_count()} {jax.devices()[0].device_kind}"
    show(f"{machine}, {2e-9 * matrix_rate():.0f} GFLOP/s, kernels {kernels_used(lowering())}.\n\n{header()}")
    for row in (row for case in started for row in case):
        rows.append(row)
        show(line_of(row))
        if json is not None:
            write_atomically(path, json_format.dumps(rows, indent=2))
    return rows
