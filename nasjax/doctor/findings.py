"""What a check finds."""

from typing import Any, NamedTuple

import jax
import numpy as np


class Finding(NamedTuple):
    """`remedy` says what to do, and is there only if the check failed."""

    name: str
    detail: str
    remedy: str | None = None


def compared(name: str, found: Any, wanted: Any, tolerance: float, remedy: str) -> Finding:
    """By the largest relative error of any pair of arrays. NaN never passes."""
    pairs = zip(jax.tree.leaves(jax.device_get(found)), jax.tree.leaves(jax.device_get(wanted)), strict=True)
    error = np.max([np.linalg.norm(one - other) / np.linalg.norm(other) for one, other in pairs])
    return Finding(
        name, f"relative error {error:.0e}, of {tolerance:.0e} allowed", None if error <= tolerance else remedy
    )
