"""Signals as they arrive outside the data set: in noise, and louder or quieter."""

import numpy as np
import scipy

from nasjax.data.dataset import Split, evenly
from nasjax.models.evaluation import Predictions
from nasjax.models.inputs import Runner
from nasjax.storage.writing import Row

#: In decibels: how far the noise lies under a signal, and the gains of sound and of sensors.
_UNDER, _OF_SOUND, _OF_SENSORS = (20, 10, 0), (-26, -12, 6), (-3, 3)
_MOST_SCORED = 256
#: Noise is flat below this share of the rate, so that no rumble takes its power.
_KNEE = 0.005


def _noise(shape: tuple[int, ...], slope: float) -> np.ndarray:
    """Make noise of unit power for signals of this shape, whose power falls with this power of the frequency."""
    steps = shape[2]
    spectrum = scipy.fft.rfft(np.random.default_rng(0).standard_normal((shape[3], 4 * steps), np.float32))
    noise = scipy.fft.irfft(spectrum * np.maximum(scipy.fft.rfftfreq(4 * steps), _KNEE)[None] ** (-slope / 2)).T
    windows = np.lib.stride_tricks.sliding_window_view((noise / noise.std()).astype(np.float32), steps, axis=0)
    return windows[np.arange(shape[0]) * 997 % len(windows)].swapaxes(1, 2)[:, None]


def changed(signals: np.ndarray, is_sound: bool, under: np.ndarray | float, gain: np.ndarray | float) -> np.ndarray:
    """Add noise so many decibels `under` each signal, pink for sound and else white, and apply a gain in decibels."""
    mean, spread = signals.mean(axis=2, keepdims=True), signals.std(axis=2, keepdims=True)
    noise, factor = (np.float32(10 ** (np.reshape(level, (-1, 1, 1, 1)) / 20)) for level in (-under, gain))
    signals = mean + factor * (signals - mean + noise * spread * _noise(signals.shape, float(is_sound)))
    return signals.clip(-1, 1) if is_sound else signals


def as_met(runner: Runner, examples: np.ndarray) -> np.ndarray:
    """Give half of a model's sounds noise and half a gain, so that what is fitted to them also suits a room."""
    if not (runner.signal and runner.signal.sound) or runner.regresses:
        return examples
    noisy, under, amplified, gain = np.random.default_rng(0).random((4, len(examples)))
    return changed(examples, True, np.where(noisy < 0.5, 5 + 20 * under, np.inf), (amplified < 0.5) * (6 - 36 * gain))


def in_words(condition: Row) -> str:
    if condition["noise_under_db"] is not None:
        return f"noise {condition['noise_under_db']} dB under"
    gain = condition["gain_db"]
    return f"{abs(gain)} dB {'louder' if gain > 0 else 'quieter'}" if gain else "as recorded"


def scores_in_conditions(runner: Runner, split: Split) -> list[Row]:
    """Score some of a split's signals as they are, at each level of noise, and at each gain."""
    assert runner.signal is not None
    rows, is_sound = evenly(len(split.labels), _MOST_SCORED), runner.signal.sound
    signals, labels = (np.asarray(part)[rows] for part in split)
    conditions: list[tuple[int | None, int]] = [(None, 0), *((under, 0) for under in _UNDER)]
    conditions += [(None, gain) for gain in (_OF_SOUND if is_sound else _OF_SENSORS)]
    scored = []
    for under, gain in conditions:
        outputs = runner.logits(changed(signals, is_sound, np.inf if under is None else under, gain))
        scores = Predictions.of(outputs, labels).scores(runner.classes)
        facts = {"score": scores.score, "balanced_accuracy": scores.balanced_accuracy, "examples": len(rows)}
        scored.append({"noise_under_db": under, "gain_db": gain, **facts})
    return scored
