import jax
import numpy as np
import onnxruntime
import pytest

import nasjax
from nasjax.data import from_arrays
from nasjax.networks import Lowering
from tests.helpers import patterns
from tests.networks.test_lowerings import CASES


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.slow] * (case == "nasnet-deep")) for case in CASES]
)
def test_the_export_of_a_saved_model_gives_our_logits(case, tmp_path):
    (network, text), rng = CASES[case], np.random.default_rng(0)
    images, labels = patterns(40, network.input_shape)
    data, arch = from_arrays(images, np.arange(len(labels)) % 4), network.space.parse(text)
    weights = jax.tree.map(
        lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f"), jax.eval_shape(network.init, jax.random.key(0), arch)
    )
    output = jax.jit(lambda *inputs: network.apply(*inputs, lowering=Lowering().on("cpu")))(
        weights, arch, data.normalise(images)
    )
    nasjax.Model.of(network, arch, weights, output.statistics, data, 0.5, 0.5).save(tmp_path / "model.npz")
    nasjax.export.to_onnx(nasjax.load_model(tmp_path), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in (1, 40):
        np.testing.assert_allclose(
            session.run(["logits"], {"images": images[:count]})[0], output.logits[:count], atol=1e-4
        )
