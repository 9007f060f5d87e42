"""All that a first run on a GPU should show, as JSON.

The first two parts need only the core packages, SciPy and PyTorch. It also runs on a CPU, where `--small` is quick.
"""

import argparse
import csv
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nasjax.calling import ask_for_repeatable_sums, share_the_gpu
from nasjax.doctor import findings

Row = dict[str, Any]
_PAPER_LANES, _PAPER_STEPS = 4, 5


def _doctor(given: argparse.Namespace) -> Iterator[Row]:
    """Each check of the machine, and on a GPU each lowering of the benchmark's networks against the plain form."""
    from nasjax.benchmarking.setups import SETUPS
    from nasjax.networks import Lowering
    from nasjax.training.vetting import stand_in, vet

    yield from (finding._asdict() for finding in findings())
    for name in ("nasnet-3-cells", "nb201") if jax.default_backend() == "gpu" else ():
        for precision in given.precisions:
            results = vet(stand_in(SETUPS[name].task().sharing()), Lowering(precision=precision), lanes=4)
            yield from ({"network": name, "precision": precision, **result._asdict()} for result in results)


def _steps(given: argparse.Namespace) -> Iterator[Row]:
    """The supernet step with each lowering, beside eager PyTorch. The largest K comes first."""
    from benchmarks import images

    os.environ["NASJAX_BENCHMARK_EAGER"] = "1"
    for lanes in given.lanes:
        for name in ("nasnet-3-cells",) if given.small else ("nasnet-8-cells", "nb201"):
            for precision in given.precisions:
                os.environ["NASJAX_BENCHMARK_PRECISION"] = precision
                yield from (row | {"lanes": lanes, "precision": precision} for row in images.step(name, lanes))
    del os.environ["NASJAX_BENCHMARK_PRECISION"]


def _trials(folder: Path) -> list[tuple[str, str]]:
    with (folder / "trials.csv").open(encoding="utf-8") as file:
        return [(row["arch"], row["score"]) for row in csv.DictReader(file)]


def _searches(given: argparse.Namespace) -> Iterator[Row]:
    """The default search of each source. Another, with the first one's plan, is killed halfway and resumed."""
    command = [sys.executable, "-m", "nasjax"]
    for source in given.data:
        with tempfile.TemporaryDirectory() as directory:
            whole, broken, began = Path(directory, "whole"), Path(directory, "broken"), time.monotonic()
            subprocess.run([*command, "search", "--data", source, "--out", whole], check=True)
            seconds, result = time.monotonic() - began, json.loads((whole / "result.json").read_text())
            with subprocess.Popen([*command, "search", "--config", whole / "config.toml", "--out", broken]) as process:
                while process.poll() is None and not ((broken / "trials.csv").exists() and _trials(broken)):
                    time.sleep(0.05)
                was_killed = process.poll() is None
                process.kill()
            subprocess.run([*command, "resume", broken], check=True)
            yield {
                "data": source,
                "seconds": seconds,
                "test_accuracy": result.get("test_accuracy"),
                "plan": json.loads((whole / "plan.json").read_text()),
                "was_killed": was_killed,
                "same_trials": _trials(whole) == _trials(broken),
            }


def _paper(given: argparse.Namespace) -> Iterator[Row]:
    """Steps at the size of the preset `paper`, for their time and memory."""
    from nasjax.benchmarking.setups import SETUPS, Stepper

    setup = SETUPS["nasnet-3-cells" if given.small else "paper"]
    stepper, archs = Stepper(setup, _PAPER_LANES), setup.archs(_PAPER_STEPS * _PAPER_LANES)
    marks, steps = [time.perf_counter()], functools.partial(stepper, archs.reshape(_PAPER_STEPS, _PAPER_LANES, -1))
    for work in (stepper.compile, steps, steps):
        jax.block_until_ready(work())
        marks.append(time.perf_counter())
    compiling, _, seconds = np.diff(marks)
    memory = stepper.steps.memory_analysis().temp_size_in_bytes
    yield {
        "lanes": _PAPER_LANES,
        "compile_seconds": compiling,
        "seconds": seconds / _PAPER_STEPS,
        "gigabytes": memory / 1e9,
    }


PARTS: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {
    "doctor": _doctor,
    "steps": _steps,
    "searches": _searches,
    "paper": _paper,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.first_run", description=__doc__)
    parser.add_argument("json", type=Path, metavar="FILE", help="written after every row, so a stopped run keeps them")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--lanes", nargs="+", type=int, default=[16, 4, 1])
    parser.add_argument("--precisions", nargs="+", choices=("float32", "bfloat16"), default=["float32", "bfloat16"])
    parser.add_argument("--data", nargs="+", default=["digits"], metavar="SOURCE", help="to search")
    parser.add_argument("--small", action="store_true", help="small networks, to try the script")
    given = parser.parse_args()
    ask_for_repeatable_sums()
    share_the_gpu()
    report: dict[str, Any] = {"device": jax.devices()[0].device_kind, "jax": jax.__version__}

    def note(part: str, row: Row) -> None:
        report.setdefault(part, []).append(row)
        given.json.write_text(json.dumps(report, indent=2, default=float))
        print(part, json.dumps(row, default=float), flush=True)

    for part in given.parts:
        try:
            for row in PARTS[part](given):
                note(part, row)
        # Time on a GPU is dear, so the other parts still run.
        except (Exception, SystemExit):
            note(part, {"failed": traceback.format_exc()})


if __name__ == "__main__":
    main()
