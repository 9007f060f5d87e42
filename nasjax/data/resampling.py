"""The triangle filter that resizes images and resamples signals, as a dense matrix, as taps, and as a sparse matrix.

Stored runs know their examples by their bytes, so no rounding here may change. That is why the dense matrix and the
taps each compute their centres in their own order, which differs in the last bit.
"""

import math

import numpy as np
import scipy


def _reach(old: int, new: int) -> float:
    """Return the filter's half-width in old steps. It widens when shrinking, so that nothing aliases."""
    return max(old / new, 1)


def _weights(steps: np.ndarray, centres: np.ndarray, old: int, new: int) -> np.ndarray:
    """Weigh old steps by their distance from the (new, 1) centres. Each row of float32 weights sums to 1."""
    weights = np.maximum(1 - np.abs(steps - centres) / _reach(old, new), 0) * ((steps >= 0) & (steps < old))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def resampling(old: int, new: int) -> np.ndarray:
    """Build the dense (new, old) matrix that resamples `old` steps to `new` steps."""
    return _weights(np.arange(old), (np.arange(new)[:, None] + 0.5) * (old / new) - 0.5, old, new)


def resampling_taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the old steps that each new step reads, and their weights, both (new, taps)."""
    reach, centres = _reach(old, new), (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    steps = np.floor(centres - reach).astype(np.int32) + 1 + np.arange(math.ceil(2 * reach), dtype=np.int32)
    return steps.clip(0, old - 1), _weights(steps, centres, old, new)


def resampling_matrix(old: int, new: int) -> "scipy.sparse.csc_array":
    """Build the sparse (new, old) float64 matrix that holds the taps."""
    steps, weights = resampling_taps(old, new)
    places = np.indices(steps.shape)[0].ravel(), steps.ravel()
    return scipy.sparse.csc_array((weights.ravel().astype(float), places), (new, old))
