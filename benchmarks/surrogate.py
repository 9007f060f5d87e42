"""What `bonas-plus` costs."""

import functools
import resource
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import nasjax
from nasjax import searchers
from nasjax.benchmarking.timing import Row, interleaved, timed
from nasjax.data import Table
from nasjax.spaces import NB201, NASNet
from nasjax.spaces.subsets import Listed


def history() -> Iterator[Row]:
    """One round of `bonas-plus` on NASNet, with a pool of 10,000."""
    searcher, rng = searchers.bonas_plus(NASNet()), np.random.default_rng(0)
    for trials in (1000, 10_000):
        archs = rng.integers(0, searcher.space.sizes, (trials, len(searcher.space.sizes)))
        batch = searchers.Batch(jnp.asarray(archs), jnp.ones(trials, bool))
        state = searcher.tell(
            searcher.init(jax.random.key(0)), batch, (archs[:, ::2] < 2).sum(axis=1) + rng.normal(size=trials)
        )
        seconds = np.median(interleaved({"ours": functools.partial(searcher.ask, state)})["ours"])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        yield {"name": f"history-{trials}", "seconds": float(seconds), "peer_seconds": None, "gigabytes": peak}


def stalls() -> Iterator[Row]:
    """The slowest round of `bonas-plus` on NASNet: at its start, up to 256 trials, and when it is made again."""

    def rounds(count: int) -> list[float]:
        began, searcher, seconds = time.perf_counter(), searchers.bonas_plus(NASNet()), []
        state = searcher.init(jax.random.key(0))
        for _ in range(count):
            batch, state = searcher.ask(state)
            state = searcher.tell(state, batch, (np.asarray(batch.archs) == 3).sum(axis=1))
            seconds.append(time.perf_counter() - began)
            began = time.perf_counter()
        return seconds

    (first, *later), again = rounds(51), rounds(2)
    for name, seconds in {"first": first, "later": max(later), "usual": np.median(later), "again": max(again)}.items():
        yield {"name": f"stall-{name}", "seconds": float(seconds), "peer_seconds": None}


def table_search() -> Iterator[Row]:
    """100 evaluations by `bonas-plus`, of a table of NAS-Bench-201's size, once compiled."""
    space = Listed(NB201(), np.indices((5,) * 6).reshape(6, -1).T)
    table = Table("random", space, list(map(space.format, space.rows)), {}, [])
    scores = (space.rows == 3).sum(axis=1) + np.random.default_rng(0).normal(size=len(space.rows))
    search = nasjax.compose(searchers.bonas_plus(space), nasjax.evaluators.table(table))
    times = [
        timed(functools.partial(nasjax.run, search, scores, key=jax.random.key(seed), budget=100)) for seed in range(4)
    ]
    yield {
        "name": "table-search",
        "seconds": float(np.median(times[1:])),
        "peer_seconds": None,
        "compile_seconds": times[0],
    }
