"""Files of integers, in the runtimes that users have, beside the costs that were predicted for them."""

import dataclasses
import subprocess

import jax
import numpy as np
import onnx
import pytest

import nasjax
from nasjax.costs import footprint, latency
from nasjax.costs.table import table_for
from nasjax.data import from_arrays
from nasjax.data.dataset import SignalSource
from nasjax.export import files, metadata, onnx_graph, quantising, runtimes, tflite_file
from nasjax.export.fine_tuning import fine_tuned
from nasjax.export.timing import untrained
from nasjax.graph.calibration import Quantisation, calibrate, every_value
from nasjax.graph.folding import Folded, fold
from nasjax.graph.front_end import whole_graph
from nasjax.graph.graph import Layer
from nasjax.kernels.kinds import Kind
from nasjax.networks import ConvNetwork
from nasjax.pretrained.network import SubNetwork
from nasjax.spaces import ConvNet
from nasjax.spaces.recognition import recognise
from nasjax.spaces.subnetworks import covering
from tests.helpers import draw, finish, patterns, start
from tests.networks.test_lowerings import CASES

EVERY_BLOCK = "12px | stem 8 stride | 1x residual3 12 stride | 2x inverted3 12 | 1x separable5 16 pool | 1x plain3 8"
NETWORKS = {
    "images": ConvNetwork(space=ConvNet((24, 32)), classes=10, input_shape=(32, 32, 3)),
    "odd": ConvNetwork(space=ConvNet((10,), range(4, 24)), classes=3, input_shape=(7, 10, 1)),
    "signals": ConvNetwork(space=ConvNet((48, 64, 128), signal=True), classes=6, input_shape=(1, 128, 6)),
}


def in_micro(content, arena, examples=()):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter, outputs = runtime.Interpreter.from_bytes(content, arena_size=int(arena)), []
    for example in examples:
        interpreter.set_input(example[None], 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0)[0].copy())
    return np.array(outputs)


def with_random_weights(network, text, data):
    arch, rng = network.space.parse(text), np.random.default_rng(0)
    forms = jax.eval_shape(lambda key: network.init(key, arch), jax.random.key(0))

    def drawn(path, form):
        """With offsets near zero, a deep random network amplifies every rounding."""
        mean, spread = {"scale": (1, 0.25), "offset": (1, 0.25)}.get(path[-1].key, (0, 0.5))
        return rng.normal(mean, spread, form.shape).astype("f")

    weights = jax.tree.map_with_path(drawn, forms)
    apply = jax.jit(lambda weights, x: network.apply(weights, arch, x, lowering=nasjax.networks.Lowering().on("cpu")))
    output = apply(weights, data.normalise(data.train.images))
    model = nasjax.Model.of(network, arch, weights, output.statistics, data, 0.5, 0.5)
    return model.calibrated(data.train.images), np.asarray(output.logits)


def varied(shape):
    """The colours differ widely, so that an average over the pixels does too."""
    images, labels = patterns(92, shape)
    return (images * np.random.default_rng(0).uniform(0, 1, (92, 1, 1, shape[2]))).astype(np.uint8), labels


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted - wanted.mean(axis=0))


@pytest.fixture(scope="module")
def convnet():
    images, labels = varied((12, 11, 3))
    data = from_arrays(images, np.array(['"a"', "b??/", "ç\\"])[labels])
    network = ConvNetwork(space=ConvNet((12,)), classes=3, input_shape=data.shape)
    return data, *with_random_weights(network, EVERY_BLOCK, data)


def zero_points(content):
    graph = onnx.load_from_string(content).graph
    names = {name for node in graph.node if node.op_type.endswith("uantizeLinear") for name in node.input[2:]}
    return {int(v) for each in graph.initializer if each.name in names for v in onnx.numpy_helper.to_array(each).flat}


def check_every_file(data, model, logits, tolerance):
    images, table = data.train.images, table_for(model.graph)
    described = metadata.most_bytes(model.classes) + len(model.arch)
    about_zero = files.unchecked(model, "onnx-int8")
    finest = onnx_graph.build(model, quantising.quantise(model, onnx_graph.ROUNDING._replace(symmetric=False)))
    # Zero points of 0 make a ReLU's steps twice as large.
    for deploy, content, step in (
        ("onnx-int8", about_zero, 2),
        ("onnx-int8", finest, 1),
        ("tflite", files.unchecked(model, "tflite"), 1),
    ):
        assert error(runtimes.opened(content).logits(images), logits) < step * tolerance, deploy
        assert len(content) <= footprint.flash(table, deploy, described), deploy
        assert content is finest or footprint.flash(table, deploy, described) <= 1.1 * len(content), deploy
    assert zero_points(about_zero) == {0} != zero_points(finest)
    file = runtimes.Tflite(content)
    micro = in_micro(content, footprint.ram(table, "tflite"), (images - 128).view(np.int8))
    assert error(micro * file.steps[1] + file.offsets[1], logits) < tolerance


