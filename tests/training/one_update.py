"""Saves one supernet update and one validation, made on however many devices and processes there are."""

import sys

import jax
import numpy as np

from nasjax.cli.starting import start_jax

if __name__ == "__main__":
    start_jax()
    from nasjax.data import from_arrays
    from nasjax.networks import NASNetNetwork
    from nasjax.spaces import NASNet
    from nasjax.training import Classification, Recipe
    from nasjax.training.devices import place
    from nasjax.training.trainer import Trainer
    from tests.helpers import draw, patterns

    data = from_arrays(*patterns())
    network = NASNetNetwork(
        space=NASNet(("dil_conv_3x3", "skip_connect")),
        channels=2,
        cells=1,
        classes=3,
        input_shape=data.shape,
        shared=True,
    )
    trainer, archs = (
        Trainer(Classification(network, batch_size=8, crop=1), Recipe(steps=1, rate=1)),
        draw(network.space, 2),
    )

    @jax.jit
    def update(data):
        before = trainer.start_shared(jax.random.key(0), 2, 2)
        weights = trainer.advance_shared(before, archs, data, 1, 2).state.weights
        measured = trainer.validate(jax.vmap(network.extract, (None, 0))(weights, archs), archs, data)
        return jax.tree.map(lambda new, old: new - old, weights, before.state.weights), measured

    leaves = jax.tree.leaves(update(place(data)))
    if jax.process_index() == 0:
        np.savez(sys.argv[1], *leaves, devices=jax.device_count())
