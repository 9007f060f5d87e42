"""How a network is turned into device code. No choice here changes a result beyond rounding."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from jax import lax

from nasjax.errors import require_positive, unknown
from nasjax.kernels import plain, tuned
from nasjax.kernels.cpp import building
from nasjax.kernels.cpp.kernels import CppKernels
from nasjax.kernels.interface import Kernels
from nasjax.kernels.xla import XlaKernels

Result = TypeVar("Result")
PRECISIONS = ("float32", "bfloat16")
KERNELS = ("cpp", "xla")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lowering:
    """The options of the cell engine. Those left at None follow the platform that it is compiled for.

    Attributes:
        branch_free: Run one parametrised operation in every slot and `vmap` over sub-architectures
            (accelerators), instead of only the chosen operations, one network after another (CPU).
        native: Use XLA's convolutions (accelerators) instead of those tuned for the CPU.
        precision: The type of activations. Weights, statistics and losses stay float32.
        rematerialise: Recompute each slot in the backward pass instead of keeping its intermediates.
            The lowering that runs only the chosen operations ignores it.
        chunk: How many sub-architectures a device vmaps at a time, to bound memory. None is all.
        kernels: `cpp` (CPU) or `xla`. The C++ kernels are for float32, need a compiler, and give way to `native`.
    """

    branch_free: bool | None = None
    native: bool | None = None
    precision: str = "float32"
    rematerialise: bool = True
    chunk: int | None = None
    kernels: str | None = None

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)
        if self.kernels not in (None, *KERNELS):
            raise unknown("kernels", self.kernels, KERNELS)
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
        kernels = (self.kernels or "cpp") if platform == "cpu" else "xla"
        return dataclasses.replace(self, kernels=kernels, **open_choices)


def kernels_used(lowering: Lowering, wait: bool = True) -> str:
    """Those that this machine runs for a lowering with no choice left open.

    The first call may build the C++. If it is not to `wait` for that, it takes the build's success for granted.
    """
    suits = lowering.kernels == "cpp" and not lowering.native and lowering.precision == "float32"
    return "cpp" if suits and (building.lanes() is not None if wait else building.begin()) else "xla"


def by_platform(lowering: Lowering, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function(lowering, *arguments)` with the open choices made when the platform is known."""
    on_cpu, elsewhere = lowering.on("cpu"), lowering.on("gpu")
    if on_cpu == elsewhere or lowering == on_cpu:
        return function(on_cpu, *arguments)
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

    def kernels(self, batch: int) -> Kernels:
        """For a pass over this many of the device's examples."""
        if kernels_used(self.lowering) == "cpp" and (lanes := building.lanes()):
            return CppKernels(lanes, batch, self.data_axis)
        return XlaKernels(plain if self.lowering.native else tuned, self.lowering.precision, self.data_axis)

    def total(self, tree: Any) -> Any:
        """The sum over the devices that divide the batch."""
        return tree if self.data_axis is None else lax.psum(tree, self.data_axis)

    def mean(self, tree: Any) -> Any:
        return tree if self.data_axis is None else lax.pmean(tree, self.data_axis)