def test_every_block_in_every_runtime(convnet):
    check_every_file(*convnet, 0.1)


@pytest.mark.parametrize("case", ["nb201", pytest.param("nasnet-shared", marks=pytest.mark.slow)])
def test_cells_in_every_runtime(case):
    network, text = CASES[case]
    # Every layer adds its rounding, and these have few channels to average that over.
    network = dataclasses.replace(network, cells=1, channels=8)
    data = from_arrays(varied(network.input_shape)[0], np.arange(92) % 4)
    check_every_file(data, *with_random_weights(network, text, data), 0.1)


def test_a_rare_peak_does_not_set_the_range_of_a_stem_with_a_hard_swish():
    images = np.random.default_rng(0).integers(41, size=(64, 32, 32, 1), dtype=np.uint8)
    images[::32, 0, 0] = 255
    kinds = Kind.INPUT, Kind.CONVOLUTION, Kind.HARD_SWISH, Kind.GLOBAL_AVERAGE
    graph = tuple(Layer(kind, (at - 1,)[:at], (32, 32, 1) if at < 3 else (1, 1, 1)) for at, kind in enumerate(kinds))
    folded = Folded(fold(graph), {1: {"kernel": np.full((1, 1, 1, 1), 0.2, "f"), "bias": np.full(1, -2, "f")}})
    ranges = calibrate(folded, images, folded.compiled(every_value)).ranges
    np.testing.assert_allclose(ranges[1:3], [[-2, 6], [-0.375, 6]], atol=0.01)


