"""What the experiments share: results kept on disk so that a script resumes, and tables in Markdown."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.cli.starting import use_persistent_cache
from nasjax.models.intervals import mean_interval
from nasjax.storage.writing import write_atomically

#: A process inherits its parent's peak of memory, so a small one stands between an experiment and its runs.
_PEAK_OF = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""

SETTINGS = Path(__file__).parent / "settings"


def parser(description: str | None, seeds: int) -> argparse.ArgumentParser:
    use_persistent_cache()
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--seeds", type=int, default=seeds)
    arguments.add_argument("--out", type=Path, default=Path("runs/experiments"), help="where results are kept")
    return arguments


def fresh_seeds(count: int) -> range:
    """None of them chose a default."""
    return range(7000, 7000 + count)


def remembered(out: Path, name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
    """`measure(*arguments)`, unless its result is on disk. Delete the folder after changing the code."""
    path = out / (re.sub(r"[^\w.+-]+", "_", name) + ".json")
    if not path.exists():
        print(name, file=sys.stderr, flush=True)
        out.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(measure(*arguments), default=lambda values: values.tolist()))
    return json.loads(path.read_text())


def printed(*command: object) -> dict[str, Any]:
    """The JSON that a program prints."""
    return json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)


def searched(folder: Path, *flags: object, resume: bool = False, command: str = "search") -> dict[str, Any]:
    """The result of a `nasjax search` or `train` in a process of its own, with its seconds and its peak memory."""
    if not resume:
        shutil.rmtree(folder, ignore_errors=True)
    began, words = time.monotonic(), [sys.executable, "-m", "nasjax", command, *map(str, flags), f"--out={folder}"]
    # Without the programs that earlier runs have compiled.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run([sys.executable, "-c", _PEAK_OF, *words], env=environment, stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"The run in {folder} failed.")
    measured = {"seconds": time.monotonic() - began, "gigabytes": int(done.stdout) / 2**20}
    return json.loads((folder / "result.json").read_text()) | measured


def with_interval(values: Any, digits: int = 2) -> str:
    """The mean, and its 95% bootstrap interval."""
    mean, low, high = mean_interval(np.asarray(values, float))
    return f"{mean:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def with_spread(values: Any, digits: int = 2) -> str:
    """The mean, and the standard deviation if there are several values."""
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    print(lines[0], "|" + "---|" * len(header), *lines[1:], "", sep="\n", flush=True)
