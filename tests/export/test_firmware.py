"""What firmware calls: the stream and its events, the distance, and a camera's frames."""

import copy
import ctypes
import dataclasses
import itertools
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from experiments import boards, chip
from nasjax.data.dataset import Split
from nasjax.models.events import fired
from nasjax.models.finishing import familiar_to
from tests.export.test_c import SENSORS, SOUND, built, scaled, written

PENDING, NONE = -2, -1
FORMATS = ("grey", "rgb888", "rgb565", "rgb565 big-endian")


def library_of(model, folder, *flags):
    subprocess.run(
        ["cc", "-O1", "-shared", "-fPIC", *flags, "model.c", "-o", "model.so"], cwd=written(model, folder), check=True
    )
    return ctypes.CDLL(folder / "model.so")


class Listener:
    """A model whose classes follow its input's loudness, and a recording that makes it change its mind often."""

    def __init__(self, folder, text, shape, rate, *flags):
        model, rng = chip.untrained(text, shape, 4, rate), np.random.default_rng(0)
        self.examples = scaled(model) * np.geomspace(0.1, 2, 32).reshape(-1, 1, 1, 1).astype("f")
        head, logits = len(model.graph) - 1, model.logits(self.examples)
        factor = np.array([3, 6, 3, 3]) / logits.std(axis=0)
        old = model.weights[head]
        centred = {
            "kernel": old["kernel"] * factor.reshape(-1, 1, 1, 1),
            "bias": (old["bias"] - logits.mean(axis=0)) * factor,
        }
        model = dataclasses.replace(model, weights=model.weights | {head: centred}).calibrated(self.examples)
        familiar = familiar_to(model, Split(self.examples, np.zeros(32, int)))
        self.model = dataclasses.replace(model, threshold=0.5, background=("0",), familiar=familiar)
        self.library, self.stream, self.outputs = (
            library_of(self.model, folder, *flags),
            np.zeros(9999, "i"),
            np.zeros(4, "f"),
        )
        self.library.model_distance.restype = self.library.model_stream_distance.restype = ctypes.c_float
        self.recording = self.as_input(np.concatenate(rng.permutation(self.examples)[:12, 0]))

    def as_input(self, values):
        return np.rint(32768 * values).astype(np.int16) if self.model.signal.sound else np.float32(values)

    def told(self, call, pieces):
        """The step, the decision and the outputs of each return."""
        self.library.model_stream_reset(self.stream.ctypes)
        found, first = [], 0
        for piece in pieces:
            at, function = ctypes.c_int(0), getattr(self.library, f"model_stream_{call}")
            arguments = self.stream.ctypes, piece.ctypes, len(piece), ctypes.byref(at), self.outputs.ctypes
            while (best := function(*arguments)) != PENDING:
                found.append((first + at.value, best, self.outputs.tolist()))
            first += len(piece)
        return found

    def pushed(self, piece):
        return self.library.model_stream_push(self.stream.ctypes, piece.ctypes, len(piece), self.outputs.ctypes)


@pytest.fixture(scope="module")
def sensor(tmp_path_factory):
    return Listener(tmp_path_factory.mktemp("sensor"), SENSORS, (1, 48, 3), None, "-ffinite-math-only")


@pytest.fixture(scope="module")
def microphone(tmp_path_factory):
    return Listener(tmp_path_factory.mktemp("microphone"), SOUND, (1, 2000, 1), 8000)


@pytest.fixture(scope="module", params=["sensor", "microphone"])
def listener(request):
    return request.getfixturevalue(request.param)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 1), max_size=40))
def test_pieces_of_any_size_give_the_same_decisions_and_events(listener, shares):
    whole = listener.told("next", [listener.recording])
    events = [whole[place] for place in fired([best for _, best, _ in whole], [False, True, True, True])]
    assert len(events) > 2 and len(whole) > 70
    pieces = np.split(listener.recording, cuts := sorted(round(share * len(listener.recording)) for share in shares))
    assert listener.told("next", pieces) == whole and listener.told("event", pieces) == events
    listener.library.model_stream_reset(listener.stream.ctypes)
    for piece, (first, last) in zip(pieces, itertools.pairwise([0, *cuts, len(listener.recording)]), strict=True):
        due = [each for each in events if first < each[0] <= last] or [
            each for each in whole if first < each[0] <= last
        ]
        assert listener.pushed(piece) == (due[-1][1] if due else PENDING)
        assert not due or listener.outputs.tolist() == due[-1][2]


def test_an_event_fires_once_and_outlasts_a_flicker():
    assert fired([0, 1, 1, NONE, 1, 0, 0, 1, 2, 2, NONE, NONE, 2], [False, True, True]) == [1, 7, 8, 12]


