"""Timing contenders in turns, so that a machine's changing speed affects all alike."""

import functools
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

TURNS = 7
COMPILED = "compiled by torch"
PEER_DEVICE = "cuda" if torch.cuda.is_available() and os.environ.get("JAX_PLATFORMS") != "cpu" else "cpu"
Row = dict[str, Any]
# JAX multiplies float32 as TF32 on a GPU, and both sides may time their kernels before they choose.
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True


def peer_precision() -> torch.autocast:
    """Around the peer's forward pass: activations in bfloat16, if ours are."""
    halved = os.environ.get("NASJAX_BENCHMARK_PRECISION") == "bfloat16"
    return torch.autocast(PEER_DEVICE, torch.bfloat16, enabled=halved)


def timed(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(function())
    if PEER_DEVICE == "cuda":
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


def with_compiled(make: Callable[[], Callable[[], Any]]) -> dict[str, Callable[[], Any]]:
    """The contender under `torch.compile`, unless `--eager` asks for none."""
    return {} if os.environ.get("NASJAX_BENCHMARK_EAGER") else {COMPILED: make()}


def row(name: str, times: Mapping[str, np.ndarray], macs: float | None = None, **others: Any) -> Row:
    """Our fastest contender beside the eager peer's fastest. Its names start with `torch`."""
    medians = {contender: float(np.median(seconds)) for contender, seconds in times.items()}
    eager = [contender for contender in medians if contender.startswith("torch")]
    ours = min(medians.keys() - {*eager, COMPILED}, key=medians.__getitem__)
    peer = min(eager, key=medians.__getitem__)
    ratios = times[peer] / times[ours]
    measured = {
        "name": name,
        "seconds": medians[ours],
        "peer_seconds": medians[peer],
        "compiled_peer_seconds": medians.get(COMPILED),
        "speedups": [ratios.min(), ratios.max()],
    }
    return measured | {"floor_seconds": macs and macs / matrix_rate(), "contenders": medians, **others}


def require_same(name: str, ours: Any, theirs: Any, tolerance: float = 2e-3) -> None:
    error = np.linalg.norm(np.asarray(ours) - theirs.detach().cpu().numpy()) / np.linalg.norm(ours)
    # Accelerators multiply float32 at a lower precision by default.
    if not error < tolerance * (1 if jax.default_backend() == "cpu" else 20):
        raise SystemExit(f"{name}: the peer computes another function (relative error {error:.1e}).")
