import errno
import os
import random
import shutil
import signal
import time

import filelock
import pytest

from nasjax.workflows import searching
from tests.helpers import cli, finish, rows, start


@pytest.fixture
def search(table_file):
    return [
        "search",
        "--table",
        table_file,
        "--metric",
        "accuracy",
        "--searcher",
        "evolution",
        "--batch",
        1,
        "--budget",
        60,
    ]


def assert_as_undisturbed(search, folder):
    cli(*search, "--out", folder)
    cli(*search, "--out", folder.with_name("undisturbed"))
    assert rows(folder / "trials.csv") == rows(folder.with_name("undisturbed") / "trials.csv")


def newest(folder):
    return max((int(path.name) for path in folder.glob("checkpoints/search/*") if path.name.isdecimal()), default=-1)


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments(kills, search, tmp_path):
    """Nearly all of this search's time goes to saving, so that is where most kills fall."""
    chance, folder = random.Random(kills), tmp_path / "run"
    for _ in range(kills):
        before, process = newest(folder), start(*search, "--out", folder)
        while process.poll() is None and newest(folder) == before:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.03))
        process.kill()
        finish(process, -signal.SIGKILL)
    assert_as_undisturbed(search, folder)


@pytest.mark.parametrize("damage", ["emptied", "flipped", "missing"])
def test_a_damaged_newest_checkpoint(damage, search, tmp_path, caplog):
    folder = tmp_path / "run"
    cli(*search, "--budget", 9, "--out", folder)
    for path in filter(
        lambda path: path.is_file(), list((folder / "checkpoints" / "search" / str(newest(folder))).rglob("*"))
    ):
        content = path.read_bytes()
        path.write_bytes(content[:-9] + bytes(255 - byte for byte in content[-9:]) if damage == "flipped" else b"")
        if damage == "missing":
            path.unlink()
    assert_as_undisturbed([*search, "--budget", 12], folder)
    assert "damaged" in caplog.text


def test_a_full_disk(search, tmp_path, monkeypatch):
    folder, calls = tmp_path / "run", iter(range(7))

    def fsync(_):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in cli(*search, "--out", folder, code=1).err
    assert len(rows(folder / "trials.csv")) == 3 and not list(folder.glob(".*partial"))
    assert_as_undisturbed([*search, "--budget", 12], folder)


def test_a_second_process_is_refused(search, tmp_path):
    (tmp_path / "run").mkdir()
    with filelock.FileLock(tmp_path / "run" / ".lock"):
        assert "Another process" in finish(start(*search, "--out", tmp_path / "run"), 2).err


def test_running_out_of_memory_names_the_settings(monkeypatch, tmp_path):
    import jax.numpy as jnp

    monkeypatch.setattr(searching, "search", lambda *_: jnp.zeros((2**25, 2**25)).block_until_ready())
    assert "batch_size" in cli("search", "--out", tmp_path, code=1).err


def test_a_newer_format_and_a_strangers_files_are_refused(search, tmp_path):
    folder = tmp_path / "run"
    cli(*search, "--budget", 2, "--out", folder)
    (folder / "config.toml").write_text((folder / "config.toml").read_text().replace("format = 2", "format = 99"))
    assert "Upgrade nasjax" in cli("resume", folder, code=2).err
    (folder / "config.toml").unlink()
    shutil.rmtree(folder / "checkpoints")
    assert "nothing is overwritten" in cli(*search, "--out", folder, code=2).err


def test_an_edited_configuration_and_a_lower_budget_are_refused(search, tmp_path):
    folder = tmp_path / "run"
    cli(*search, "--budget", 4, "--out", folder)
    assert "already has 4 rows" in cli("resume", folder, "--budget", 3, code=2).err
    (folder / "config.toml").write_text((folder / "config.toml").read_text().replace("seed = 0", "seed = 1"))
    assert "seed is 0 there and 1 here" in cli("resume", folder, code=2).err