def test_the_distance_is_the_same_in_c_and_a_stream_recovers(listener):
    good, is_sound = listener.examples[16, 0], listener.model.signal.sound
    far = [0 * good] if is_sound else [0 * good, 1e-3 * good + 1, 16_384 * good, good + 50]
    for signal, is_far in [(good, False), *((each, True) for each in far)]:
        samples = listener.as_input(signal)
        wanted = min(listener.model.distance(samples)[0], 1e30)
        assert listener.library.model_distance(samples.ctypes) == pytest.approx(wanted, rel=1e-5)
        assert (wanted > 1) == is_far and not (is_far and listener.model.timeline(samples)[0].accepted)
        told = listener.told("next", [samples] * 2)
        assert all(best == NONE and not any(outputs) for _, best, outputs in told) == is_far
        assert listener.library.model_stream_distance(listener.stream.ctypes) == pytest.approx(wanted, rel=0.2)
        listener.pushed(listener.as_input(np.concatenate([good, good])))
        assert listener.library.model_stream_distance(listener.stream.ctypes) < 1


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_one_sample_that_is_not_finite_is_rejected_whatever_the_compiler_assumes(sensor, value):
    samples, arena = sensor.examples[16, 0].copy(), np.zeros(9999, "i")
    samples[17, 1] = value
    assert sensor.told("next", [samples]) == [(48, NONE, [0] * 4)]
    sensor.library.model_input.restype = ctypes.c_void_p
    ctypes.memmove(sensor.library.model_input(arena.ctypes), samples.tobytes(), samples.nbytes)
    sensor.outputs[:] = 1
    assert sensor.library.model_run(arena.ctypes, sensor.outputs.ctypes) >= 0 and not sensor.outputs.any()


def test_numbers_forget_an_unfamiliar_window(sensor, tmp_path):
    numbers = copy.copy(sensor)
    numbers.library = library_of(
        dataclasses.replace(sensor.model, regresses=True, threshold=None, background=()), tmp_path
    )
    good = np.tile(sensor.examples[16, 0, :6], (16, 1))
    (_, best, wanted), told = numbers.told("event", [good])[0], numbers.told("next", [good[:48], 1e4 * good[:6], good])
    assert best == 0 and [each[1] for each in told].count(NONE) == 8
    np.testing.assert_allclose(
        [outputs for _, best, outputs in told if best == 0], [wanted] * (len(told) - 8), atol=1e-5
    )


@pytest.fixture(scope="module", params=[1, 3])
def camera(request, tmp_path_factory):
    model = chip.untrained("13px | stem 4 stride | 1x plain3 4", (9, 13, request.param))
    return model, library_of(model, tmp_path_factory.mktemp("camera"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(*[st.one_of(st.integers(1, 30), st.integers(1, 700))] * 2, st.sampled_from(FORMATS))
def test_a_frame_of_any_size_is_resized_as_pillow_does(camera, width, height, form):
    (model, library), rng = camera, np.random.default_rng(width)
    coarse = Image.fromarray(rng.integers(0, 256, (11, 11, 3), np.uint8))
    picture = coarse.resize((width, height), Image.Resampling.NEAREST).convert("L" if form == "grey" else "RGB")
    frame = np.array(picture)
    if "565" in form:
        red, green, blue = np.moveaxis(frame.astype(int) >> np.array([[[3, 2, 3]]]), 2, 0)
        frame = (red << 11 | green << 5 | blue).astype(">u2" if "big" in form else "<u2")
        picture = Image.frombytes("RGB", picture.size, frame.astype("<u2").tobytes(), "raw", "BGR;16")
    arena = np.full(9999, 77, np.uint8)
    library.model_frame(arena.ctypes, frame.ctypes, width, height, FORMATS.index(form))
    wanted = np.array(picture.convert("L" if model.shape[2] == 1 else "RGB").resize((13, 9), Image.Resampling.BILINEAR))
    assert np.abs(arena[: wanted.size].astype(int) - wanted.ravel()).max() <= 2
    assert (arena[wanted.size + 1 + 4 * wanted[0].size :] == 77).all()


def test_any_stems_give_headers_that_can_be_included_together(tmp_path):
    model, stems = chip.untrained(SENSORS, (1, 48, 3)), ("nj", "звук", "шаги", "walk (2)")
    for stem in stems:
        written(model, tmp_path, f"{stem}.c")
    main = "".join(f'#include "{stem}.h"\n' for stem in stems) + "int main(void) { return !model_nj_classes[0]; }"
    built(written(model, tmp_path), main, *boards.STRICT, *(f"{stem}.c" for stem in stems))()
    with pytest.raises(subprocess.CalledProcessError):
        built(written(model, tmp_path, "Model.c"), '#include "model.h"\nint main(void) { return 0; }', "Model.c")


@pytest.mark.skipif(not shutil.which(boards.CLANG), reason="it needs Clang, which has an AVR among its targets")
def test_an_avr_is_refused(tmp_path):
    (written(chip.untrained(SENSORS, (1, 48, 3)), tmp_path) / "string.h").write_text("")
    words = [boards.CLANG, "--target=avr", "-mmcu=atmega2560", "-ffreestanding", "-I.", "-fsyntax-only", "model.c"]
    assert "copy the weights into its RAM" in subprocess.run(words, cwd=tmp_path, capture_output=True, text=True).stderr
