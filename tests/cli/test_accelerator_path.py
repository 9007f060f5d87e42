"""What `auto` does on an accelerator, forced on a CPU."""

import json
import shutil

import jax
import numpy as np
import pytest

import nasjax
from nasjax.commands import device_plan
from nasjax.commands.planning import opened, prepare
from nasjax.compiling import remembering
from nasjax.runs import jobs
from nasjax.runs.session import Session
from nasjax.searchers import Batch
from nasjax.settings.presets import resolve
from nasjax.storage.configuration import read_settings
from nasjax.training import programs
from nasjax.training.devices import place
from tests.helpers import cli, finish, patterns, rows, start

#: Few candidates, which keep the frame small.
SETTINGS = {"preset": "auto", "device.branch_free": True, "max_params": 600, "budget": 4, "batch": 2, "confirm": 2}
SETTINGS |= {"search.steps": 6, "search.batch_size": 16, "final.steps": 40, "auto.choose": "", "auto.candidates": 4}
FLAGS = [word for name, value in SETTINGS.items() for word in ("--set", f"{name}={value}")]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "images.npz"
    np.savez(path, **dict(zip(("images", "labels"), patterns(240, (8, 8, 3)), strict=True)))
    return path


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    """The folder, and the names of the functions that were compiled."""
    folder, compiled = tmp_path_factory.mktemp("run"), []

    def note(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(fun_name)

    programs._programs = remembering(programs.Programs, programs._KEPT)
    jax.monitoring.register_event_duration_secs_listener(note)
    cli("search", "--data", images, *FLAGS, "--out", folder)
    jax.monitoring.unregister_event_duration_listener(note)
    return folder, compiled


@pytest.mark.slow
def test_one_program_serves_the_trials_and_the_halving_and_another_the_winner(run):
    folder, compiled = run
    assert len({row["arch"] for row in rows(folder / "trials.csv")}) == 4 and len(rows(folder / "remeasured.csv")) == 2
    assert [sum(name in each for each in compiled) for name in ("advance_alone", "validate")] == [2, 2]
    assert read_settings(folder)["plan"]["lanes"] == 2
    assert json.loads((folder / "result.json").read_text())["test_accuracy"] > 0.9


@pytest.mark.slow
def test_no_step_moves_data_unasked(run, images, tmp_path):
    parts = prepare(resolve({"data": str(images)}, SETTINGS), tmp_path)
    strategy, key = parts.strategy(), jax.random.key(0)
    evaluator = next(strategy.search(parts.problem, parts.budget)).search.evaluator
    archs, trainer = strategy.candidates_for(parts.timetable)[1][:2], strategy.framed(parts.problem, parts.budget)
    state, batch = place((evaluator.init(key, 2), Batch(archs, np.ones(2, bool))))
    with jax.transfer_guard("disallow"):
        for index in range(evaluator.steps(2)):
            state = evaluator.step(state, batch, index, parts.problem.data)
        (trained,), _ = jobs.train_each(Session(), "", "", trainer, [jobs.Job(archs, key, 6)], parts.problem.data)
    np.testing.assert_allclose([row["loss"] for row in trained], state.measured[1], rtol=1e-5)


@pytest.mark.slow
def test_it_resumes_and_agrees_on_four_devices(run, images, tmp_path):
    whole, words = rows(run[0] / "trials.csv"), ["search", "--data", images, *FLAGS, "--set", "budget=2", "--no-train"]
    cli(*words, "--out", tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "four")
    cli("resume", tmp_path / "one", "--budget", 4)
    assert rows(tmp_path / "one" / "trials.csv") == whole
    finish(start("resume", tmp_path / "four", "--budget", 4, JAX_NUM_CPU_DEVICES="4"))
    found, wanted = (nasjax.report.load_result(folder).trials for folder in (tmp_path / "four", run[0]))
    assert [trial.arch for trial in found] == [trial.arch for trial in wanted]
    np.testing.assert_allclose(*([trial.columns["loss"] for trial in each] for each in (found, wanted)), rtol=1e-2)


@pytest.mark.slow
def test_lanes_follow_the_memory_unless_given_and_a_folder_keeps_its_plan(tmp_path, monkeypatch):
    def planned(memory, **settings):
        monkeypatch.setattr(device_plan, "device_memory", lambda: memory)
        small = {"data": "digits", "final.cells": 1, "search.cells": 1, "cell.operations": "dil_conv_3x3"}
        return prepare(resolve(small, settings, accelerated=True), tmp_path)

    roomy = planned(2**40)
    each = device_plan.lane_bytes(roomy.methods().trial, roomy.problem.data)
    assert roomy.plan.lanes == roomy.config.batch == 8 and roomy.plan.dispatch > 1
    assert (
        planned(5 * each).plan.lanes == 2
        and planned(1).plan.lanes == 1
        and planned(1, **{"search.lanes": 3}).plan.lanes == 3
    )
    with opened(roomy, tmp_path, False):
        assert planned(1).plan == roomy.plan
    assert resolve({"data": "digits"}).most_lanes is None


def test_a_table_of_convnets_is_planned_on_a_device_that_tells_its_memory(images, tmp_path, monkeypatch):
    monkeypatch.setattr(device_plan, "device_memory", lambda: 2**34)
    assert prepare(resolve({"data": str(images), "command": "table build"}, accelerated=True), tmp_path).plan.lanes == 1
