"""The room that sounds train in, a sensor's tilt, and the classes that are no event."""

import dataclasses
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from nasjax import InputError
from nasjax.data import from_arrays
from nasjax.data.background import background_of
from nasjax.data.dataset import SignalSource, Split
from nasjax.graph.spectra import FLOOR, Bands
from nasjax.models.conditions import changed
from nasjax.strategies.winner import final_data
from nasjax.training import Classification, room
from nasjax.training.signal_changes import SignalChanges, turned

WORD, HUM, UNKNOWN = range(3)


@pytest.mark.parametrize("is_log", [True, False])
def test_a_word_keeps_its_label_only_while_it_is_in_the_window(is_log, monkeypatch):
    monkeypatch.setattr(room, "_RECOLOURED", 0)
    monkeypatch.setattr(room, "_STRETCH", 0)
    monkeypatch.setattr(room, "_BEND", 0)
    powers = np.zeros((2, 1, 40, 8), "f")
    powers[WORD, 0, 15:25, 1], powers[HUM, 0, :, 6] = 1, 1
    features = np.log(powers + FLOOR) if is_log else (powers + FLOOR) ** 0.125
    made, rows = room.Room(32, 16, Bands(8, 1, 16), is_log, (HUM, UNKNOWN), (HUM,)), np.arange(4000) % 2
    split = Split(features, np.arange(2))
    found, labels = map(
        np.asarray, jax.jit(made.apply, static_argnums=4)(jax.random.key(0), features[rows], rows, split, 3)
    )
    np.testing.assert_allclose(labels.sum(axis=1), 1, atol=1e-6)
    assert (labels[rows == HUM, HUM] == 1).all()
    found, shares = (np.exp(found) if is_log else found**8)[rows == WORD, 0] - FLOOR, labels[rows == WORD, WORD]
    is_clean = found[..., [0, 2, 3, 4, 5, 6, 7]].max(axis=(1, 2)) < 1e-8
    assert is_clean.mean() == pytest.approx(1 - room._NOISY, abs=0.03)
    frames = (found[..., 1] > 1e-5).sum(axis=1)
    assert (shares[is_clean & (frames == 10)] == 1).all() and not shares[is_clean & (frames < 7)].any()
    assert (shares == 0).mean() > room._MOVED / 4
    gains = 10 * np.log10(found[is_clean & (frames == 10), :, 1].max(axis=1))
    np.testing.assert_allclose([gains.min(), gains.max()], room.GAINS, atol=1.5)
    has_the_hum = (found[..., 6].min(axis=1) > 1e-8) & (found[..., 4].max(axis=1) < 1e-8)
    assert has_the_hum.mean() == pytest.approx(room._NOISY * 0.4, abs=0.04)


def test_statistics_are_measured_in_the_room_and_validation_is_not():
    data = sounds(("no", "yes"), {})
    features = dataclasses.replace(
        data, **{name: Split(np.zeros((9, 1, 40, 8), "f"), np.arange(9) % 2) for name in ("train", "validation")}
    )
    changes = SignalChanges(room=room.Room(32, 16, Bands(8, 1, 16), True))
    task = Classification(SimpleNamespace(classes=2), signal_changes=changes)
    images, labels, _ = jax.jit(task.validation_batches)(
        dataclasses.replace(features, mean=np.zeros(8), std=np.ones(8))
    )
    assert images[:-1].std() > 1 and not images[labels >= 0].any()


def test_a_tilt_is_scipys_rotation_of_each_sensor():
    rng = np.random.default_rng(0)
    x, vectors = rng.normal(size=(4, 1, 5, 8)).astype("f"), rng.normal(size=(4, 3)).astype("f")
    wanted = [
        Rotation.from_rotvec(vector).apply(each[0, :, :6].reshape(-1, 3))
        for vector, each in zip(vectors, x, strict=True)
    ]
    found = np.asarray(turned(x, vectors, 6))
    np.testing.assert_allclose(found[..., :6].reshape(4, -1, 3), wanted, atol=1e-5)
    np.testing.assert_array_equal(found[..., 6:], x[..., 6:])


def test_a_condition_has_the_stated_noise_and_gain():
    tones = 0.1 * np.sin(np.arange(8000, dtype="f") * np.linspace(0.1, 1, 32, dtype="f")[:, None])[:, None, :, None]
    noise = changed(tones, True, 10, -20) / 0.1 - tones
    assert 10 * np.log10(tones.var() / noise.var()) == pytest.approx(10, abs=0.3)


def sounds(names, levels):
    """Bursts, but for the classes with a level, which are steady."""
    rng, labels = np.random.default_rng(0), np.arange(60) % len(names)
    burst = np.where(np.abs(np.arange(800) - 400) < 100, 0.3, 0.001)
    values = (
        rng.normal(size=(60, 800))
        * np.array([burst * 0 + levels[name] if name in levels else burst for name in names])[labels]
    )
    data = from_arrays(values.astype("f"), np.array(names)[labels], signal=True)
    return dataclasses.replace(data, signal=SignalSource(800, sound=True))


@pytest.mark.parametrize(
    ("names", "levels", "named", "wanted"),
    [
        (("_background_noise_", "Unknown", "no"), {}, (), ("Unknown", "_background_noise_")),
        (("engine noise", "other way", "yes"), {}, (), ()),
        (("kitchen", "no", "yes"), {"kitchen": 0.01}, (), ("kitchen",)),
        (("bark", "knock", "vacuum"), {"vacuum": 0.3}, (), ()),
        (("noise", "no", "yes"), {}, ("no",), ("no",)),
        (("noise", "no", "yes"), {}, ("none",), ()),
    ],
)
def test_the_background_is_found_by_name_or_content(names, levels, named, wanted):
    assert set(background_of(sounds(names, levels), named)) == set(wanted)


@pytest.mark.parametrize(("named", "cause"), [(("nois",), "noise"), (("noise", "yes"), "every class")])
def test_a_wrong_background_is_refused(named, cause):
    with pytest.raises(InputError, match=cause):
        background_of(sounds(("noise", "yes"), {}), named)


def test_the_winners_validation_keeps_every_class():
    data = sounds(("noise", "no", "yes"), {})
    is_noise = data.validation.labels == data.classes.index("noise")
    data = dataclasses.replace(data, validation_groups=np.where(is_noise, 0, 1 + np.arange(len(is_noise)) % 3))
    final = final_data(data, SimpleNamespace(train_on_validation=True))
    assert set(final.validation.labels) == {0, 1, 2} and len(final.train.labels) > len(data.train.labels)
