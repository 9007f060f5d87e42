"""What can be known of a training on a GPU without one."""

import re

import jax
import numpy as np
import pytest

from nasjax.data import Text, from_arrays
from nasjax.kernels.derivatives import rows_of
from nasjax.networks import ConvNetwork, Lowering, NASNetNetwork, NB201Network, RecurrentNetwork
from nasjax.pretrained.network import SubNetwork
from nasjax.spaces import NB201, ConvNet, NASNet, Recurrent
from nasjax.spaces.subnetworks import SubNetworks
from nasjax.training import Classification, LanguageModelling, Recipe
from nasjax.training.trainer import Trainer
from tests.helpers import patterns

KEY, IMAGES, WORDS = jax.random.key(0), from_arrays(*patterns(40, (16, 16, 3))), np.arange(200) % 7
SIZES = {"classes": 3, "input_shape": IMAGES.shape}
STRONG = {"batch_size": 8, "crop": 2, "flip": True, "turn": True, "cutout": 3, "mixup": 0.2, "colour": 0.2, "zoom": 0.3}
CONVNET = ConvNetwork(space=ConvNet((16,)), **SIZES)
POOLING = "16px | stem 4 | 1x plain3 4 pool | 1x inverted5 8 stride"
NETWORKS = {
    "nasnet": (NASNetNetwork(space=NASNet(), channels=2, cells=4, **SIZES), None),
    "nb201": (NB201Network(space=NB201(), channels=2, cells=1, **SIZES), None),
    "text": (RecurrentNetwork(space=Recurrent(4, 3), hidden=4, vocabulary=7), None),
    "convnet": (CONVNET, POOLING),
    "masked": (CONVNET.masked(CONVNET.space.parse(POOLING)[None]), POOLING),
    "pretrained": (
        SubNetwork(space=SubNetworks(sides=(16,)), **SIZES),
        "mobilenetv3_small_100 16px | stem 4 | 0.0 4-4 gate | end 8",
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.slow
def test_no_training_step_holds_a_scatter(name):
    (network, text), data = NETWORKS[name], IMAGES
    if name == "text":
        task, data = LanguageModelling(network, batch_size=8, length=3), Text(WORDS, WORDS, None, tuple("abcdefg"))
    else:
        task = Classification(network, **STRONG)
    arch = np.zeros(len(network.space.sizes), np.int32) if text is None else network.space.parse(text)
    archs = np.tile(arch, (1 if name in ("convnet", "pretrained") else 2, 1))
    trainer = Trainer(task, Recipe(steps=9), Lowering().on("gpu")).for_arch(arch)
    if text is None:
        training = jax.eval_shape(lambda: trainer.start_shared(KEY, 2, 2))
        advance = jax.jit(lambda *given: trainer.advance_shared(*given, 2, 2))
    else:
        training = jax.eval_shape(lambda: trainer.start_alone(KEY, archs))
        advance = jax.jit(lambda *given: trainer.advance_alone(*given, 2))
    code = advance.trace(training, archs, data).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.dot_general" in code and not re.findall(r"stablehlo\.\w*scatter", code) and "@nasjax_" not in code


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_a_convnets_validation_calls_no_kernel_of_the_cpu(platform):
    archs = CONVNET.space.parse(POOLING)[None]
    trainer = Trainer(Classification(CONVNET), Recipe(steps=9), Lowering().on(platform)).for_arch(archs[0])
    weights = jax.eval_shape(trainer.start_alone, KEY, archs).state.weights
    code = jax.jit(trainer.validate).trace(weights, archs, IMAGES).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.convolution" in code and "@nasjax_" not in code


@pytest.mark.parametrize("many", [False, True])
def test_rows_have_the_gradient_of_indexing(many):
    rng = np.random.default_rng(0)
    table, index, cotangent = (
        rng.normal(size=(5, 2)).astype("f"),
        rng.integers(4, size=(3, 4)),
        rng.normal(size=(3, 4, 2)),
    )
    wanted = np.zeros((5, 2))
    np.add.at(wanted, index, cotangent)
    rows, pull_back = jax.vjp(lambda table: rows_of(table, index, many), table)
    np.testing.assert_array_equal(rows, table[index])
    np.testing.assert_allclose(pull_back(cotangent.astype("f"))[0], wanted, atol=1e-6)
