"""Compiling each function once, in a process and across processes."""

import functools
import glob
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from nasjax.compiling import quick_jit
from nasjax.kernels.cpp.building import cache_folder


@functools.lru_cache(maxsize=64)
def compiled(function: Callable[..., Any], donate: bool = False, quickly: bool = True) -> Callable[..., Any]:
    """`jit`, optionally with the first argument's memory reused. XLA's own kernels must not be compiled `quickly`."""
    return (quick_jit if quickly else jax.jit)(function, donate_argnums=(0,) if donate else ())


def _renew_damaged_entries() -> None:
    """JAX warns of an entry that it cannot read, and never replaces one. Once deleted, it is written again."""
    show_others = warnings.showwarning

    def show(message: Any, *others: Any, **options: Any) -> None:
        if not (found := re.match(r"Error reading persistent compilation cache entry for '(.+?)'", str(message))):
            return show_others(message, *others, **options)
        for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{glob.escape(found[1])}-*"):
            entry.unlink(missing_ok=True)

    warnings.showwarning = show


def use_persistent_cache() -> None:
    """Keep compiled programs on disk, unless JAX is already told where. For programs, not for the library."""
    _renew_damaged_entries()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
