"""Compiling each function once, in a process and across processes."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from nasjax.compiling import quick_jit
from nasjax.kernels.cpp.building import cache_folder


@functools.lru_cache(maxsize=64)
def compiled(function: Callable[..., Any], donate: bool = False, quickly: bool = True) -> Callable[..., Any]:
    """`jit`, optionally with the first argument's memory reused. XLA's own kernels must not be compiled `quickly`."""
    return (quick_jit if quickly else jax.jit)(function, donate_argnums=(0,) if donate else ())


def use_persistent_cache() -> None:
    """Keep compiled programs on disk, unless JAX is already told where. For programs, not for the library."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
