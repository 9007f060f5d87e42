"""The default on a user's images: a search of whole networks."""

import json
import re
import signal
import time

import numpy as np
import onnxruntime
import pytest

import nasjax
from nasjax.commands.planning import prepare
from nasjax.settings.presets import resolve
from nasjax.strategies import winner
from tests.helpers import BRIEF, cli, finish, patterns, rows, start


def saved(folder, images, labels):
    np.savez(folder / "images.npz", images=images.astype(np.uint8), labels=labels)
    return folder / "images.npz"


def result_of(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("data"), *patterns(240, (12, 12, 3)))


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert "Best network: 12px" in cli("search", "--data", images, *BRIEF, "--max-params", 3000, "--out", folder).out
    return folder


def test_candidates_fill_the_limit_and_survivors_go_on_from_their_weights(run):
    result, trials, rung = result_of(run), rows(run / "trials.csv"), rows(run / "remeasured.csv")
    assert len(trials) == 3 and all(2400 < int(row["params"]) <= 3000 for row in trials) and trials[2]["forecast"]
    best, second, _ = (row["trial"] for row in sorted(trials, key=lambda row: -float(row["signal"])))
    assert {row["trial"] for row in rung} == {"0", second if best == "0" else best}
    # The rung is as long as a trial, so only weights that were kept explain a much lower loss.
    assert all(float(row["loss"]) < 0.8 * float(trials[int(row["trial"])]["loss"]) for row in rung)
    # The first template wins unless it is beaten by more than chance, which on 36 examples is a sixth of its loss.
    losses = {row["trial"]: -float(row["signal"]) * (5 / 6 if row["trial"] == "0" else 1) for row in rung}
    assert str(result["best"]["trial"]) == min(losses, key=losses.get) and result["test_accuracy"] > 0.9


def test_the_other_commands(run, images, tmp_path):
    model, test = nasjax.load_model(run), nasjax.data.load_images(images).test
    logits = model.logits(test.images)
    assert (logits.argmax(axis=1) == test.labels).mean() == result_of(run)["test_accuracy"]
    session = onnxruntime.InferenceSession(cli("export", run).out.strip())
    np.testing.assert_allclose(session.run(None, {"images": test.images})[0], logits, atol=1e-4)
    assert json.loads(cli("describe", model.arch, "--classes", 3, "--json").out)["params"] == result_of(run)["params"]
    assert len(cli("predict", run, images).out.splitlines()) == 241
    assert 'alt="Architecture 1"' in nasjax.report.write_report(run).read_text()
    cli("train", run, "--no-flip", "--out", tmp_path)
    assert result_of(tmp_path)["best"]["arch"] == model.arch and not result_of(tmp_path)["augmentation"]["flip"]


def test_the_delivered_weights_never_see_the_held_back_slice(images):
    parts = prepare(resolve({"data": str(images)}))
    final = winner.final_data(parts.problem.data, parts.methods())
    train, held, validation = (
        {image.tobytes() for image in split.images}
        for split in (final.train, final.validation, parts.problem.data.validation)
    )
    assert held and held < validation and not held & train and validation - held <= train


@pytest.mark.parametrize(
    ("epochs", "method", "rate", "calm"),
    [
        (50, "muon", 0.04, 0),
        (80, "muon", 0.04, 8),
        (400, "muon", 0.08, 10),
        (1600, "muon", 0.12, 10),
        (400, "sgd", 0.04, 10),
    ],
)
def test_a_very_long_training_gets_a_higher_rate_and_no_longer_calm_end(images, epochs, method, rate, calm):
    final = {"epochs": epochs, "batch_size": 4, "method": method}
    parts = prepare(resolve({"data": str(images), "final": final}))
    arch = parts.problem.network.space.parse("12px | stem 8 | 1x plain3 8 pool")
    trainer = winner.final(parts.timetable, ("crop",), arch).trainer
    assert trainer.recipe.rate == pytest.approx(rate)
    assert trainer.task.calm * epochs == pytest.approx(calm, abs=0.01)
    assert winner.shifting(parts.methods().trial, ("crop",), parts.problem, arch).recipe.rate == 0.04


@pytest.mark.parametrize(
    ("settings", "preset"),
    [
        ({}, "auto"),
        ({"max_params": 9, "searcher": "bonas", "input.flip": True, "final.steps": 5}, "auto"),
        ({"final.drop_path": 0, "search.lanes": 2, "device.branch_free": False, "e2nas.b": 5}, "auto"),
        ({"data": "digits"}, "quick"),
        ({"data": "digits", "space": "convnet"}, "auto"),
        ({"data": "book.txt"}, "small"),
        ({"arch": "9px | stem 4 | 1x plain3 4"}, "auto"),
        *(
            ({name: value}, "small")
            for name, value in [("space", "nb201"), ("final.channels", 4), ("evaluator", "alone")]
        ),
        *(
            ({name: value}, "small")
            for name, value in [("searcher", "e2nas"), ("cell.nodes", 3), ("sharing.references", 0)]
        ),
    ],
    ids=str,
)
def test_which_preset_is_the_default(settings, preset):
    assert resolve({"data": "photos"} | settings).config.preset == preset


