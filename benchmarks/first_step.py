"""A process that takes its first steps, and prints when they ended and its peak memory."""

import json
import resource
import sys
import time
from collections.abc import Callable

import numpy as np

from nasjax.benchmarking.setups import SETUPS, Setup, Stepper
from nasjax.cli.starting import use_persistent_cache


def _ours(setup: Setup) -> Callable[[np.ndarray], object]:
    import jax

    use_persistent_cache()
    stepper = Stepper(setup)
    return lambda archs: jax.block_until_ready(stepper(archs[None]))


def _peer(setup: Setup) -> Callable[[np.ndarray], object]:
    import torch

    from nasjax.benchmarking.torch_setup import PEER_DEVICE
    from nasjax.benchmarking.torch_supernet import Trainer

    peer = Trainer(setup.task().sharing().network, torch.channels_last, PEER_DEVICE)
    images, labels = (
        peer.tensor(np.array(setup.examples().images)),
        torch.zeros(setup.batch, dtype=torch.int64, device=PEER_DEVICE),
    )
    return lambda archs: peer.update(archs, images, labels).item()


if __name__ == "__main__":
    chosen = SETUPS[sys.argv[2]]
    step, ends = {"ours": _ours, "torch": _peer}[sys.argv[1]](chosen), []
    for arch in chosen.archs(2):
        step(arch[None])
        ends.append(time.time())
    print(json.dumps({"ends": ends, "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}))
