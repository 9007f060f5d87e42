"""Folders written by earlier releases. They are never rewritten."""

import json
import shutil

import numpy as np
import pytest

import nasjax
from nasjax.storage.formats import FORMAT
from tests.helpers import ROOT, cli, patterns, rows

FOLDERS = sorted((ROOT / "tests" / "fixtures").glob("format-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return request.param


def test_every_format_has_a_folder():
    assert [folder.name for folder in FOLDERS] == [f"format-{n + 1}" for n in range(FORMAT)]


def test_the_model_gives_its_logits(stored):
    logits = nasjax.load_model("images").logits(patterns()[0][:6])
    np.testing.assert_allclose(logits, json.loads((stored / "logits.json").read_text()), atol=1e-4)
    assert cli("export", "images").out and cli("report", "images").out


@pytest.mark.parametrize(("name", "data", "budget"), [("images", "images.npz", 6), ("table", "table.csv", 12)])
def test_the_run_goes_on_from_its_checkpoint(stored, name, data, budget, caplog):
    before = rows(stored / name / "trials.csv")
    cli("resume", name, "--data", data, "--budget", budget)
    after = rows(f"{name}/trials.csv")
    assert len(after) == budget and [{key: row[key] for key in before[0]} for row in after[: len(before)]] == before
    assert "damaged" not in caplog.text
