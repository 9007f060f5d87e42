"""How a network is turned into device code. No choice here changes a result beyond rounding."""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from jax import lax

from nasjax.errors import require_positive, unknown
from nasjax.kernels import plain, tuned

Result = TypeVar("Result")
PRECISIONS = ("float32", "bfloat16")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lowering:
    """The options of the cell engine. Those left at None follow the platform that it is compiled for.

    Attributes:
        branch_free: Run one parametrised operation in every slot and `vmap` over sub-architectures
            (accelerators), instead of only the chosen operations, one network after another (CPU).
        native: Use XLA's convolutions (accelerators) instead of those tuned for the CPU.
        precision: The type of activations. Weights, statistics and losses stay float32.
        rematerialise: Recompute each slot in the backward pass instead of keeping its intermediates.
            The lowering that runs only the chosen operations always does.
        chunk: How many sub-architectures a device vmaps at a time, to bound memory. None is all.
    """

    branch_free: bool | None = None
    native: bool | None = None
    precision: str = "float32"
    rematerialise: bool = True
    chunk: int | None = None

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)
        require_positive(chunk=self.chunk)

    def on(self, platform: str) -> "Lowering":
        """Make the choices that are left open.

        Args:
            platform: Such as `jax.default_backend()`.

        Returns:
            The lowering for that platform.
        """
        open_choices: dict[str, Any] = {
            name: platform != "cpu" for name in ("branch_free", "native") if getattr(self, name) is None
        }
        return dataclasses.replace(self, **open_choices)


def by_platform(lowering: Lowering, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function(lowering, *arguments)` with the open choices made when the platform is known."""
    on_cpu, elsewhere = lowering.on("cpu"), lowering.on("gpu")
    if on_cpu == elsewhere:
        return function(lowering, *arguments)
    return lax.platform_dependent(
        *arguments, cpu=functools.partial(function, on_cpu), default=functools.partial(function, elsewhere)
    )


@dataclasses.dataclass(frozen=True)
class Context:
    """What every layer of one pass needs to know.

    Attributes:
        lowering: With no choice left open.
        data_axis: The mesh axis over which the batch is divided, so that statistics span it.
    """

    lowering: Lowering
    data_axis: str | None = None

    @property
    def kernels(self) -> ModuleType:
        return plain if self.lowering.native else tuned

    def total(self, tree: Any) -> Any:
        """The sum over the devices that divide the batch."""
        return tree if self.data_axis is None else lax.psum(tree, self.data_axis)

    def mean(self, tree: Any) -> Any:
        return tree if self.data_axis is None else lax.pmean(tree, self.data_axis)