@pytest.mark.parametrize("is_large", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fine_tuning_wins_back_what_coarse_integers_lose(convnet, is_large, monkeypatch):
    data, model, logits = convnet
    if is_large:
        monkeypatch.setattr("nasjax.export.fine_tuning._MOST_VALUES", 1)
    coarse = quantising.quantise(model, quantising.Rounding(3, True))
    before, after = (
        error(runtimes.opened(tflite_file.build(model, each)).logits(data.train.images), logits)
        for each in (coarse, fine_tuned(coarse, data.train.images))
    )
    assert after < 0.7 * before


def test_fine_tuning_lets_no_gate_pass_one():
    """Only their integers' range clips the gates of a TFLite file, so wider ones would amplify."""
    space = covering([text := "mobilenetv3_small_050 8px | stem 16 | 0.0 16-8 gate | end 40"])
    model = untrained(SubNetwork(space=space, classes=2, input_shape=(8, 8, 3)), space.parse(text), None)
    images = np.random.default_rng(0).integers(256, size=(32, 8, 8, 3), dtype=np.uint8)
    first = quantising.quantise(model.calibrated(images), tflite_file.ROUNDING)
    tuned = fine_tuned(first, images)
    (gate,) = (layer.inputs[1] for layer in model.graph if layer.kind == Kind.GATE)
    assert tuned.values != first.values
    assert tuned.values[gate] == first.values[gate] == pytest.approx((1 / 255, -128))


def test_the_float_file_has_no_batch_norm_and_no_more_values_than_parameters(convnet, tmp_path):
    _, model, _ = convnet
    nasjax.export.to_onnx(model, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert "BatchNormalization" not in {node.op_type for node in graph.node}
    values = sum(np.prod(each.dims) for each in graph.initializer)
    assert values < model.network.costs(model.network.space.parse(model.arch)).params


@pytest.mark.parametrize("compiler", [["gcc", "-std=c11", "-x", "c"], ["g++", "-std=c++17", "-x", "c++"]])
def test_the_header_holds_the_file_and_the_names(convnet, compiler, tmp_path):
    data, model, _ = convnet
    files.write(model, "tflite", files.Built(files.unchecked(model, "tflite")), tmp_path / "2 cats.tflite")
    (tmp_path / "main").write_text(
        '#include <stdio.h>\n#include "2 cats.h"\nint main(void) {'
        "for (int n = 0; n < MODEL_2_CATS_OUTPUTS; n++) puts(model_2_cats_classes[n]);"
        "fwrite(model_2_cats_data, 1, MODEL_2_CATS_SIZE, stdout); }"
    )
    subprocess.run([*compiler, "-Werror", "main", "-o", "program"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "program"], capture_output=True, check=True).stdout
    assert printed == "".join(f"{name}\n" for name in data.classes).encode() + (tmp_path / "2 cats.tflite").read_bytes()


def test_a_users_own_header_is_not_overwritten(convnet, tmp_path):
    (tmp_path / "model.h").write_text("int mine;")
    with pytest.raises(nasjax.InputError, match="nasjax did not write it"):
        files.write(convnet[1], "tflite", files.Built(files.unchecked(convnet[1], "tflite")), tmp_path / "model.tflite")
    assert [path.name for path in tmp_path.iterdir()] == ["model.h"]


def test_channels_and_outputs_in_very_different_units_keep_their_precision(tmp_path):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(92, 1, 2)) + 0.3 * rng.normal(size=(92, 16, 2))
    data = from_arrays(signals * [0.01, 50] + [0, 1e4], rng.normal(size=(92, 2)) * [1e-3, 100] + [1, 0], signal=True)
    network = ConvNetwork(space=ConvNet((16,), signal=True), classes=2, input_shape=data.shape)
    model, _ = with_random_weights(network, "16 steps | stem 8 | 1x plain5 8 stride", data)
    wanted = model.logits(data.train.images)
    for deploy in ("onnx-int8", "tflite"):
        found = runtimes.opened(files.unchecked(model, deploy)).logits(data.train.images)
        assert max(error(found[:, column], wanted[:, column]) for column in range(2)) < 0.1


@pytest.mark.parametrize("name", NETWORKS)
def test_flash_and_ram_of_random_networks_are_never_under_and_at_most_a_tenth_over(name, tmp_path):
    network, rng, tries = NETWORKS[name], np.random.default_rng(1), []
    archs, signal = draw(network.space, 10, seed=1), SignalSource(128) if name == "signals" else None
    for arch in archs:
        model = untrained(network, arch, signal)
        table = table_for(model.graph)
        # Scales that all differ, as calibrated ones may, make the largest file.
        quantised = quantising.quantise(model, tflite_file.ROUNDING)
        values = [Quantisation(0.03 + 0.01 * rng.random(), int(rng.integers(-9, 9))) for _ in quantised.values]
        for position, layer in enumerate(model.graph):
            values[position] = values[layer.inputs[0] if layer.kind == Kind.MAX_POOL else position]
        described = metadata.most_bytes(model.classes, model.signal) + len(model.arch)
        for deploy in footprint.FORMATS:
            integers = None if deploy == "onnx" else dataclasses.replace(quantised, values=values)
            content = files.writer_of(deploy).build(model, integers)
            assert len(content) <= footprint.flash(table, deploy, described) <= 1.1 * len(content)
        (path := tmp_path / f"{len(tries)}.tflite").write_bytes(content)
        tries += [f"{path}:{int(footprint.ram(table, 'tflite') / over)}" for over in (1, 1.1)]
    pytest.importorskip("tflite_micro")
    assert finish(start(*tries, module="tests.export.accepts_arena")).out.split() == ["True", "False"] * len(archs)


def test_the_prices_of_a_latency_are_found_from_measurements():
    network = NETWORKS["images"]
    tables = [table_for(whole_graph(network, arch, None)) for arch in draw(network.space, 40)]

    def seconds(table):
        return 1e-5 + 2e-9 * sum(row.weights * row.after for row in table)

    prices = latency.fit_prices(tables[:30], list(map(seconds, tables[:30])))
    np.testing.assert_allclose(
        [latency.latency(each, prices) for each in tables[30:]], list(map(seconds, tables[30:])), 0.02
    )


@pytest.mark.parametrize(
    ("text", "needed"),
    [
        ("32px | stem 16 | 1x plain3 32 pool | 2x separable5 64 stride", 24_724),
        (
            "32px | stem 11 stride | 1x inverted3 11 | 1x separable3 11 stride | 1x inverted5 28 | 1x plain3 68 pool",
            24_948,
        ),
        ("24px | stem 48 stride | 1x separable3 40 | 1x separable3 36 | 1x residual5 14 stride", 21_972),
        ("16px | stem 20 stride | 1x residual3 44 pool | 1x inverted5 10 | 1x plain3 12 pool", 16_980),
        ("128 steps | stem 68 | 1x residual9 22 | 1x residual5 10 pool", 18_868),
    ],
)
def test_the_arena_holds_what_cmsis_nn_was_measured_to_need_on_a_cortex_m4(text, needed):
    space = recognise([text])
    shape, signal = ((1, 128, 6), SignalSource(128)) if space.signal else ((32, 32, 3), None)
    network = ConvNetwork(space=space, classes=6 if signal else 10, input_shape=shape)
    assert footprint.ram(table_for(whole_graph(network, space.parse(text), signal)), "tflite") >= needed
