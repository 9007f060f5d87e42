"""Choosing the augmentation from the data: a transformation is used if a network that never saw it is not misled."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

import jax
import numpy as np

from nasjax.core.network import Parameters
from nasjax.data.background import is_noise
from nasjax.data.dataset import Dataset, Split, channel_statistics
from nasjax.errors import unknown
from nasjax.graph.front_end import chosen_by, front_end
from nasjax.kernels.kinds import Kind
from nasjax.spaces.front_ends import FrontEnd
from nasjax.strategies.problem import Problem
from nasjax.strategies.strategy import Methods
from nasjax.training.devices import place
from nasjax.training.programs import Programs, programs_for
from nasjax.training.room import Room
from nasjax.training.signal_changes import SignalChanges

_PROBED = 1024
#: The share of its accuracy above chance that the network must keep, and the least that makes the test tell anything.
_KEPT, _LEAST_LEAD = 0.88, 0.1
#: On aligned images, a shift misleads a network that never saw one, and still helps.
_KEPT_SHIFTED = 0.4
#: A few examples need augmentation most, and their score swings. So a change is dropped only if it clearly misleads.
KEPT_OF_FEW = 0.6
#: A change can spoil a number and keep most of R², as a shift does a position. So the squared error may only double.
_MOST_ERROR = 2.0
#: A low R² swings more than an accuracy does, so mirrors and half turns need keep only this share of it.
_KEPT_MIRRORED = 0.5
#: A shift is at most this share of the shorter side.
SHIFT = 1 / 12
COLOUR = 0.4
#: The side of a blanked square, as a share of the shorter side.
CUTOUT = 0.3
SENSOR = SignalChanges(stretch=0.15, gain=0.15, noise=0.1, tilt=0.3, offset=0.5)
#: In radians: a sensor that may sit nearly any way. Even a few examples must clearly show this to be harmless.
_ANY_TILT, _LOOSELY_WORN = 1.0, "any tilt"


def side_of(shape: tuple[int, ...]) -> int:
    """Give an image's shorter side, or a signal's length."""
    return shape[1] if shape[0] == 1 else min(shape[:2])


def _shifted(images: np.ndarray) -> np.ndarray:
    reach = round(SHIFT * side_of(images.shape[1:]) / 2)
    padded = np.pad(images, [(0, 0), (reach, 0), (reach, 0), (0, 0)], mode="edge")
    return padded[:, : images.shape[1], : images.shape[2]]


def _turned(images: np.ndarray) -> np.ndarray:
    """Turn by a half, and every other image by a quarter if they are square."""
    turned = np.rot90(images, 2, (1, 2)).copy()
    if images.shape[1] == images.shape[2]:
        turned[::2] = np.rot90(images[::2], 1, (1, 2))
    return turned


def _recoloured(images: np.ndarray) -> np.ndarray:
    """Make every other image brighter and stronger, and the rest darker and paler, by a quarter of the most."""
    change = COLOUR / 4 * (-1) ** np.arange(len(images), dtype=np.float32).reshape(-1, 1, 1, 1)
    mean = images.mean(axis=(1, 2, 3), keepdims=True, dtype=np.float32)
    changed = (images - mean) * np.exp(change) + mean + change * images.std(dtype=np.float32)
    return np.rint(changed).clip(0, 255).astype(np.uint8) if images.dtype == np.uint8 else changed


def _cut_out(images: np.ndarray) -> np.ndarray:
    """Blank a square of each image with the mean colour."""
    side, cut = round(CUTOUT * side_of(images.shape[1:])), images.copy()
    corners = np.random.default_rng(0).integers(images.shape[1:3], size=(len(images), 2)) - side // 2
    mean = images.mean(axis=(0, 1, 2))
    for image, (top, left) in zip(cut, corners, strict=True):
        image[max(top, 0) : top + side, max(left, 0) : left + side] = mean
    return cut


def _stretched(signals: np.ndarray) -> np.ndarray:
    steps = signals.shape[2]
    return signals[:, :, np.rint((np.arange(steps) - steps / 2) * np.exp(-SENSOR.stretch / 2) + steps / 2).astype(int)]


def _amplified(signals: np.ndarray) -> np.ndarray:
    mean, signs = signals.mean(axis=(0, 1, 2)), (-1) ** np.arange(len(signals), dtype=np.float32).reshape(-1, 1, 1, 1)
    return mean + (signals - mean) * np.exp(signs * SENSOR.gain / 2)


def _noisy(signals: np.ndarray) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal(signals.shape, np.float32)
    return signals + SENSOR.noise / 2 * signals.std(axis=(0, 1, 2)) * noise


def _worn(changes: SignalChanges) -> Callable[[np.ndarray], np.ndarray]:
    """Make the probe of a tilt or an offset, which a training applies to the normalised signals."""

    def probe(signals: np.ndarray) -> np.ndarray:
        mean, spread = (row.reshape(1, 1, 1, -1) for row in channel_statistics(signals))
        return mean + spread * np.asarray(jax.jit(changes.apply)(jax.random.key(0), (signals - mean) / spread))

    return probe


def _wearing(front_end: FrontEnd, channels: int) -> dict[str, SignalChanges]:
    """Give the changes that a wearer brings, where the features of these raw channels can show them."""
    tilted = channels * (2 if front_end.extra == "differences" else 1)
    tilts = {"tilt": SENSOR.tilt, _LOOSELY_WORN: _ANY_TILT} if channels % 3 == 0 else {}
    changes = {name: SignalChanges(tilt=most, tilted=tilted) for name, most in tilts.items()}
    # On a single channel, an offset is seldom a matter of how the sensor sits.
    if front_end.extra != "only differences" and channels > 1:
        changes["offset"] = SignalChanges(offset=SENSOR.offset, shifted=channels)
    return {} if front_end.frame else changes


#: By the field of `SignalChanges` that each turns on.
OF_SENSORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"stretch": _stretched, "gain": _amplified, "noise": _noisy}
#: By the setting under `input` that each turns on.
TRANSFORMATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "crop": _shifted,
    "flip": lambda images: images[:, :, ::-1],
    "turn": _turned,
    "half_turn": lambda images: images[:, ::-1, ::-1],
    "colour": _recoloured,
}


def check_names(names: Collection[str]) -> None:
    for name in set(names) - set(TRANSFORMATIONS):
        raise unknown("augmentation", name, TRANSFORMATIONS)


def _room(problem: Problem, arch: np.ndarray) -> Room:
    layers, classes = front_end(problem.network, arch, problem.data.signal), problem.data.classes
    window, bands = next((layer.window, layer.bands) for layer in layers if layer.bands)
    background = tuple(map(classes.index, problem.background))
    noises = tuple(label for label in background if is_noise(classes[label]))
    return Room(window.width, window.stride, bands, any(layer.kind == Kind.LOG for layer in layers), background, noises)


def signal_changes(names: Collection[str], problem: Problem, arch: np.ndarray) -> SignalChanges | None:
    """Give the changes of these names, in the form that suits an architecture's front end."""
    features = chosen_by(problem.network, arch)
    if "sound" in names and features.frame:
        return SignalChanges(room=_room(problem, arch))
    changes = SignalChanges(**{name: getattr(SENSOR, name) for name in OF_SENSORS if name in names})
    for worn in (worn for name, worn in _wearing(features, problem.data.shape[2]).items() if name in names):
        changes = changes._replace(**{field: size for field, size in worn._asdict().items() if size})
    changes = changes._replace(gain=0.0, level=changes.gain) if features.frame else changes
    return changes if any(changes) else None


