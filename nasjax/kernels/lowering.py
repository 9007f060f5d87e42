"""How a network is turned into device code. No choice here changes a result beyond rounding."""

import dataclasses
import functools
import importlib.util
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
from jax import lax

from nasjax.errors import require_positive, unknown
from nasjax.kernels.batch_norm import Layout
from nasjax.kernels.cpp import building
from nasjax.kernels.cpp.kernels import CppKernels
from nasjax.kernels.interface import Kernels
from nasjax.kernels.xla import XlaKernels

Result = TypeVar("Result")
PRECISIONS = ("float32", "bfloat16")
KERNELS = ("cpp", "pallas", "xla")
_CPU_FEATURES = Path("/proc/cpuinfo")


def require_precision(name: str) -> None:
    if name not in PRECISIONS:
        raise unknown("precision", name, PRECISIONS)


def quickest_precision() -> str:
    """Choose the operands of large products. A CPU without instructions for bfloat16 takes twice as long with it."""
    has_instructions = _CPU_FEATURES.exists() and b"avx512_bf16" in _CPU_FEATURES.read_bytes()
    return "bfloat16" if has_instructions or jax.default_backend() != "cpu" else "float32"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lowering:
    """The options of the cell engine. Those left at None follow the platform that it is compiled for.

    Attributes:
        branch_free: Use `vmap` over sub-architectures (accelerators), instead of running one network after another
            with a branch for each operation (CPU).
        native: Use XLA's convolutions (accelerators) instead of those tuned for the CPU.
        precision: The type of activations. Weights, statistics and losses stay float32.
        rematerialise: Under `vmap`, XLA's kernels compute part of each slot again in the backward pass, instead of
            keeping all its intermediates.
        chunk: The most sub-architectures that a device vmaps at a time, to bound memory. None is all.
        kernels: `cpp` (CPU), `pallas` (GPU) or `xla`. The C++ kernels are for float32, need a compiler, and give way
            to `native`. Pallas is for cells, and without a GPU is interpreted, which suits only tests. Only `xla`
            has a forward mode and higher derivatives.
    """

    branch_free: bool | None = None
    native: bool | None = None
    precision: str = "float32"
    rematerialise: bool = True
    chunk: int | None = None
    kernels: str | None = None

    def __post_init__(self) -> None:
        require_precision(self.precision)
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
        chosen = dataclasses.replace(self, **open_choices)
        if self.kernels is not None and (self.kernels != "cpp" or platform == "cpu"):
            return chosen
        suits_pallas = platform in ("gpu", "cuda", "rocm") and chosen.branch_free and chosen.native
        return dataclasses.replace(chosen, kernels="cpp" if platform == "cpu" else "pallas" if suits_pallas else "xla")


def kernels_used(lowering: Lowering, wait: bool = True) -> str:
    """Name the kernels that this machine runs for a lowering with no choice left open.

    The first call may build the C++. If it is not to `wait` for that, it takes the build's success for granted.
    """
    if lowering.kernels == "pallas":
        return "pallas" if _has_triton() else "xla"
    suits = lowering.kernels == "cpp" and not lowering.native and lowering.precision == "float32"
    return "cpp" if suits and (building.lanes() is not None if wait else building.begin()) else "xla"


@functools.cache
def _has_triton() -> bool:
    """Tell whether Pallas can compile for this GPU.

    JAX dropped its Triton back end in 0.12.2. Of NVIDIA's cards, that needs an Ampere or a later one.
    """
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    if importlib.util.find_spec("jax.experimental.pallas.triton") is None:
        reason = f"jax {jax.__version__} lacks their back end"
    elif capability[:1].isdigit() and float(capability) < 8:
        reason = f"this GPU's compute capability is {capability}, and they need 8.0"
    else:
        return True
    logging.getLogger("nasjax").warning(f"Cells run without the Pallas kernels, and so more slowly: {reason}.")
    return False


def by_platform(lowering: Lowering, function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function(lowering, *arguments)` with the open choices made when the platform is known."""
    if None not in (lowering.branch_free, lowering.native, lowering.kernels):
        return function(lowering, *arguments)
    platform, others = jax.default_backend(), lowering
    if platform == "cpu" and lowering.branch_free is None:
        # An accelerator's form is slow to trace, and here it cannot run. To export that form, choose it with `on`.
        others = dataclasses.replace(lowering, branch_free=False)
    on_cpu = functools.partial(function, lowering.on("cpu"))
    elsewhere = functools.partial(function, others.on("gpu" if platform == "gpu" else "tpu"))
    return lax.platform_dependent(*arguments, cpu=on_cpu, default=elsewhere)


@dataclasses.dataclass(frozen=True)
class Context:
    """What every layer of one pass needs to know.

    Attributes:
        lowering: With no choice left open.
        data_axis: The mesh axis over which the batch is divided, so that statistics span it.
    """

    lowering: Lowering
    data_axis: str | None = None

    def kernels(self, batch: int, channels_last: bool = False) -> Kernels:
        """Choose the kernels for a pass over this many of the device's examples.

        Only XLA's own convolutions hold the `channels_last`.
        """
        if kernels_used(self.lowering) == "cpp" and (lanes := building.lanes()):
            return CppKernels(lanes, batch, self.data_axis)
        layout = Layout.CHANNELS_LAST if channels_last else Layout.CHANNELS_FIRST
        return XlaKernels(layout if self.lowering.native else Layout.TUNED, self.lowering.precision, self.data_axis)

    def total(self, tree: Result) -> Result:
        """Sum over the devices that divide the batch."""
        return tree if self.data_axis is None else lax.psum(tree, self.data_axis)

    def mean(self, tree: Result) -> Result:
        return tree if self.data_axis is None else lax.pmean(tree, self.data_axis)
