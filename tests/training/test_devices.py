import json
import socket

import numpy as np
import pytest

from tests.helpers import TINY, assert_close, cli, finish, rows, start

FOUR = {"JAX_NUM_CPU_DEVICES": "4"}


def on_two_processes(*words, **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = {"NASJAX_PROCESSES": "2", "NASJAX_COORDINATOR": f"127.0.0.1:{probe.getsockname()[1]}"}
    processes = [start(*words, NASJAX_PROCESS=number, **cluster, **options) for number in "01"]
    try:
        return list(map(finish, processes))
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_one_device_four_devices_and_two_processes_give_one_update(tmp_path):
    script = {"module": "tests.training.one_update"}
    finish(start(tmp_path / "1.npz", **script))
    finish(start(tmp_path / "4.npz", **script, **FOUR))
    on_two_processes(tmp_path / "2.npz", **script)
    one, *others = (dict(np.load(tmp_path / f"{count}.npz")) for count in (1, 4, 2))
    assert [each.pop("devices") for each in (one, *others)] == [1, 4, 2]
    for other in others:
        assert_close(other, one, 1e-3)


@pytest.mark.slow
def test_a_search_ends_on_two_processes_with_one_writer(tmp_path):
    first, second = on_two_processes("search", *TINY, "--out", tmp_path)
    assert "Test accuracy" in first.out and "Best cell" not in second.out
    before = rows(tmp_path / "trials.csv")
    on_two_processes("resume", tmp_path, "--budget", 6)
    assert rows(tmp_path / "trials.csv")[:4] == before
    assert (
        len(rows(tmp_path / "trials.csv")) == 6 and json.loads((tmp_path / "result.json").read_text())["test_accuracy"]
    )


@pytest.mark.slow
def test_a_checkpoint_moves_between_one_device_and_four(tmp_path):
    search = ["search", *TINY, "--confirm", 0, "--no-train"]
    cli(*search, "--budget", 6, "--out", tmp_path / "whole")
    finish(start(*search, "--budget", 2, "--out", tmp_path / "moved", **FOUR))
    cli("resume", tmp_path / "moved", "--budget", 4)
    finish(start("resume", tmp_path / "moved", "--budget", 6, **FOUR))
    whole, moved = (rows(tmp_path / name / "trials.csv") for name in ("whole", "moved"))
    assert [row["arch"] for row in moved] == [row["arch"] for row in whole]
    np.testing.assert_allclose([float(row["loss"]) for row in moved], [float(row["loss"]) for row in whole], rtol=1e-2)
