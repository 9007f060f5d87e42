"""Wrappers that run an evaluator's pieces of work quickly on the host: compiled, and in threads."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from chex import ArrayTree
from jax import Array

from nasjax.compiling import compiled
from nasjax.core.evaluator import Evaluator, Scores
from nasjax.core.searcher import Batch
from nasjax.data.threads import usable_cores
from nasjax.evaluators.windows import Windows
from nasjax.kernels.cpp.building import lanes, sharing_the_cores
from nasjax.training.devices import place

_MOST_WORKERS = 8
_log = logging.getLogger("nasjax")


def compiled_pieces(evaluator: Evaluator) -> Evaluator:
    """Compile each function apart, so that a growing history never compiles the training again.

    The new `step` takes `Windows` as its data.
    """
    facts = evaluator.facts

    def start(state: ArrayTree, batch: Batch) -> ArrayTree:
        return state if facts.on_host and not facts.pieces.shared else place(compiled(evaluator.start)(state, batch))

    def step(state: ArrayTree, batch: Batch, index: Array, windows: Windows) -> ArrayTree:
        piece = int(index)
        if not np.any(batch.valid):
            return state
        if facts.on_host:
            return jax.block_until_ready(evaluator.step(state, batch, np.int32(piece), windows.on_host))
        work = compiled(evaluator.step, donate=True, quickly=facts.kernels == "cpp" and bool(lanes()))
        data = windows[facts.pieces.within_group(piece)]
        return jax.block_until_ready(work(*place((state, batch)), np.int32(piece), data))

    def finish(state: ArrayTree, batch: Batch) -> tuple[Scores, ArrayTree]:
        if facts.on_host:
            # Its state may change shape from one piece to the next, and would be compiled for each.
            return evaluator.finish(state, batch)
        return compiled(evaluator.finish)(*place((state, batch)))

    def init(key: Array, size: int) -> ArrayTree:
        return compiled(_with_size(evaluator.init, size))(key)

    return evaluator._replace(init=init, start=start, step=step, finish=finish)


@functools.lru_cache(maxsize=8)
def _with_size(init: Callable[[Array, int], ArrayTree], size: int) -> Callable[[Array], ArrayTree]:
    """Give the same function for each run of one evaluator, so that it is compiled once."""
    return lambda key: init(key, size)


def workers_for(evaluator: Evaluator, wanted: int | None) -> int:
    """Count the threads: as many as wanted, or else one for each core if the networks are too small to fill them."""
    divides = evaluator.join is not None and jax.device_count() == 1
    if wanted is None:
        fills_few = divides and evaluator.facts.is_small and jax.default_backend() == "cpu"
        return min(usable_cores(), _MOST_WORKERS) if fills_few else 1
    if wanted > 1 and not divides:
        _log.warning("The workers have no effect. They are for networks that train one at a time, on one device.")
    return wanted if divides else 1


@contextlib.contextmanager
def side_by_side(evaluator: Evaluator, workers: int) -> Iterator[Evaluator]:
    """Train a round's groups in threads. A group's first piece waits for all its work, and the others do nothing."""
    pieces, join = evaluator.facts.pieces, evaluator.join
    assert join is not None
    threads, is_stopping = ThreadPoolExecutor(workers), threading.Event()
    ahead: dict[int, Future[ArrayTree]] = {}
    joined = None

    def whole_group(state: ArrayTree, batch: Batch, group: int, windows: Windows) -> ArrayTree:
        state, first = jax.tree.map(jnp.copy, state), pieces.shared + group * pieces.each
        with sharing_the_cores(evaluator.facts.kernels):
            for index in range(first, first + pieces.each):
                state = state if is_stopping.is_set() else evaluator.step(state, batch, index, windows)
        return state

    def step(state: ArrayTree, batch: Batch, index: Array, windows: Windows) -> ArrayTree:
        nonlocal joined
        group, piece = divmod(int(index) - pieces.shared, pieces.each)
        if piece and group == joined:
            return state
        # A run with one worker may have stopped inside a group.
        if group < 0 or piece or not np.any(batch.valid):
            return evaluator.step(state, batch, index, windows)
        for later in () if ahead else range(group, pieces.groups(len(batch.valid))):
            ahead[later] = threads.submit(whole_group, state, batch, later, windows)
        joined = group
        return join(state, ahead.pop(group).result(), batch, group)

    try:
        yield evaluator._replace(step=step)
    finally:
        is_stopping.set()
        threads.shutdown(cancel_futures=True)
