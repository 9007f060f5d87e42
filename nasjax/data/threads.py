"""Spreading the decoding, the describing and the scoring of examples over a few threads."""

import concurrent.futures
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nasjax.importing import Late

#: Threads are few, since each holds a whole decoded file. They are handed one piece of the items at a time.
_MOST_THREADS, _PIECE = 4, 256
#: Items are slow once they have taken this much longer than quick ones would have.
_QUICK_SECONDS, _TRIAL_SECONDS = 0.001, 0.1
#: One call at a time has threads, so that calls do not nest, and each puts back the limit of BLAS that it found.
_AT_WORK = threading.Lock()
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _libraries() -> Any:
    return Late("threadpoolctl").ThreadpoolController()


def in_threads(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Give the function's result for each item, in order."""
    if len(items) < 2 or not _AT_WORK.acquire(blocking=False):
        return list(map(function, items))
    try:
        threads = concurrent.futures.ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
        # BLAS's own threads would only spin beside these.
        with _libraries().limit(limits=1, user_api="blas"), threads:
            pieces = (items[first : first + _PIECE] for first in range(0, len(items), _PIECE))
            return [result for piece in pieces for result in threads.map(function, piece)]
    finally:
        _AT_WORK.release()


def in_threads_if_slow(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Likewise, but quick items stay in this thread. Their time is Python's, and handing its lock over doubles it."""
    results, spare = list[_Result](), _TRIAL_SECONDS
    for item in items:
        began = time.perf_counter()
        results.append(function(item))
        if (spare := min(spare + _QUICK_SECONDS - (time.perf_counter() - began), _TRIAL_SECONDS)) < 0:
            return results + in_threads(function, items[len(results) :])
    return results
