"""How PyTorch runs as a peer: on the same device, at the same precision, and only if it computes the same."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from nasjax.benchmarking.timing import COMPILED

PEER_DEVICE = "cuda" if torch.cuda.is_available() and os.environ.get("JAX_PLATFORMS") != "cpu" else "cpu"
# JAX multiplies float32 as TF32 on a GPU, and both sides may time their kernels before they choose.
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.benchmark = True


def shares_the_device() -> bool:
    return jax.default_backend() == {"cuda": "gpu", "cpu": "cpu"}[PEER_DEVICE]


def peer_precision() -> torch.autocast:
    """Around the peer's forward pass: activations in bfloat16, if ours are."""
    halved = os.environ.get("NASJAX_BENCHMARK_PRECISION") == "bfloat16"
    return torch.autocast(PEER_DEVICE, torch.bfloat16, enabled=halved)


def with_compiled(make: Callable[[], Callable[[], Any]]) -> dict[str, Callable[[], Any]]:
    """The contender under `torch.compile`, unless `--eager` asks for none."""
    return {} if os.environ.get("NASJAX_BENCHMARK_EAGER") else {COMPILED: make()}


def require_same(name: str, ours: Any, theirs: Any, tolerance: float = 2e-3) -> None:
    error = np.linalg.norm(np.asarray(ours) - theirs.detach().cpu().numpy()) / np.linalg.norm(ours)
    # Accelerators multiply float32 at a lower precision by default.
    if not error < tolerance * (1 if jax.default_backend() == "cpu" else 20):
        raise RuntimeError(f"{name}: the peer computes another function (relative error {error:.1e}).")
