"""PyTorch's side of the supernet's step, and the check that it is the same network."""

import functools
from typing import Any

import jax
import numpy as np
import torch

from nasjax.benchmarking.setups import SETUPS, lowering
from nasjax.benchmarking.torch_setup import PEER_DEVICE, require_same, with_compiled
from nasjax.benchmarking.torch_supernet import Trainer

FORMATS = {"torch": torch.contiguous_format, "torch channels-last": torch.channels_last}


@functools.cache
def check(space: str, shared: bool) -> None:
    """From the same weights, the peer gives our logits and our gradient of the stem."""
    setup = SETUPS["nasnet-3-cells" if space == "nasnet" else space]._replace(
        channels=8, cells=5 if space == "nasnet" else 2, batch=8, side=16
    )
    network, images = (setup.task().sharing() if shared else setup.task()).network, setup.examples().images
    peer, exact = Trainer(network, torch.channels_last, PEER_DEVICE), lowering(precision="float32")

    @jax.jit
    def ours(arch: Any) -> Any:
        weights = network.init(jax.random.key(0), arch)
        logits, pull_back = jax.vjp(lambda own: network.apply(own, arch, images, lowering=exact).logits, weights)
        return weights, logits, pull_back(logits)[0]["stem"]["kernel"]

    # Drawn by the space, so that no block has one edge's weights twice.
    for arch in np.asarray(jax.vmap(network.space.sample)(jax.random.split(jax.random.key(0), 4))):
        weights, logits, gradient = jax.device_get(ours(arch))
        peer.model.load(weights, arch)
        peer.optimiser.zero_grad()
        theirs = peer.model(peer.tensor(np.array(images)), arch)
        theirs.backward(theirs.detach())
        require_same(space, logits, theirs)
        require_same(space, gradient, next(peer.model.layers["stem"].parameters()).grad, 3e-2)


def peers(network: Any, batch: Any, archs: np.ndarray, afterwards: Any = None, compiles: bool = True) -> dict[str, Any]:
    """Make PyTorch's contenders, which take a step for each of (steps, lanes, length) cells."""

    def work(peer: Trainer, images: torch.Tensor, labels: torch.Tensor) -> None:
        for chosen in archs:
            peer.update(chosen, images, labels)
        if afterwards:
            afterwards(peer, images, labels)

    made = {name: Trainer(network, layout, PEER_DEVICE) for name, layout in FORMATS.items()}
    labels = torch.from_numpy(np.array(batch.labels, np.int64)).to(PEER_DEVICE)

    def contender(peer: Trainer) -> Any:
        return functools.partial(work, peer, peer.tensor(np.array(batch.images)), labels)

    eager = {name: contender(peer) for name, peer in made.items()}
    if not compiles:
        return eager
    return eager | with_compiled(lambda: contender(Trainer(network, torch.channels_last, PEER_DEVICE, True)))
