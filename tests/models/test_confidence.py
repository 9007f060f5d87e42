"""Calibrated probabilities, the threshold, and timelines."""

import types

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

from nasjax.data.dataset import SignalSource
from nasjax.data.recordings.recording import Recording, Span
from nasjax.models.confidence import HeldOut, sharpening, threshold_for, threshold_for_events
from nasjax.models.evaluation import Predictions
from nasjax.models.events import tally
from nasjax.models.intervals import of_rate
from nasjax.models.timeline import timeline


@pytest.mark.parametrize("temperature", [0.5, 2.5])
def test_the_temperature_is_found_and_the_threshold_misses_a_twentieth(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert sharpening(HeldOut(logits / temperature, labels), False) == pytest.approx(temperature, rel=0.03)
    predictions = Predictions.of(logits, labels)
    missed, accepted = predictions.errors_at(threshold := threshold_for(predictions))
    is_right = logits.argmax(axis=1) == labels
    assert missed / is_right.sum() == pytest.approx(0.05, abs=0.001)
    assert accepted == np.sum(softmax(logits, axis=1).max(axis=1)[~is_right] >= threshold)


def test_the_backgrounds_classes_may_be_confused_and_an_events_threshold_balances_its_errors():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 4, 20_000)
    labels = np.where(odds + rng.logistic(size=len(odds)) > 0, 0, rng.integers(1, 3, len(odds)))
    logits = np.stack([odds, *np.zeros((2, len(odds))) - np.log(2)], axis=1)
    assert sharpening(HeldOut(logits / 2, labels), False, (1, 2)) == pytest.approx(2, rel=0.05)
    assert 0.5 <= threshold_for_events(Predictions.of(logits, labels), (1, 2)) <= 0.65
    assert threshold_for_events(Predictions.of(np.eye(3)[labels] * 9, labels), (1, 2)) == 0.95
    for few in (np.array([0, 1, 1, 2]), np.array([1, 2])):
        doubtful = Predictions.of(np.eye(3)[few] * 1.5, few)
        assert 0.5 <= threshold_for_events(doubtful, (1, 2)) < doubtful.confidence[0] - 0.1


def test_a_timeline_finds_the_changes_and_counts_false_alarms():
    runner = types.SimpleNamespace(signal=SignalSource(16, rate=10), shape=(1, 16, 1), regresses=False, threshold=0.9)
    runner.classes, runner.logits = ("down", "up"), lambda rows: rows.mean(axis=(1, 2)) * [[-3, 3]]
    runner.background, runner.familiar = (), ()
    recording = Recording("", np.repeat([1.0, 0, -1, 1], 100)[:, None], 10)
    found = timeline(runner, recording)
    assert (found[0].start, found[-1].end) == (0, 40)
    assert [each.start for each in found[1:]] == [each.end for each in found[:-1]]
    accepted = [each for each in found if each.accepted]
    assert [each.label for each in accepted] == ["up", "down", "up"]
    np.testing.assert_allclose([each[:2] for each in accepted], [(0, 10), (20, 30), (30, 40)], atol=0.5)
    marked = recording._replace(spans=(Span(0, 100, "up"), Span(100, 150, "down"), Span(200, 400, "down")))
    counts = [(row["events"], row["missed"], row["false_alarms"]) for row in tally(runner, [marked])]
    assert counts == [(2, 1, 0), (1, 0, 1)]
    runner.background = ("up",)
    assert tally(runner, [marked]) == [{"name": "down", "events": 2, "missed": 1, "false_alarms": 0}]


def test_a_word_that_fires_twice_is_one_false_alarm():
    runner = types.SimpleNamespace(
        signal=SignalSource(16), shape=(1, 16, 1), regresses=False, threshold=0.6, familiar=()
    )
    runner.classes, runner.background = ("noise", "yes"), ("noise",)
    runner.logits = lambda rows: (rows[:, 0, -4:].mean(axis=1) - 0.4) * [[-30, 30]]
    values = np.repeat([0.0, 1, 0, 1, 0], [40, 8, 12, 8, 40])[:, None]
    (row,) = tally(runner, [Recording("", values, spans=(Span(40, 68, "yes"),))])
    assert (row["missed"], row["false_alarms"]) == (0, 1)


def test_the_interval_of_a_rate_is_poissons():
    low, high = np.array(of_rate(7, 2.0)) * 2
    assert (stats.poisson.sf(6, low), stats.poisson.cdf(7, high)) == pytest.approx((0.025, 0.025))
