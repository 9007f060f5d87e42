"""From unbalanced classes and a device's limits to a checked file, and on to an added class."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from sklearn import metrics

import nasjax
from nasjax.commands.earlier import Earlier
from nasjax.commands.planning import prepare
from nasjax.data.seen import Home
from nasjax.data.signatures import contents
from nasjax.models.evaluation import Predictions
from nasjax.settings.presets import resolve
from tests.export.test_integers import in_micro
from tests.helpers import BRIEF, cli, patterns, rows

LIMITS = ["--deploy", "tflite", "--max-flash", "12kB", "--max-ram", "9KiB", "--max-latency", "1s"]
BOARD = "def measure(path):\n    return path.stat().st_size / 12_000\n"


def save(folder, images, labels, first=0):
    for index, (image, label) in enumerate(zip(images, labels, strict=True), first):
        (folder / f"<{label}>").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"<{label}>" / f"{index}.png")
    return folder


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    images, labels = patterns(300, (12, 12, 3))
    kept = (labels > 0) | (np.arange(300) < 90)
    return save(tmp_path_factory.mktemp("photos"), images[kept], labels[kept])


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    folder, board = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("board") / "board.py"
    board.write_text(BOARD)
    flags = [*BRIEF, *LIMITS, "--budget", 2, "--latency-function", f"{board}:measure"]
    shown = cli("search", "--data", photos, *flags, "--out", folder)
    assert "unbalanced" in shown.err and "balanced: " in shown.out and "as tflite" in shown.out
    return folder


def test_the_file_keeps_the_limits_fills_one_and_runs_in_its_arena(run):
    facts, result = json.loads(cli("export", run, "--json").out), result_of(run)
    content = (run / "model.tflite").read_bytes()
    assert facts["flash"] == len(content) <= result["flash"] <= 12_000 and result["ram"] <= 9 * 1024
    assert 0.7 < result["latency"] == pytest.approx(len(content) / 12_000, rel=0.05)
    assert all(int(row["flash"]) <= 12_000 and int(row["ram"]) <= 9 * 1024 for row in rows(run / "trials.csv"))
    assert f"MODEL_ARENA_SIZE {result['ram']}\n" in (run / "model.h").read_text()
    test = Earlier(run).examples.test
    outputs = in_micro(content, result["ram"], (test.images - 128).view(np.int8))
    assert np.mean(outputs.argmax(axis=1) == test.labels) == facts["score"] == result["test_accuracy"] > 0.9
    assert "over the run's limit" in cli("export", run, "--out", run / "float.onnx").err


def test_evaluate_finds_the_test_split_of_the_models_own_source_and_takes_all_of_another(run, photos, tmp_path):
    file = cli("export", run, "--int8", "--out", run / "integers.onnx").out.strip()
    own = nasjax.evaluate(run)
    assert own.accuracy == result_of(run)["test_accuracy"] and own.examples == 34
    for model in (run, file, nasjax.load_model(run)):
        assert nasjax.evaluate(model, photos).examples == own.examples
    images, labels = patterns(9, (24, 24, 3), seed=1)
    found = json.loads(
        cli("evaluate", file, "--data", save(tmp_path / "new", images[labels > 0], labels[labels > 0]), "--json").out
    )
    assert found["confusion"] == [[0, 0, 0], [0, 3, 0], [0, 0, 3]] and found["balanced_accuracy"] == 1
    assert "Confusion matrix" in cli("evaluate", run).out
    assert "6 examples" in cli("evaluate", file, "--data", tmp_path / "new", "--set", "input.skip_damaged=true").out
    assert "left out, because the model was trained" in cli("evaluate", run, "--split", "validation").err
    assert "no class <7>" in cli("evaluate", run, "--data", save(tmp_path / "new", images[:1], [7]), code=2).err
    (tmp_path / "cut.tflite").write_bytes(b"0000TFL3")
    assert "damaged" in cli("evaluate", tmp_path / "cut.tflite", "--data", photos, code=2).err


def test_the_test_pictures_are_decoded_alone_unless_one_is_renamed(run, photos):
    whole, quick, slow = Earlier(run).unchanged_data.test, Earlier(run), Earlier(run)
    test, origin = quick.tested
    np.testing.assert_equal(test, whole)
    assert "unchanged_data" not in vars(quick)
    first = photos / origin.manifest.file[0]
    renamed = first.rename(first.with_stem("renamed"))
    try:
        np.testing.assert_equal(slow.tested[0], whole)
    finally:
        renamed.rename(first)


def test_the_report_is_of_the_delivered_model(run):
    page = nasjax.report.write_report(run).read_text()
    for part in (
        "Confusion matrix",
        "Training curves",
        "confident mistakes",
        "of 12,000 bytes",
        "load_model",
        "&lt;0&gt;",
    ):
        assert part in page
    assert "<0>" not in page and float(rows(run / "curves.csv")[-1]["step"]) == 40


def test_train_keeps_the_limits_and_an_impossible_one_names_the_smallest(run, photos, tmp_path):
    wider = "12px | stem 64 | 1x plain3 64"
    flags = ["--arch", wider, "--latency-function", "none", "--set", "max_latency=none", "--out", tmp_path / "a"]
    assert "over the limit of 12,000 bytes" in cli("train", run, *flags, code=2).err
    message = cli(
        "search", "--data", photos, "--deploy", "tflite", "--max-flash", "1kB", "--out", tmp_path / "a", code=2
    ).err
    least = int(message.split("smallest found is ")[1].split(".")[0])
    parts = prepare(resolve({"data": str(photos), "deploy": "tflite", "max_flash": least}))
    smallest = parts.strategy().filler(parts.problem, parts.budget).smallest
    assert parts.problem.counted(smallest)["flash"] <= least and not (tmp_path / "a").exists()


def test_going_on_with_an_added_class_scores_nothing_that_was_trained_on(run, photos, tmp_path):
    more = shutil.copytree(photos, tmp_path / "more")
    save(more, *patterns(60, (12, 12, 3), seed=2), first=1000)
    save(more, 255 - patterns(180, (12, 12, 3), seed=3)[0][::3], ["-"] * 60)
    # At the default rate, 60 steps turn a kernel too far to recognise it.
    flags = [
        "--set",
        "final.steps=60",
        "--set",
        "final.rate=0.015",
        "--set",
        "auto.choose=",
        "--set",
        "max_latency=none",
    ]
    cli("search", "--from", run, "--data", more, *flags, "--out", tmp_path / "run")
    before, after = (Earlier(folder) for folder in (run, tmp_path / "run"))
    then, now = (each.seen.signatures.digests[each.seen.homes == Home.TRAIN] for each in (before, after))
    assert np.isin(then, now).all()
    held = after.seen.signatures.digests[after.seen.homes == Home.VALIDATION]
    assert len(held) and not np.isin([*held, *contents(after.examples.test.images)], now).any()
    result, old, new = result_of(tmp_path / "run"), nasjax.load_model(run), nasjax.load_model(tmp_path / "run")
    assert new.classes == ("<->", *old.classes) and result["test_accuracy"] > 0.9 and result["flash"] <= 12_000
    kernels = [model.weights["stem"]["kernel"].ravel() for model in (old, new)]
    assert np.corrcoef(*kernels)[0, 1] > 0.5


def test_the_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    true, outputs = rng.choice(4, 200, p=[0.6, 0.3, 0.05, 0.05]), rng.normal(size=(200, 4))
    scores, predicted = Predictions.of(outputs, true).scores("abcd"), outputs.argmax(axis=1)
    np.testing.assert_array_equal(scores.confusion, metrics.confusion_matrix(true, predicted))
    assert scores.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(true, predicted))
    figures = [[row[name] for row in scores.classes] for name in ("precision", "recall", "f1", "examples")]
    np.testing.assert_allclose(figures, metrics.precision_recall_fscore_support(true, predicted))
    assert scores.interval == pytest.approx(
        binomtest(int((true == predicted).sum()), 200).proportion_ci(method="wilson")
    )
    numbers = outputs + rng.normal(size=(200, 4))
    scores = Predictions.of(outputs, numbers).scores("abcd")
    assert (scores.r2, scores.mae) == pytest.approx(
        (metrics.r2_score(numbers, outputs), metrics.mean_absolute_error(numbers, outputs))
    )


@pytest.mark.parametrize(
    ("name", "text", "amount"),
    [
        ("max_flash", "45kB", 45_000),
        ("max_ram", "1.5 KiB", 1536),
        ("max_latency", "300µs", 3e-4),
        ("max_latency", "2ms", 2e-3),
    ],
)
def test_amounts_have_units(name, text, amount):
    assert getattr(resolve({name: text}).config, name) == amount
    with pytest.raises(nasjax.InputError, match=name.replace("_", "-")):
        resolve({name: "2 parsecs"})
