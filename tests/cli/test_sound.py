"""From a folder of sounds to files that take raw samples."""

import csv
import io
import json

import numpy as np
import onnxruntime
import pytest
import soundfile

import nasjax
from nasjax.costs import count
from tests.data.test_recordings import long_log
from tests.data.test_sound import PITCHES, save, tone, tones
from tests.helpers import cli, rows

ARCH = "4000 steps frame 256 hop 128 mel 12 log | stem 6 | 1x separable5d2 8 pool"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    cli(
        "train",
        "--data",
        tones(folder / "data", count=30),
        "--arch",
        ARCH,
        "--set",
        "final.steps=80",
        "--out",
        folder / "run",
    )
    return folder / "run"


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_onnx_takes_raw_samples_and_the_front_end_is_priced(run):
    model, result = nasjax.load_model(run), json.loads((run / "result.json").read_text())
    files = sorted(run.parent.glob("data/*/take1.wav"))
    session = onnxruntime.InferenceSession(cli("export", run).out.strip())
    samples = np.array([soundfile.read(file, dtype="float32", always_2d=True)[0] for file in files])
    np.testing.assert_allclose(session.run(None, {"signals": samples})[0], model.logits(files), atol=1e-3)
    assert model.predict(files) == list(PITCHES) and result["test_accuracy"] == 1
    assert float(session.get_modelmeta().custom_metadata_map["threshold"]) == model.threshold == result["threshold"]
    assert result["macs"] == count(model.graph).macs > 30 * 256 * 8
    assert (run / "model.onnx").stat().st_size <= result["flash"] <= 1.15 * (run / "model.onnx").stat().st_size


def test_tflite_says_that_it_takes_features(run):
    shown = cli("export", run, "--out", run / "model.tflite")
    assert "takes its features" in shown.err and "N = 256" in (run / "model.h").read_text()
    assert nasjax.evaluate(run / "model.tflite").accuracy == 1


def test_a_long_recording_at_another_rate_gets_a_timeline(run, tmp_path):
    save(tmp_path / "a.flac", np.concatenate([tone(pitch + 60, 3, 22050) for pitch in PITCHES.values()]), 22050)
    found = [row for row in table(cli("predict", run, tmp_path / "a.flac").out) if row["accepted"] == "true"]
    assert [row["class"] for row in found] == list(PITCHES)
    np.testing.assert_allclose([[float(row["start"]), float(row["end"])] for row in found], [[0, 3], [3, 6]], atol=0.4)
    (short,) = table(cli("predict", run, run.parent / "data/low/take1.wav").out)
    assert list(short)[1:] == ["class", "probability", "accepted"] and short["class"] == "low"


def test_the_report_shows_the_front_end_and_the_thresholds(run):
    page = nasjax.report.write_report(run).read_text()
    assert "N = 256" in page and "hreshold" in page and str(run.parent) not in page
    assert "26 dB quieter" in page and "false alarms" in page and "rejects 0 of" in page


def test_a_folder_of_long_sounds_is_streamed_by_the_model_and_by_its_c(run, tmp_path):
    save(tmp_path / "long/low/a.wav", np.concatenate([tone(pitch + 60, 3, 8000) for pitch in PITCHES.values()]), 8000)
    assert "TensorRT" in cli("export", run).err and "fine-tuned" not in cli("export", run, "--out", run / "c.c").err
    for model in (run, run / "c.c"):
        scores = json.loads(cli("evaluate", model, "--data", tmp_path / "long", "--split", "all", "--json").out)
        counts = {row["name"]: (row["events"], row["missed"], row["false_alarms"]) for row in scores["events"]}
        assert counts == {"low": (1, 0, 0), "high": (0, 0, 1)} and scores["hours"] == pytest.approx(6 / 3600)


@pytest.mark.slow
def test_a_small_set_is_cross_validated_and_trained_on_whole(tmp_path):
    flags = [
        "--data",
        tones(tmp_path / "data", count=15),
        "--set",
        "auto.seconds=3",
        "--max-params",
        2000,
        "--budget",
        2,
    ]
    cli("search", *flags, "--out", tmp_path / "run")
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert result["validation_examples"] >= 30 - result["test_examples"] - 2 and result["test_accuracy"] == 1
    assert len({row["arch"].split("|")[0] for row in rows(tmp_path / "run/trials.csv")}) == 2
    with pytest.raises(nasjax.InputError):
        nasjax.evaluate(tmp_path / "run", split="validation")


@pytest.mark.slow
def test_the_search_chooses_a_logs_window_and_counts_false_alarms(tmp_path):
    long_log(tmp_path / "log.csv", 8, 1000)
    flags = ["--signal", "--set", "auto.seconds=3", "--max-params", 900, "--budget", 3, "--out", tmp_path / "run"]
    cli("search", "--data", tmp_path / "log.csv", *flags)
    assert {"window" in row["arch"] for row in rows(tmp_path / "run/trials.csv")} == {False, True}
    scores = nasjax.evaluate(tmp_path / "run")
    assert scores.hours == pytest.approx(100 / 3600, rel=0.01) and scores.false_alarms is not None
    assert 'alt="A timeline' in nasjax.report.write_report(tmp_path / "run").read_text()
