import json
import math
import signal
import time

import numpy as np
import pytest

from nasjax.commands import time_limit
from nasjax.data import load_table
from nasjax.storage.configuration import read_settings
from tests.helpers import cli, finish, rows, start


@pytest.fixture
def options(tmp_path):
    (tmp_path / "book.txt").write_text("the cat sat on the mat\nand a dog ran\n" * 40)
    sizes = [
        f"{stage}.{setting}"
        for stage in ("search", "final")
        for setting in ("hidden=8", "steps=60", "method=adam", "rate=0.05", "batch_size=4")
    ]
    settings = [*sizes, "input.length=5", "cell.nodes=3"]
    return [
        "--data",
        tmp_path / "book.txt",
        "--space",
        "recurrent",
        "--preset",
        "quick",
        *(word for text in settings for word in ("--set", text)),
    ]


SEARCH = ["search", "--searcher", "random", "--budget", 6, "--batch", 3]


@pytest.mark.slow
def test_a_search_minimises_perplexity_and_resumes_bit_for_bit(options, tmp_path):
    assert "Test perplexity" in cli(*SEARCH, *options, "--out", tmp_path / "whole").out
    result = json.loads((tmp_path / "whole" / "result.json").read_text())
    assert result["best"]["score"] == min(row["score"] for row in result["confirmed"]) and result["test_perplexity"] < 4

    process = start(*SEARCH, *options, "--out", tmp_path / "stopped")
    while process.poll() is None and not (tmp_path / "stopped" / "trials.csv").exists():
        time.sleep(0.005)
    process.send_signal(signal.SIGINT)
    assert f"nasjax resume {tmp_path / 'stopped'}" in finish(process, 130).err
    cli("resume", tmp_path / "stopped")
    assert rows(tmp_path / "stopped" / "trials.csv") == rows(tmp_path / "whole" / "trials.csv")

    cli("train", "--arch", result["best"]["arch"], *options, "--out", tmp_path / "alone")
    assert json.loads((tmp_path / "alone" / "result.json").read_text())["test_perplexity"] == result["test_perplexity"]
    assert "language model" in cli("export", tmp_path / "alone", code=2).err


@pytest.mark.slow
def test_a_time_limit_becomes_step_counts_that_repeat_the_run(options, tmp_path, monkeypatch):
    monkeypatch.setitem(time_limit._LEAST_SECONDS, "cells", -math.inf)
    timed = [*SEARCH, *options, "--time-limit", "1s", "--out", tmp_path / "a"]
    assert "time limit was reached after 3 trials" in cli(*timed).out
    config = read_settings(tmp_path / "a")
    assert config["plan"]["budget"] == 6 and config["plan"]["search_steps"] < 60 and config["plan"]["final_steps"] < 60
    assert "time limit was reached after 3 trials" in cli(*timed).out
    assert read_settings(tmp_path / "a") == config
    cli("search", "--config", tmp_path / "a" / "config.toml", "--out", tmp_path / "b")
    assert rows(tmp_path / "b" / "trials.csv")[:3] == rows(tmp_path / "a" / "trials.csv")


def test_shards_and_a_resumed_build_give_the_whole_table(options, tmp_path):
    build = ["table", "build", *options, "--repeats", 2, "--set", "final.lanes=2"]
    cli(*build, "--budget", 3, "--out", tmp_path / "whole")
    first_job = (tmp_path / "whole" / "table.csv").read_text().splitlines()[:3]
    cli("resume", tmp_path / "whole", "--budget", 5)
    assert (tmp_path / "whole" / "table.csv").read_text().splitlines()[:3] == first_job
    for number in (1, 2):
        cli(*build, "--budget", 5, "--shard", f"{number}/2", "--out", tmp_path / str(number))
    (tmp_path / "joined.csv").write_text("".join((tmp_path / number / "table.csv").read_text() for number in "12"))
    whole, joined = load_table(tmp_path / "whole" / "table.csv"), load_table(tmp_path / "joined.csv")
    assert len(whole.archs) == 5 and whole.archs == joined.archs
    np.testing.assert_array_equal(whole.column("val_perplexity"), joined.column("val_perplexity"))
    first, second = (whole.column(f"val_perplexity_{seed}") for seed in (0, 1))
    np.testing.assert_allclose((first + second) / 2, whole.column("val_perplexity"), rtol=1e-6)
    assert (first != second).all()
