"""40 trials of one second each, in batches of 8: serially, and on four workers."""

import contextlib
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import jax

import nasjax
from benchmarks.one_second import one_second
from nasjax.benchmarking.timing import Row


def _seconds(executor: Executor | None) -> float:
    """With the searcher's compilation, and the start of the workers."""
    jax.clear_caches()
    began, space = time.perf_counter(), nasjax.spaces.Choices({"a": range(16), "b": range(16)})
    context: Any = executor or contextlib.nullcontext()
    with context:
        evaluator = nasjax.evaluators.function(one_second, executor=executor)
        nasjax.run(nasjax.compose(nasjax.searchers.random(space, batch=8), evaluator), key=jax.random.key(0), budget=40)
    return time.perf_counter() - began


def workers() -> Iterator[Row]:
    """The peer's column is the serial run."""
    serial = _seconds(None)
    pools = {
        "threads": ThreadPoolExecutor(4),
        "processes": ProcessPoolExecutor(4, multiprocessing.get_context("spawn")),
    }
    for name, pool in pools.items():
        yield {"name": f"workers-4-{name}", "seconds": _seconds(pool), "peer_seconds": serial}
