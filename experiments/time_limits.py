"""How closely a whole command keeps its time limit: on two idle cores, and beside a busy process."""

import contextlib
import itertools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.records import fresh_seeds, parser, print_table, remembered, searched

#: The file, and further flags.
ROWS = {
    "photographs": ("flowers.zip", "--max-params", 100_000),
    "sound": ("keywords.zip", "--max-params", 8000),
    "cells": ("cifar10_5k.npz", "--space", "nb201"),
}


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _measured(given: Any, row: str, limit: int, load: str, seed: int) -> dict[str, Any]:
    file, *flags = ROWS[row]
    folder = given.out / "time-limits" / f"{row}-{limit}-{load}-{seed}"
    with _busy_process() if load == "busy" else contextlib.nullcontext():
        return searched(folder, "--data", given.tables / file, *flags, "--time-limit", limit, "--seed", seed)


def main() -> None:
    arguments = parser(__doc__, seeds=1)
    arguments.add_argument("tables", type=Path, help="the folder with the data")
    arguments.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments.add_argument("--limits", nargs="+", type=int, default=[60, 300], help="in seconds")
    arguments.add_argument("--loads", nargs="+", choices=("idle", "busy"), default=["idle", "busy"])
    given, rows = arguments.parse_args(), []
    for case in itertools.product(given.rows, given.limits, given.loads, fresh_seeds(given.seeds)):
        result = remembered(given.out / "time-limits", "-".join(map(str, case)), _measured, given, *case)
        rows.append([*case, f"{result['seconds']:.0f}", f"{100 * result['test_accuracy']:.1f}"])
    print_table(["Search", "Limit", "Machine", "Seed", "Seconds", "Test accuracy, %"], rows)


if __name__ == "__main__":
    main()
