"""What is installed, and what it can use."""

import collections
import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata

import jax

import nasjax
from nasjax.doctor.findings import Finding
from nasjax.kernels.cpp import building


def versions() -> Iterator[Finding]:
    libraries = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "jaxlib", "flax", "optax"))
    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield Finding("versions", f"nasjax {nasjax.__version__}, {libraries}, {system}")


def devices() -> Iterator[Finding]:
    counts = collections.Counter(device.device_kind for device in jax.devices())
    chosen = any(name in os.environ for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"))
    is_missed = jax.default_backend() == "cpu" and shutil.which("nvidia-smi") and not chosen
    remedy = (
        "There is an NVIDIA driver, but JAX sees no GPU. Install the extra cuda13, or cuda12 for a driver before 580."
        " To use the CPU, set JAX_PLATFORMS=cpu."
    )
    yield Finding(
        "devices", ", ".join(f"{count} {kind}" for kind, count in counts.items()), remedy if is_missed else None
    )


def kernels() -> Iterator[Finding]:
    if jax.default_backend() != "cpu":
        yield Finding("C++ kernels", "not needed on an accelerator")
    elif lanes := building.lanes():
        yield Finding("C++ kernels", f"built for vectors of {lanes} floats")
    else:
        yield Finding("C++ kernels", "not built", "Install g++ or clang++, or set CXX. Until then training is slower.")
