"""Timing contenders in turns, so that a machine's changing speed affects all alike."""

import functools
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

TURNS = 7
COMPILED = "compiled by torch"
Row = dict[str, Any]


def timed(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def interleaved(contenders: Mapping[str, Callable[[], Any]], calls: int = 1) -> dict[str, np.ndarray]:
    """Each contender's seconds in each turn, after one to warm up, divided by the `calls` that it makes."""
    times = np.array([[timed(function) for function in contenders.values()] for _ in range(TURNS + 1)])
    return dict(zip(contenders, times[1:].T / calls, strict=True))


@functools.cache
def matrix_rate() -> float:
    """Multiply-adds a second in a large matrix product."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    x, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    return size**3 / min(timed(lambda: product(x, x)) for _ in range(6))


def row(name: str, times: Mapping[str, np.ndarray], macs: float | None = None, **others: Any) -> Row:
    """Set our fastest contender beside any eager peer's fastest. A peer's names start with `torch`."""
    medians = {contender: float(np.median(seconds)) for contender, seconds in times.items()}
    eager = [contender for contender in medians if contender.startswith("torch")]
    ours = min(medians.keys() - {*eager, COMPILED}, key=medians.__getitem__)
    measured = {
        "name": name,
        "seconds": medians[ours],
        "peer_seconds": None,
        "floor_seconds": macs and macs / matrix_rate(),
    }
    if peer := min(eager, key=medians.__getitem__, default=None):
        ratios = times[peer] / times[ours]
        measured |= {"peer_seconds": medians[peer], "speedups": [float(ratios.min()), float(ratios.max())]}
    return measured | {"compiled_peer_seconds": medians.get(COMPILED), "contenders": medians, **others}


def compiled(program: Any, *arguments: Any) -> tuple[Any, Row]:
    """Trace and compile a function under `jit`. Also give the seconds that this took, and the program's memory."""
    began = time.perf_counter()
    program = program.lower(*arguments).compile()
    seconds, memory = time.perf_counter() - began, program.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return program, {"compile_seconds": seconds, "gigabytes": (held + memory.temp_size_in_bytes) / 1e9}


def header() -> str:
    titles = "Case", "Seconds", "PyTorch", "Speed-up (range)", "torch.compile", "Floor", "Compiling", "GB"
    return f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}"


def line_of(row: Row) -> str:
    """Write a row of the table that `header` begins."""

    def shown(*names: str) -> str:
        return " / ".join(f"{row[name]:.3g}" for name in names if row.get(name))

    speedup = f"{row['peer_seconds'] / row['seconds']:.2f}" if row["peer_seconds"] else ""
    speedup += " ({:.2f} to {:.2f})".format(*row["speedups"]) if "speedups" in row else ""
    cells = (
        shown("seconds"),
        shown("peer_seconds"),
        speedup,
        shown("compiled_peer_seconds"),
        shown("floor_seconds"),
        shown("compile_seconds"),
        shown("gigabytes", "peer_gigabytes"),
    )
    return f"| {row['name']} | {' | '.join(cells)} |"
