import types

import numpy as np
import pytest

from nasjax.runs import jobs
from nasjax.training.trainer import Training


def paced(monkeypatch, seconds_of_a_step, planned, spare_steps=0, **limits):
    """Give the steps and the seconds of a training that is to end after 100 seconds, on a made-up clock."""
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(jobs, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    pacer = jobs._Pacer(jobs.Job(None, None, planned, ends_at=100.0, **limits), 0, spare_steps)
    training = Training(None, None, np.int32(0), np.int32(planned), None, None)
    while training.step < int(training.steps):
        clock.now += seconds_of_a_step(clock.now)
        training = pacer.paced(training._replace(step=training.step + 1))
    return int(training.step), clock.now


@pytest.mark.parametrize("planned", [100, 1000, 5000])
def test_a_training_ends_on_time_whatever_was_planned(monkeypatch, planned):
    assert paced(monkeypatch, lambda now: 0.125, planned) == (800, 100)


@pytest.mark.parametrize("from_second", [10, 40, 70, 82])
def test_a_machine_that_slows_by_half_is_at_most_five_percent_late(monkeypatch, from_second):
    _, seconds = paced(monkeypatch, lambda now: 0.1 if now < from_second else 0.15, 1000)
    assert 99 < seconds < 105


@pytest.mark.parametrize("from_second", [3, 26, 56])
def test_a_machine_that_falls_to_a_third_of_its_speed_is_noticed_by_the_clock(monkeypatch, from_second):
    _, seconds = paced(monkeypatch, lambda now: 0.1 if now < from_second else 0.3, 1000)
    assert 99 < seconds < 105


def test_the_scores_get_their_time_and_the_epochs_stay_a_bound(monkeypatch):
    assert paced(monkeypatch, lambda now: 0.125, 1000, spare_steps=80) == (720, 90)
    assert paced(monkeypatch, lambda now: 0.125, 200, most_steps=300)[0] == 300
