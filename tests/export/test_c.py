"""Standalone C: against the integer reference and the floats, on this machine and on emulated cores."""

import dataclasses
import itertools
import subprocess

import numpy as np
import pytest
from scipy.special import softmax

from experiments import boards, chip
from nasjax import InputError
from nasjax.export import files, runtimes
from tests.helpers import ROOT, examples

SANITISED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", *boards.STRICT, "-DMODEL_SELF_TEST"]
#: Pushes its standard input in pieces of changing size, and prints each decision.
CHECKING = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"
int main(void) {
  void *arena = memset(malloc(MODEL_ARENA_SIZE), 0x55, MODEL_ARENA_SIZE);
  float outputs[MODEL_OUTPUTS];
  int wrong = model_self_test(arena);
  memset(model_input(arena), 0, MODEL_INPUT_SIZE * sizeof(model_input_t));
  model_run(arena, outputs);
  free(arena);
#ifdef MODEL_STREAM_SIZE
  model_input_t samples[7 * MODEL_INPUT_CHANNELS];
  void *stream = malloc(MODEL_STREAM_SIZE);
  int steps, size = 0;
  wrong += model_self_test(stream);
  model_stream_reset(stream);
  while ((steps = (int)fread(samples, sizeof samples / 7, size++ % 7 + 1, stdin))) {
    const int best = model_stream_push(stream, samples, steps, outputs);
    for (int at = 0; best != MODEL_PENDING && at < MODEL_OUTPUTS; ++at) printf("%d %f\n", best, outputs[at]);
  }
  free(stream);
#endif
  return wrong;
}
"""
on_boards = pytest.mark.skipif(bool(boards.lacking()), reason=f"{' and '.join(boards.lacking())} must be installed")
SOUND = "2000 steps frame 128 hop 40 mel 12 log | stem 6 | 1x separable5d2 9 pool"
ODD = "9px | stem 40 | 1x residual3 6 | 1x inverted3 5"
SENSORS = "48 steps differences | stem 6 | 1x residual5 7 pool"


def scaled(model):
    """As floats, its examples."""
    return chip.noise_for(model, 32) / 32768 if model.signal and model.signal.sound else chip.noise_for(model, 32)


def written(model, folder, name="model.c"):
    files.write(model, "c", files.Built(files.unchecked(model, "c")), folder / name)
    return folder


def random_model(number, seed=1):
    """With ranges and zero points that differ from layer to layer."""
    model = next(itertools.islice(chip.random_models(seed), number, None))
    # Probabilities would hide logits that are far apart.
    head, spread = len(model.graph) - 1, model.logits(scaled(model)).std()
    tamed = {role: own / spread for role, own in model.weights[head].items()}
    return dataclasses.replace(model, weights=model.weights | {head: tamed}).calibrated(scaled(model))


def built(folder, main, *flags, compiler="cc"):
    (folder / "main.c").write_text(main)
    subprocess.run([compiler, *flags, "main.c", "model.c", "-o", "main"], cwd=folder, check=True)
    return lambda given=b"": subprocess.run([folder / "main"], input=given, capture_output=True, check=True).stdout


@pytest.mark.parametrize("number", [*range(3), *(pytest.param(each, marks=pytest.mark.slow) for each in range(3, 12))])
def test_random_graphs_give_the_integer_reference_and_are_clean(number, tmp_path):
    model = random_model(number)
    built(written(model, tmp_path), CHECKING, "-std=c99", *SANITISED)(chip.noise_for(model, 2).tobytes())
    subprocess.run(
        ["c++", "-xc++", "-fsyntax-only", *boards.STRICT, "-DMODEL_SELF_TEST", "model.c"], cwd=tmp_path, check=True
    )
    found, wanted = runtimes.open_file(tmp_path / "model.c").logits(scaled(model)), model.logits(scaled(model))
    found, wanted = (each - each.mean(axis=1, keepdims=True) for each in (found, wanted))
    assert np.linalg.norm(found - wanted) < 0.1 * np.linalg.norm(wanted)


def test_a_mask_of_zeros_and_ones_is_scaled_like_any_image():
    model, masks = (
        random_model(0),
        np.random.default_rng(0).integers(2, size=(32, *random_model(0).shape), dtype=np.uint8),
    )
    scaling = {"mean": np.full(model.shape[2], 0.5), "std": np.full(model.shape[2], 0.005)}
    model = dataclasses.replace(model, weights=model.weights | {1: scaling}).calibrated(masks)
    found = runtimes.opened(files.unchecked(model, "c")).logits(masks)
    np.testing.assert_allclose(softmax(found, axis=1), softmax(model.logits(masks), axis=1), atol=0.03)


@pytest.mark.filterwarnings("ignore::nasjax.errors.DataWarning")
@pytest.mark.parametrize("order", [("c", "tflite"), ("tflite", "c")])
def test_both_kinds_of_header_are_kept(order, tmp_path):
    model = chip.untrained(SENSORS, (1, 48, 3))
    for deploy in order * 2:
        files.write(model, deploy, files.Built(files.unchecked(model, deploy)), tmp_path / f"model.{deploy}")
    assert (
        "model_run" in (tmp_path / "model.h").read_text() and "model_data" in (tmp_path / "model_tflite.h").read_text()
    )


def test_the_self_test_notices_a_fault(tmp_path):
    text = (written(chip.untrained(SENSORS, (1, 48, 3)), tmp_path) / "model.c").read_text()
    (tmp_path / "model.c").write_text(text.replace("a += weight * x[0]", "a -= weight * x[0]"))
    with pytest.raises(subprocess.CalledProcessError):
        built(tmp_path, CHECKING, "-DMODEL_SELF_TEST")()


@pytest.mark.parametrize(
    ("text", "shape", "rate", "hop"), [(SOUND, (1, 4000, 1), 8000, 6 * 80), (SENSORS, (1, 96, 3), None, 12)]
)
def test_a_stream_gives_the_mean_of_its_last_three_windows(text, shape, rate, hop, tmp_path):
    model = chip.untrained(text, shape, 4, rate)
    model = model.calibrated(scaled(model))
    samples = np.concatenate(chip.noise_for(model, 2)[:, 0]) * np.linspace(0.1, 1.5, 2 * shape[1])[:, None]
    samples = samples.astype(np.int16 if rate else np.float32)[: shape[1] + 6 * hop]
    windows = np.array([samples[first : first + shape[1]] for first in range(0, 7 * hop, hop)]) / (32768 if rate else 1)
    each = softmax(runtimes.opened(files.unchecked(model, "c")).logits(windows), axis=1)
    wanted = np.array([each[max(at - 2, 0) : at + 1].mean(axis=0) for at in range(7)])
    model = dataclasses.replace(model, threshold=float(np.ptp(wanted.max(axis=1)) / 2 + wanted.max(axis=1).min()))
    printed = built(written(model, tmp_path), CHECKING, *SANITISED)(samples.tobytes())
    decisions, found = np.array(printed.split(), float).reshape(7, 4, 2).transpose(2, 0, 1)
    np.testing.assert_allclose(found, wanted, atol=0.003)
    assert decisions[:, 0].tolist() == np.where(found.max(axis=1) >= model.threshold, found.argmax(axis=1), -1).tolist()
    assert -1 in decisions and decisions.max() >= 0


def test_names_stay_text_and_the_documented_programs_build(tmp_path):
    names = ('a"); */ #error', "??/ \\", "@name@ é%s\n")
    model = dataclasses.replace(chip.untrained("8px | stem 4 | 1x plain3 4", (8, 8, 3), 3), classes=names)
    main, sketch = (examples("docs/microcontrollers.md", language)[0] for language in ("c", "cpp"))
    assert [main, sketch] == [(ROOT / "nasjax/export/c" / name).read_text() for name in ("main.c", "sketch.ino")]
    file, image = runtimes.open_file(written(model, tmp_path) / "model.c"), chip.noise_for(model)
    assert (
        built(tmp_path, main, "-std=c99", *boards.STRICT)(image.tobytes())
        .decode()
        .startswith(names[file.logits(image).argmax()])
    )
    listing = '#include <stdio.h>\n#include "model.h"\n'
    listing += "int main(void) { for (int i = 0; i < 3; ++i) fputs(model_classes[i], stdout); }"
    assert file.classes == names and built(tmp_path, listing, "-std=c99")().decode() == "".join(names)
    serial = "struct Port { void begin(int), print(const char *), println(float); size_t readBytes(char *, size_t); };"
    for own in (model, chip.untrained(SENSORS, (1, 48, 3))):
        (written(own, tmp_path) / "sketch.cpp").write_text(f"#include <stddef.h>\n{serial}\nPort Serial;\n{sketch}")
        subprocess.run(["c++", "-fsyntax-only", "sketch.cpp"], cwd=tmp_path, check=True)


def test_two_models_link_together_and_a_users_file_is_kept(tmp_path):
    model = chip.untrained(SENSORS, (1, 48, 3))
    written(model, written(model, tmp_path), "2nd-one.c")
    main = '#include "model.h"\n#include "2nd-one.h"\n'
    main += "int main(void) { return model_classes[0][0] != model_2nd_one_classes[0][0]; }"
    built(tmp_path, main, "2nd-one.c")()
    with pytest.raises(InputError, match="nasjax did not write it"):
        written(model, tmp_path, "main.c")
    assert (tmp_path / "main.c").read_text() == main


@on_boards
@pytest.mark.parametrize("target", boards.BOARDS)
@pytest.mark.parametrize("number", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in (1, 2, 3))])
def test_an_emulated_core_gives_the_same_bits_at_the_predicted_costs(target, number):
    model = random_model(number, 2)
    run, (flash, ram, instructions) = chip.on_a_board(model, target), chip.predicted_for(model, target)
    assert run.wrong == 0 and instructions == pytest.approx(run.instructions, rel=0.1)
    assert run.flash <= flash <= 1.1 * run.flash and run.arena + run.stack <= ram <= 1.1 * (run.arena + run.stack)
    here = softmax(runtimes.opened(files.unchecked(model, "c")).logits(scaled(model)[:1]), axis=1)
    np.testing.assert_allclose(run.outputs, here, atol=1e-6)


@on_boards
@pytest.mark.slow
@pytest.mark.parametrize(
    "level", ["-O0", "-Os", "-O3", "-Og", "-O2 -fno-omit-frame-pointer", "-Os -fno-omit-frame-pointer"]
)
def test_other_optimisations_give_the_same_bits(level):
    assert chip.on_a_board(chip.untrained(ODD, (9, 9, 3)), "cortex-m4", level).wrong == 0


@on_boards
@pytest.mark.parametrize("clang", ["", boards.CLANG])
@pytest.mark.parametrize(
    ("target", "level"),
    [
        ("cortex-m4", "-O2 -mno-unaligned-access"),
        *(pytest.param(target, "-Os", marks=pytest.mark.slow) for target in boards.BOARDS),
    ],
)
def test_either_compiler_gives_the_hosts_bits_and_traps_no_access(target, level, clang):
    model = chip.untrained(
        SOUND if level == "-Os" else ODD, *((1, 4000, 1), 4, 8000) if level == "-Os" else [(9, 9, 3)]
    )
    model = model.calibrated(scaled(model))
    run, (flash, ram, _) = chip.on_a_board(model, target, level, clang), chip.predicted_for(model, target)
    here = softmax(runtimes.opened(files.unchecked(model, "c")).logits(scaled(model)[:1]), axis=1)
    np.testing.assert_allclose(run.outputs, here, atol=1e-6)
    assert run.wrong == 0 and run.arena + run.stack <= ram and (level != "-Os" or run.flash <= flash)