def untested(problem: Problem, methods: Methods) -> Sequence[str] | None:
    """Give the augmentations if they need no test. Sound's seldom alter a class, though they may change a number."""
    if not methods.augmentations:
        return ()
    if not (problem.data.signal and problem.data.signal.sound):
        return None
    return ("crop",) * ("crop" in methods.augmentations) + ("sound",) * (problem.data.label_scale is None)


def chosen(
    problem: Problem,
    methods: Methods,
    arch: np.ndarray,
    weights: Parameters,
    fold: Dataset | None = None,
    kept: Mapping[str, float] | None = None,
) -> Sequence[str]:
    """Choose the augmentations that do not mislead these weights, which have seen none. They may be a `fold`'s."""
    if (decided := untested(problem, methods)) is not None:
        return decided
    probes = {name: TRANSFORMATIONS[name] for name in methods.augmentations}
    if problem.data.signal:
        worn = _wearing(chosen_by(problem.network, arch), problem.data.shape[2])
        probes |= OF_SENSORS | {name: _worn(changes) for name, changes in worn.items()}
        # A few examples cannot show that time may run backwards.
        probes = {name: probe for name, probe in probes.items() if not fold or name != "flip"}
    kept = dict.fromkeys(probes.keys() - {_LOOSELY_WORN}, KEPT_OF_FEW) if fold else kept
    return harmless(programs_for(methods.trial, arch[None]), weights, arch, fold or problem.data, probes, kept)


def in_words(names: Collection[str]) -> str:
    return f"Augmentation chosen from the data: {', '.join(names) or 'none'}"


def harmless(
    programs: Programs,
    weights: Parameters,
    arch: np.ndarray,
    data: Dataset,
    probes: Mapping[str, Callable[[np.ndarray], np.ndarray]],
    kept: Mapping[str, float] | None = None,
) -> list[str]:
    """Give those of the named transformations that keep the labels, going by these weights on the validation split.

    For classes, `kept` overrules the share of the lead over chance that some must keep, and cutout comes with `crop`.
    For numbers it is tried apart, since it would spoil a count.
    """
    names = list(probes)
    few = [Split(*(part[:_PROBED] for part in split)) for split in (data.train, data.validation)]
    sample = programs.trainer.features(dataclasses.replace(data, train=few[0], validation=few[1], test=None))
    images, labels = sample.validation
    # Guessing the mean gives an R² of zero.
    chance = np.bincount(labels).max() / len(labels) if data.label_scale is None else 0.0
    chance = 1 / len(np.unique(labels)) if getattr(programs.trainer.task, "class_counts", None) else chance

    def lead(changed: np.ndarray) -> float:
        seen = place(dataclasses.replace(sample, validation=Split(np.ascontiguousarray(changed), labels)))
        return float(jax.device_get(programs.validate(weights, arch[None], seen).score)[0]) - chance

    before = lead(images)
    if not before > _LEAST_LEAD * (1 - chance):
        safe = {"crop", *(set(kept or ()) - set(TRANSFORMATIONS) if data.label_scale is None else ())}
        return [name for name in names if name in safe]
    if data.label_scale is None:
        kept = dict.fromkeys(names, _KEPT) | dict(kept or {}) | {"crop": _KEPT_SHIFTED}
        bearable = -np.inf
    else:
        kept = dict.fromkeys(names, _KEPT) | {"flip": _KEPT_MIRRORED, "half_turn": _KEPT_MIRRORED}
        bearable = 1 - _MOST_ERROR * (1 - before)
    allowed = [name for name in names if lead(probes[name](images)) >= max(kept[name] * before, bearable)]
    if data.label_scale is not None and "crop" in names and data.signal is None and lead(_cut_out(images)) >= bearable:
        allowed.append("cutout")
    # Quarter turns include the half.
    return [name for name in allowed if name != "half_turn" or "turn" not in allowed]
