"""`jit` for programs that take longer to compile than to run: a searcher's, and the glue between C++ kernels."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

_Made = TypeVar("_Made")
_LEVEL = "xla_backend_optimization_level"
#: On a CPU each about halves the time to compile. XLA's own convolutions need the defaults.
_QUICK: dict[str, Any] = {_LEVEL: 1, "xla_cpu_use_fusion_emitters": False}


@functools.cache
def quick_options() -> dict[str, Any]:
    """Those that this platform and this release of XLA accept, and that XLA_FLAGS leaves open."""
    accepted = {}
    for name, value in _QUICK.items() if jax.default_backend() == "cpu" else ():
        if name in os.environ.get("XLA_FLAGS", ""):
            continue
        try:
            jax.jit(lambda x: x).lower(jax.ShapeDtypeStruct((), jnp.float32)).compile({name: value})
        except jax.errors.JaxRuntimeError:
            continue
        accepted[name] = value
    return accepted


def quick_jit(function: Callable[..., Any], is_brief: bool = False, **options: Any) -> Callable[..., Any]:
    """Inside another transformation, which decides how it is compiled, it is a plain `jit`.

    A program that `is_brief` runs for a second or two in all, and is not optimised. That halves the compiling again.
    """
    inner = jax.jit(function, **options)

    @functools.cache
    def outermost() -> Callable[..., Any]:
        chosen = {name: 0 if is_brief and name == _LEVEL else value for name, value in quick_options().items()}
        return jax.jit(function, compiler_options=chosen, **options)

    def call(*arguments: Any) -> Any:
        # Inside `jit`, even an operation without arguments is traced.
        traced = any(
            isinstance(leaf, jax.core.Tracer) for leaf in [jax.lax.iota(jnp.int32, 1), *jax.tree.leaves(arguments)]
        )
        return inner(*arguments) if traced else outermost()(*arguments)

    return call


def remembering(function: Callable[..., _Made], most: int) -> Callable[..., _Made]:
    """Give the same object for equal arguments, so that it is compiled only once. So many are kept.

    A user's setting that holds a list or an array cannot be compared, and gives a new one.
    """
    remembered = functools.lru_cache(most)(function)

    def call(*arguments: Any, **options: Any) -> _Made:
        try:
            hash((*arguments, *options.values()))
        except TypeError:
            return function(*arguments, **options)
        return remembered(*arguments, **options)

    return call


#: Binds a function to its settings.
bound: Callable[..., Callable[..., Any]] = remembering(functools.partial, 16)


@functools.lru_cache(maxsize=64)
def compiled(function: Callable[..., Any], donate: bool = False, quickly: bool = True) -> Callable[..., Any]:
    """Compile a function once in a process, optionally with its first argument's memory reused.

    XLA's own kernels must not be compiled `quickly`.
    """
    return (quick_jit if quickly else jax.jit)(function, donate_argnums=(0,) if donate else ())
