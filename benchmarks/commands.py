"""How long a user waits for each command, on a small input and on one ten times as large.

A cold command finds no compiled program on the disk, and a warm one those of the cold one. Both find the C++ built.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.made_up import write_inputs
from experiments.records import print_table
from nasjax.kernels.cpp.building import lanes

_ARCH = "'32px | stem 16 | 1x separable3 32 stride | 1x plain3 48 stride'"
_TABLE = "--table table.csv --metric score"
#: In an order in which each finds what it needs. `out` is emptied between the cold and the warm one.
COMMANDS = {
    "--help": "--help",
    "describe": f"describe {_ARCH}",
    "data, pictures": "data pictures",
    "data, sounds": "data sounds",
    "data, text": "data text.txt",
    "search, a table": f"search {_TABLE} --budget {{trials}} --out out",
    "compare": f"compare {_TABLE} --budget 30 --seeds {{seeds}} --out out",
    "table build": "table build --data digits --budget {seeds} --set final.steps=50 --out out",
    "train": f"train --data pictures --arch {_ARCH} --set final.epochs=10 --set auto.choose= --out out",
    "resume, a finished run": "resume trained",
    "predict, one picture": "predict trained pictures/a/0.jpg",
    "predict, all": "predict trained pictures",
    "evaluate": "evaluate trained",
    "evaluate --split all": "evaluate trained --split all",
    "export, ONNX": "export trained --out out/model.onnx",
    "export, TFLite": "export trained --out out/model.tflite",
    "export, C": "export trained --out out/model.c",
    "report": "report trained",
}


def _waited(command: str, folder: Path, cache: str) -> tuple[float, float]:
    """Give a command's seconds, and the longest for which it wrote nothing."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    settings = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2"}
    words, marks, lines = [sys.executable, "-m", "nasjax", *shlex.split(command)], [time.perf_counter()], []
    with subprocess.Popen(
        words, cwd=folder, env=os.environ | settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            marks.append(time.perf_counter())
            lines.append(line)
    marks.append(time.perf_counter())
    if process.returncode:
        raise SystemExit(f"nasjax {command} failed:\n{''.join(lines)}")
    return marks[-1] - marks[0], float(np.diff(marks).max())


def _at_scale(scale: int) -> dict[str, list[tuple[float, float]]]:
    waits = {}
    with tempfile.TemporaryDirectory() as temporary:
        write_inputs(folder := Path(temporary), scale)
        for name, command in COMMANDS.items():
            sized = command.format(trials=30 * scale, seeds=2 * scale)
            with tempfile.TemporaryDirectory() as cache:
                waits[name] = [_waited(sized, folder, cache) for _ in ("cold", "warm")]
            if name == "train":
                (folder / "out").rename(folder / "trained")
            print(scale, name, *(f"{seconds:.1f}" for seconds, _ in waits[name]), file=sys.stderr)
    return waits


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__).parse_args()
    lanes()
    small, large = _at_scale(1), _at_scale(10)
    waits = {name: np.array(small[name] + large[name]) for name in COMMANDS}
    rows = [[name, *np.round([*each[:, 0], each[:, 1].max()], 1)] for name, each in waits.items()]
    print_table(["Seconds", "Cold", "Warm", "Ten times: cold", "Warm", "Longest silence"], rows)


if __name__ == "__main__":
    main()
