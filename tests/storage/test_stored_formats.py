"""Folders written by earlier releases. They are never rewritten."""

import dataclasses
import json
import shutil
import zipfile

import jax
import numpy as np
import optax
import pytest
from PIL import Image

import nasjax
from nasjax.commands.domains import asked_by
from nasjax.data.dataset import origin_of
from nasjax.data.resampling import resampling
from nasjax.settings.config import Config
from nasjax.settings.overrides import as_stored, updated
from nasjax.storage.archives import load_tree
from nasjax.storage.checkpoints import _load
from nasjax.storage.configuration import read_settings
from nasjax.storage.folder import fingerprint
from nasjax.storage.formats import FORMAT, migrate
from nasjax.storage.older.splits import recovered
from nasjax.training import Recipe
from nasjax.training.programs import Programs
from tests import stored_runs
from tests.helpers import ROOT, cli, patterns, rows, said
from tests.storage.sources import sources, sources_of_format_3

FOLDERS = sorted((ROOT / "tests" / "fixtures").glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    yield request.param
    assert "damaged" not in caplog.text


def assert_kept(stored, name, count, file="trials.csv"):
    """With their timings, which a run that started again would not repeat."""
    before, after = (path.read_text().splitlines() for path in (stored / name / file, stored.cwd() / name / file))
    assert len(after) == 1 + count and all(new.startswith(old) for old, new in zip(before, after, strict=False))


def test_every_format_has_a_folder():
    assert [folder.name for folder in FOLDERS] == [f"format-{n + 1}" for n in range(FORMAT)]


def test_the_model_gives_its_logits(stored):
    logits = nasjax.load_model("images").logits(patterns()[0][:6])
    np.testing.assert_allclose(logits, json.loads((stored / "logits.json").read_text()), atol=1e-4)
    assert cli("export", "images").out and cli("report", "images").out
    assert (
        nasjax.load_model("text").test_score == json.loads((stored / "text/result.json").read_text())["test_perplexity"]
    )


@pytest.mark.parametrize("stored", FOLDERS[3:], indirect=True, ids=lambda folder: folder.name)
def test_a_model_of_signals_and_a_language_model_give_their_scores(stored):
    model = nasjax.load_model("signals")
    assert model.background == ("idle",) and model.distance(np.zeros((16, 2))) > 1 > model.distance(
        np.eye(16, 2) * 4 - 2
    )
    wanted = json.loads((stored / "decoder/result.json").read_text())["test_perplexity"]
    assert nasjax.evaluate("decoder").score == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(("name", "budget"), [("images", 6), ("table", 12), ("text", 4), ("e2nas", 3), ("auto", 3)])
@pytest.mark.slow
def test_a_search_goes_on_from_its_checkpoint(stored, name, budget):
    if not (stored / name).exists():
        pytest.skip("this format had no such run")
    cli("resume", name, "--budget", budget)
    assert_kept(stored, name, budget)
    assert read_settings(stored.cwd() / name)["budget"] == budget


def test_a_search_that_stopped_inside_a_round_ends_as_an_unbroken_one(stored):
    (checkpoint,) = (stored / "stopped/checkpoints/search").iterdir()
    assert _load(checkpoint)["arrays"]["piece"] > 0
    cli(*stored_runs.COMMANDS["stopped"], "--out", "stopped")
    assert_kept(stored, "stopped", 4)
    resumed, unbroken = rows("stopped/trials.csv"), rows(stored / "images/trials.csv")
    assert [row["arch"] for row in resumed] == [row["arch"] for row in unbroken]
    np.testing.assert_allclose(*([float(row["loss"]) for row in run] for run in (resumed, unbroken)), rtol=1e-3)


def test_a_table_is_built_on(stored):
    cli("resume", "built", "--budget", 3)
    assert_kept(stored, "built", 3, "table.csv")


def test_a_comparison_is_repeated_in_its_folder(stored):
    cli(*stored_runs.COMMANDS["compare"], "--out", "compare")
    assert_kept(stored, "compare", 24)


@pytest.mark.slow
def test_runs_from_python_go_on(stored):
    stored_runs.python_run("python-run", 4)
    assert_kept(stored, "python-run", 4)
    stored_runs.python_function("python-function", 6)
    assert_kept(stored, "python-function", 6)


def test_a_training_from_python_is_not_repeated(stored, monkeypatch):
    monkeypatch.setattr(Programs, "start", None)
    model = stored_runs.python_train("python-train")
    np.testing.assert_array_equal(
        *(each.weights["head"]["kernel"] for each in (model, nasjax.load_model(stored / "python-train")))
    )


def test_another_run_is_still_told_from_a_stored_one(stored):
    task = dataclasses.replace(stored_runs.task(), flip=True)
    arch, data = stored_runs.SPACE.sample(jax.random.key(0)), nasjax.data.load_images("images.npz")
    with pytest.raises(nasjax.InputError, match="flip"):
        nasjax.train(
            task, Recipe(steps=4, method=optax.adam(0.01)), arch, data, key=jax.random.key(0), directory="python-train"
        )
    with pytest.raises(nasjax.InputError, match="The VAE in e2nas is of NASNet"):
        nasjax.load_vae("e2nas", nasjax.spaces.NASNet())


def test_migrations_run_in_order_from_the_stored_format(monkeypatch, tmp_path):
    monkeypatch.setattr("nasjax.storage.formats.FORMAT", 5)
    chain = {number: lambda content, number=number: {"steps": [*content["steps"], number]} for number in (1, 2, 4)}
    assert migrate({"steps": []}, 2, chain, tmp_path) == {"steps": [2, 4]}
    for version, cause in ((6, "Upgrade nasjax"), (0, "no nasjax writes"), ("2", "no nasjax writes")):
        with pytest.raises(nasjax.InputError, match=cause):
            migrate({}, version, chain, tmp_path)


@pytest.mark.parametrize("name", ["images/seen.npz", "vae.npz"])
def test_the_stray_array_that_an_older_numpy_wrote_is_left_out(name, tmp_path):
    clean = ROOT / "tests/fixtures/format-3" / name
    stray = shutil.copy(clean, tmp_path / "stray.npz")
    with zipfile.ZipFile(stray, "a") as archive, archive.open("allow_pickle.npy", "w") as file:
        np.save(file, False)
    np.testing.assert_equal(*(load_tree(file, ["seen", "vae"], "") for file in (stray, clean)))


def test_the_conventions_of_older_runs_become_settings():
    for folder, has_front_ends in zip(FOLDERS, (False, False, True), strict=False):
        config, plan = as_stored(read_settings(folder / "images"))
        assert config.auto.front_ends == has_front_ends and "sharing." in plan.own_defaults
        assert ("search." in plan.own_defaults) != has_front_ends


def with_fingerprint(asked, wanted):
    return recovered(asked, lambda data: data if fingerprint(data).startswith(wanted) else None)


def test_a_folder_of_images_is_read_as_format_1_read_it(tmp_path):
    """The fingerprints are what that release computed."""
    for index, (image, label) in enumerate(zip(*patterns(60, (40, 50, 3)), strict=True)):
        for folder in (tmp_path / "flat", tmp_path / "split" / ("Training" if index < 45 else "val_set")):
            (folder / "abc"[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(folder / "abc"[label] / f"{index}.png")
    for name, wanted in (("flat", "0d54be1ef0d34d314aa986703ce0f9af"), ("split", "c5f0460d8dc1dd6f7ed8f00cb2545faf")):
        assert with_fingerprint(origin_of(nasjax.data.load_images(tmp_path / name, longest_side=4)).asked, wanted)


def test_runs_of_format_2_get_the_examples_and_splits_that_they_had(tmp_path):
    wanted = {
        "folders": "eddb17a3e415",
        "overlapping": "9b4bd209f647",
        "arrays.npz": "7119f6adcdab",
        "groups.npz": "9cd39ec9b6f5",
        "unknown": "aef87a23811a",
        "known": "477586dced27",
        "logs": "337e213cf099",
    }
    for name, given in sources(tmp_path).items():
        data = said(nasjax.data.load_images, **given)[0]
        assert with_fingerprint(origin_of(data).asked, wanted[name]) and wanted[name] != fingerprint(data)[:12], name
        settings = {f"input.{key}": str(value) for key, value in given.items() if key != "source"}
        config = updated(Config(data=str(given["source"])), settings)
        assert with_fingerprint(asked_by(config), wanted[name]), name


def test_runs_of_format_3_get_the_splits_that_they_had(tmp_path):
    wanted = {"people": "2b48eaebb3cb", "short.csv": "f5d19f5c1432", "long.csv": "6b7839673c65"}
    for name, given in sources_of_format_3(tmp_path).items():
        assert with_fingerprint(origin_of(said(nasjax.data.load_images, **given)[0]).asked, wanted[name]), name


def test_long_signals_of_format_2_keep_the_bytes_of_the_dense_matrix():
    signals = np.random.default_rng(0).normal(size=(20, 5000)).astype(np.float32)
    data = nasjax.data.from_arrays(signals, np.arange(20) % 2, signal=True, size=(1, 1000))
    wanted = {own.tobytes() for own in signals[:, None] @ resampling(5000, 1000).T}

    def if_dense(candidate):
        return candidate if {own.tobytes() for own in candidate.train.images} < wanted else None

    assert recovered(origin_of(data).asked, if_dense) and not {own.tobytes() for own in data.train.images} & wanted


def test_nas_bench_201_is_known_as_in_format_1():
    """The digest is what that release computed."""
    once = nasjax.spaces.limit(nasjax.spaces.NB201(), lambda arch: (arch == 3).sum(), 2)
    assert repr(nasjax.spaces.limit(once, lambda arch: (arch == 2).sum(), 1)).endswith("eecbdccfe8b8c95b")