def test_flip_and_no_flip_are_binding():
    assert "flip" in resolve({"data": "photos"}).config.auto.choose
    for flip in (True, False):
        config = resolve({"data": "photos"}, {"input.flip": flip}).config
        assert (config.input.flip, config.auto.choose) == (flip, ("crop", "turn", "half_turn", "colour"))


def test_turn_is_binding_for_half_turns_too():
    assert resolve({"data": "photos"}, {"input.turn": False}).config.auto.choose == ("crop", "flip", "colour")


def search_briefly(folder, images, labels, seconds):
    flags = ["--set", f"auto.seconds={seconds}", "--budget", 4, "--confirm", 0]
    cli("search", "--data", saved(folder, images, labels), *flags, "--out", folder / "run")


@pytest.mark.slow
def test_mirror_images_are_told_apart(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    images = rng.integers(0, 120, (400, 16, 16, 1)) + 130 * np.eye(16)[None, :, :, None]
    images[labels == 1] = images[labels == 1, :, ::-1]
    search_briefly(tmp_path, images, labels, seconds=6)
    result = result_of(tmp_path / "run")
    assert result["test_accuracy"] > 0.95 and not result["augmentation"]["flip"] and not result["augmentation"]["turn"]


@pytest.mark.slow
def test_fine_detail_of_large_images_is_kept(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    stripes = np.stack(np.indices((128, 128)) % 2)[labels]
    images = (rng.integers(0, 150, (300, 128, 128)) + 40 * stripes)[..., None]
    search_briefly(tmp_path, images, labels, seconds=24)
    assert result_of(tmp_path / "run")["test_accuracy"] > 0.95


@pytest.mark.slow
def test_killed_five_times_it_gives_the_same_trials_and_model(run, images, tmp_path):
    words = ["search", "--data", images, *BRIEF, "--max-params", 3000, "--out", tmp_path]
    words += ["--set", "checkpoint_seconds=0"]

    def checkpoints():
        return {path for path in tmp_path.glob("checkpoints/*/*") if path.name.isdecimal()}

    # Of the ten that the run writes.
    for count in (1, 2, 2, 1, 2):
        seen, process = checkpoints(), start(*words)
        # Old checkpoints are deleted, so each new one is counted when it appears.
        wanted = len(seen) + count
        while process.poll() is None and len(seen) < wanted:
            seen |= checkpoints()
            time.sleep(0.002)
        process.kill()
        finish(process, -signal.SIGKILL)
    cli(*words)
    assert [rows(tmp_path / name) for name in ("trials.csv", "remeasured.csv")] == [
        rows(run / name) for name in ("trials.csv", "remeasured.csv")
    ]
    np.testing.assert_equal(*(nasjax.load_model(folder).weights for folder in (run, tmp_path)))


@pytest.mark.parametrize(("flags", "least"), [([], 20), (["--space", "nb201"], 45)])
def test_a_time_limit_that_is_too_short_is_refused_with_one_that_would_do(images, tmp_path, flags, least):
    message = cli("search", "--data", images, *flags, "--time-limit", 15, "--out", tmp_path / "run", code=2).err
    assert int(re.search(r"15 is too short .* Give (\d+) seconds or more", message)[1]) > least
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_without_the_cpp_kernels_and_with_a_time_limit(images, tmp_path):
    flags = ["--max-params", 1000, "--set", "device.kernels=xla", "--time-limit", 40]
    cli("search", "--data", images, *flags, "--out", tmp_path)
    steps = result_of(tmp_path)["steps"]
    cli("resume", tmp_path)
    assert result_of(tmp_path)["steps"] == steps and result_of(tmp_path)["test_accuracy"] > 0.9


@pytest.mark.slow
def test_a_table_and_a_front(images, tmp_path):
    flags = ["--max-macs", 50_000, "--budget", 2, "--set", "final.steps=5", "--set", "auto.choose="]
    cli("table", "build", "--data", images, *flags, "--out", tmp_path / "table")
    table = nasjax.data.load_table(tmp_path / "table" / "table.csv")
    assert isinstance(table.space.base, nasjax.spaces.ConvNet) and 40_000 < table.column("macs").max() <= 50_000
    flags = ["--pareto", "params", "--confirm", 0, "--no-train"]
    flags += ["--set", "proposal.initial=2", "--set", "proposal.pool_size=100"]
    cli("search", "--data", images, *BRIEF, *flags, "--out", tmp_path / "front")
    assert len(result_of(tmp_path / "front")["front"]) >= 1
