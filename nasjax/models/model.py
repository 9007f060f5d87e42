"""A trained network with all that inference needs, and its file."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from nasjax.data.images import Images, SignalSource, normalise
from nasjax.data.seen import Seen
from nasjax.data.text import Text
from nasjax.errors import InputError
from nasjax.families import FAMILIES, family_of
from nasjax.identity import fields
from nasjax.models import inputs
from nasjax.networks import Lowering
from nasjax.networks.layers import Layer
from nasjax.networks.network import Parameters
from nasjax.storage.archives import load_tree, save_tree
from nasjax.storage.folder import fingerprint
from nasjax.storage.result import read_summary

_BATCH = 32
_log = logging.getLogger("nasjax")


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A trained network, with all that inference needs.

    Attributes:
        network: The network, without any auxiliary head.
        arch: The architecture, in the space's notation.
        weights: Each layer's arrays, by its name.
        statistics: Each batch norm's (..., 2, channels) mean and variance.
        classes: The names of the logits: the classes in sorted order, or a language model's words.
        pixels: (channels,) `mean` and `std`, and the (2,) `range` of the source's values that became 0 and 255.
        validation_score: Accuracy as a fraction, R², or perplexity.
        test_score: The same on the test split.
        regresses: Whether its outputs are numbers in the data's units, which `classes` names.
        signal: For a model of signals, their `length` and the order and names of their channels.
    """

    network: Any
    arch: str
    weights: Parameters
    statistics: dict[str, Any]
    classes: tuple[str, ...]
    pixels: dict[str, Any]
    validation_score: float
    test_score: float
    regresses: bool = False
    signal: SignalSource | None = None
    _file: Path | None = None
    #: What it was trained on, if that happened in this process.
    _seen: Callable[[], Seen | None] = lambda: None

    @classmethod
    def of(
        cls, network: Any, arch: ArrayLike, weights: Parameters, statistics: Any, data: Images | Text, *scores: float
    ) -> "Model":
        """The model of weights that you have trained yourself.

        Args:
            network: The network that they are for.
            arch: (length,) the architecture.
            weights: As `network.init` shapes them.
            statistics: As `network.apply` returns them.
            data: What it was trained on, for the names of the classes and the scale of the pixels.
            scores: The validation score and the test score.

        Returns:
            The model, without any auxiliary head.
        """
        text = network.space.format(arch)
        if isinstance(data, Text):
            return cls(network, text, weights, {}, data.words, {}, scores[0], scores[1])
        if getattr(network, "auxiliary", False):
            network = dataclasses.replace(network, auxiliary=False)
        deployed = {name: layer for name, layer in weights.items() if not name.startswith("auxiliary")}
        scale = {"mean": np.asarray(data.mean), "std": np.asarray(data.std), "range": np.asarray(data.value_range)}
        if data.label_scale is not None:
            # The last layer takes over the way back from standardised numbers.
            (mean, spread), head = np.asarray(data.label_scale), jax.device_get(deployed["head"])
            deployed["head"] = {"kernel": head["kernel"] * spread[:, None], "offset": head["offset"] * spread + mean}
        kind: dict[str, Any] = {"regresses": data.label_scale is not None, "signal": data.signal}
        kind["_seen"] = functools.cache(lambda: Seen.of(data, data.classes).compact())
        return cls(network, text, deployed, statistics, data.classes, scale, scores[0], scores[1], **kind)

    @functools.cached_property
    def digest(self) -> str:
        """Of its weights. An exported file names its model by it."""
        return fingerprint(self.weights)[:12]

    def layers(self) -> tuple[Layer, ...]:
        """An image model as a static list, which says where each layer's arrays lie in `weights` and `statistics`.

        Returns:
            The layers in order, from the normalised image to the logits.
        """
        self.require_images()
        return self.network.layers(self.network.space.parse(self.arch))

    def require_images(self) -> None:
        """Raise `InputError` if this is a language model."""
        if not self.pixels:
            raise InputError("This is a language model. Prediction and export are for the image spaces.")

    @functools.cached_property
    def _classify(self) -> Callable[[np.ndarray], jax.Array]:
        lowering = Lowering().on(jax.default_backend())

        arch = self.network.space.parse(self.arch)

        def classify(weights: Parameters, statistics: Any, scale: Any, images: jax.Array) -> jax.Array:
            normalised = normalise(images, *scale)
            return self.network.apply(weights, arch, normalised, statistics=statistics, lowering=lowering).logits

        fixed = jax.device_put((self.weights, self.statistics, (self.pixels["mean"], self.pixels["std"])))
        return functools.partial(jax.jit(classify), *fixed)

    def prepare(self, images: Any) -> np.ndarray:
        """Bring images to the network's size and scale.

        Args:
            images: Image files, one image, or an array like the one that the model learned from. A uint8 array is
                taken to be on the scale 0 to 255 if the source's values went beyond it. Likewise for signals.

        Returns:
            (images, height, width, channels) uint8, or (signals, 1, time, channels) float32.
        """
        self.require_images()
        if self.signal is not None:
            return inputs.as_signals(images, self.network.input_shape, self.signal)
        return inputs.as_images(images, self.network.input_shape, tuple(self.pixels["range"].tolist()))

    def logits(self, images: Any) -> np.ndarray:
        """Run the network.

        Args:
            images: Anything that `prepare` takes.

        Returns:
            (images, classes) logits, or the predicted numbers, in the order of `classes`.
        """
        images = self.prepare(images)
        batches = (images[np.arange(first, first + _BATCH) % len(images)] for first in range(0, len(images), _BATCH))
        return np.concatenate([np.asarray(self._classify(batch)) for batch in batches])[: len(images)]

    def predict(self, images: Any) -> Any:
        """Classify images or signals, or predict their numbers.

        Args:
            images: Anything that `prepare` takes.

        Returns:
            A list of the likeliest classes' names. Or the numbers: (count,), or (count, numbers) of several.
        """
        if self.regresses:
            return self.logits(images)[:, 0] if len(self.classes) == 1 else self.logits(images)
        return [self.classes[index] for index in self.logits(images).argmax(axis=1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the file that `load_model` reads.

        Args:
            path: The `.npz` file.
        """
        family = family_of(self.network)
        # A user's subclass of a space or a network opens as the class that it was derived from.
        network = family.network._identity(self.network) | {"space": family.space._identity(self.network.space)}  # type: ignore[attr-defined]
        header = {"kind": family.name, "network": network, "arch": self.arch, "classes": self.classes}
        header |= {"validation_score": self.validation_score, "test_score": self.test_score}
        header |= {"regresses": self.regresses, "signal": self.signal and self.signal._asdict()}
        save_tree(Path(path), header, {"weights": self.weights, "statistics": self.statistics, "pixels": self.pixels})


def model_file(source: Path) -> Path:
    """A folder's is that of a later `nasjax train`, if there was one."""
    return next((each for each in (source, source / "trained" / "model.npz") if each.is_file()), source / "model.npz")


def load_model(source: str | os.PathLike[str]) -> Model:
    """Read a trained model.

    Args:
        source: A `model.npz` file, or a run's folder. A folder gives the model of a later `nasjax train` if it has one.

    Returns:
        The model.
    """
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{source} holds no trained model. It does not exist.")
    if not (file := model_file(path)).is_file():
        raise InputError(
            f"{source} holds no trained model. Finish the run with `nasjax resume {source}`, or use `nasjax train`."
        )
    header, tree = load_tree(file, FAMILIES, "a model")
    best = read_summary(path).get("best") if path.is_dir() else None
    if best and best["arch"] != header["arch"]:
        _log.warning(
            "%s is of another architecture than the run's best. Train that with: nasjax train %s", file, source
        )
    family, sizes = FAMILIES[header["kind"]], fields(header["network"])
    network = family.network(**sizes | {"space": family.space(**fields(sizes["space"]))})
    return Model(
        network=network,
        arch=header["arch"],
        weights=tree["weights"],
        statistics=tree.get("statistics", {}),
        classes=tuple(header["classes"]),
        pixels=tree.get("pixels", {}),
        validation_score=header["validation_score"],
        test_score=header["test_score"],
        regresses=header["regresses"],
        signal=SignalSource.stored(header["signal"]),
        _file=file.absolute(),
    )
