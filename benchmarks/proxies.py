"""jacov of random cells of NAS-Bench-201, beside a plain loop in PyTorch. Both run on the same cores, in turns."""

import argparse
import time

import jax
import numpy as np
import torch
from torch import nn

import nasjax
from nasjax.benchmarking.torch_supernet import Supernet
from nasjax.core.space import fixed_archs

_EXAMPLES, _TURNS = 32, 3


def torch_jacov(model: nn.Module, images: torch.Tensor, arch: np.ndarray) -> float:
    """Its layers are made once, and their weights get no gradient, which both favour PyTorch."""
    (rows,) = torch.autograd.grad(model(images, arch).sum(), images, allow_unused=True, materialize_grads=True)
    eigenvalues = np.linalg.eigvalsh(torch.corrcoef(rows.flatten(1)).nan_to_num(1).numpy()).clip(0) + 1e-5
    return float(-(np.log(eigenvalues) + 1 / eigenvalues).sum())


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    for name, default in (("cells", 100), ("channels", 16), ("side", 16)):
        arguments.add_argument(f"--{name}", type=int, default=default)
    given, rng = arguments.parse_args(), np.random.default_rng(0)
    data = nasjax.data.from_arrays(
        rng.integers(256, size=(200, given.side, given.side, 3), dtype=np.uint8), np.arange(200) % 10
    )
    space = nasjax.spaces.NB201()
    network = nasjax.networks.NB201Network(
        space=space, channels=given.channels, cells=1, classes=10, input_shape=data.shape
    )
    task, archs = nasjax.training.Classification(network), fixed_archs(space, given.cells)

    def jacov(arch: jax.Array) -> jax.Array:
        return nasjax.proxies.jacov(nasjax.proxies.untrained(task, jax.random.key(0), arch, data, examples=_EXAMPLES))

    ours, model = jax.jit(lambda archs: jax.lax.map(jacov, archs)), Supernet(network).requires_grad_(False)
    images = torch.randn(_EXAMPLES, 3, given.side, given.side)
    layouts = [images.contiguous(memory_format=layout) for layout in (torch.contiguous_format, torch.channels_last)]
    runs = {
        "nasjax": lambda: ours(archs).block_until_ready(),
        "PyTorch": lambda: [torch_jacov(model, layouts[0].requires_grad_(), arch) for arch in archs],
        "PyTorch, channels last": lambda: [torch_jacov(model, layouts[1].requires_grad_(), arch) for arch in archs],
    }
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(1 + _TURNS):
        for name, run in runs.items():
            began = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - began)
    for name, (first, *later) in seconds.items():
        print(f"{name}: {1e3 * min(later) / given.cells:.1f} ms for a cell; the first {given.cells} took {first:.1f} s")


if __name__ == "__main__":
    main()
