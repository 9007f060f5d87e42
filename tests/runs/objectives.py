"""Functions for workers to import. `python -m tests.runs.objectives ADDRESS FOLDER` drives a search on Dask."""

import os
import sys
import time
from pathlib import Path


def score(choices):
    return choices["a"] - (choices["b"] - 2) ** 2


def deadly(choices):
    if (choices["a"], choices["b"]) == (1, 1):
        os._exit(1)
    return score(choices)


def noted(folder, choices):
    """Leaves a file for each call that ends. One trial kills its worker, and the last wait until they are told."""
    journal = Path(folder, "run", "checkpoints", "finished.jsonl")
    while journal.exists() and journal.read_text().count("outcome") >= 6 and not Path(folder, "go on").exists():
        time.sleep(0.05)
    value = deadly(choices)
    Path(folder, f"ended {choices['a']} {choices['b']} {time.time_ns()}").touch()
    return value


if __name__ == "__main__":
    import functools

    import jax
    from distributed import Client

    import nasjax
    from tests.runs import objectives

    address, folder = sys.argv[1:]
    with Client(address) as client:
        evaluator = nasjax.evaluators.function(
            functools.partial(objectives.noted, folder), executor=client.get_executor()
        )
        searcher = nasjax.searchers.random(nasjax.spaces.Choices({"a": range(3), "b": range(4)}), batch=12)
        nasjax.run(nasjax.compose(searcher, evaluator), key=jax.random.key(0), budget=12, directory=Path(folder, "run"))
