"""What the data is found to allow, judged with predictors whose symmetries are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import r2_score

from nasjax.commands.planning import prepare
from nasjax.data import from_arrays
from nasjax.settings.presets import resolve
from nasjax.strategies import winner
from nasjax.strategies.augmentation import TRANSFORMATIONS, harmless

SIDE, NAMES = 24, ("crop", "flip", "turn", "half_turn")


def bars():
    """Each image has one level bar, of its own brightness and in its own row."""
    rng, images = np.random.default_rng(0), np.zeros((1000, SIDE, SIDE, 1), np.uint8)
    images[np.arange(1000), rng.integers(2, SIDE - 2, 1000)] = rng.integers(150, 250, (1000, 1, 1))
    return images


def row_of_the_bar(images):
    return images.mean(axis=(2, 3)).argmax(axis=1).astype(float)


def total_light(images):
    return images.sum(axis=(1, 2, 3)).astype(float)


def brightest_row(images):
    return np.median(images, axis=(2, 3)).max(axis=1)


def allowed_for(predict, noise):
    images = bars()
    values = predict(images)
    values += np.random.default_rng(1).normal(0, noise * values.std(), len(values))
    data = from_arrays(images, values)

    def validate(weights, archs, seen):
        return SimpleNamespace(score=[r2_score(seen.validation.labels, predict(np.asarray(seen.validation.images)))])

    trainer = SimpleNamespace(task=None, features=lambda own: own)
    return harmless(
        SimpleNamespace(trainer=trainer, validate=validate),
        {},
        np.zeros(1),
        data,
        {name: TRANSFORMATIONS[name] for name in NAMES},
    )


@pytest.mark.parametrize(
    ("predict", "allowed"),
    [
        (row_of_the_bar, ["flip", "cutout"]),
        (total_light, ["crop", "flip", "turn"]),
        (brightest_row, ["crop", "flip", "half_turn", "cutout"]),
    ],
)
def test_numbers_get_only_the_changes_that_keep_them(predict, allowed):
    assert allowed_for(predict, noise=0.1) == allowed


def test_noise_does_not_hide_a_change_that_spoils_the_numbers():
    assert "half_turn" not in allowed_for(row_of_the_bar, noise=1)


@pytest.mark.parametrize(("chosen", "cutout"), [(("half_turn", "cutout"), 7), (("half_turn", "crop"), 0)])
def test_a_long_training_on_numbers_uses_what_was_chosen(tmp_path, chosen, cutout):
    np.savez(tmp_path / "a.npz", x=bars(), y=np.linspace(0, 1, 1000))
    parts = prepare(resolve({"data": str(tmp_path / "a.npz"), "final.epochs": 100}))
    used = winner.final(
        parts.timetable, chosen, parts.problem.network.space.parse("24px | stem 8 | 1x plain3 8 pool")
    ).facts["augmentation"]
    assert (used["half_turn"], used["turn"], used["cutout"], used["mixup"]) == (True, False, cutout, 0)
