"""A trained network with all that inference needs, and its file."""

import dataclasses
import functools
import io
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nasjax.data import pixels
from nasjax.data.image_files import read_arrays
from nasjax.data.image_folders import read_images
from nasjax.data.images import Images, normalise
from nasjax.data.text import Text
from nasjax.errors import InputError
from nasjax.networks import Lowering, NASNetNetwork, NB201Network, RecurrentNetwork
from nasjax.runs.folder import FORMAT, check_format
from nasjax.runs.result import read_summary
from nasjax.runs.writing import write_atomically
from nasjax.spaces import NB201, NASNet, Recurrent

_KINDS: dict[str, tuple[Any, Any]] = {
    "nasnet": (NASNetNetwork, NASNet),
    "nb201": (NB201Network, NB201),
    "recurrent": (RecurrentNetwork, Recurrent),
}
_BATCH = 32
_log = logging.getLogger("nasjax")


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Attributes:
    arch: In the space's notation.
    classes: The names of the logits: the classes in sorted order, or a language model's words.
    pixels: `mean` and `std` of each channel, and the `range` of the source's values that became 0 and 255.
    validation_score: Accuracy as a fraction, or perplexity. Likewise `test_score`.
    """

    network: Any
    arch: str
    weights: dict[str, Any]
    statistics: dict[str, Any]
    classes: tuple[str, ...]
    pixels: dict[str, Any]
    validation_score: float
    test_score: float

    @classmethod
    def of(cls, network: Any, arch: Any, weights: Any, statistics: Any, data: Images | Text, *scores: float) -> "Model":
        text = network.space.format(arch)
        if isinstance(data, Text):
            return cls(network, text, weights, statistics, data.words, {}, *scores)
        deployed = {name: layer for name, layer in weights.items() if not name.startswith("auxiliary")}
        scale = {"mean": np.asarray(data.mean), "std": np.asarray(data.std), "range": np.asarray(data.value_range)}
        return cls(
            dataclasses.replace(network, auxiliary=False), text, deployed, statistics, data.classes, scale, *scores
        )

    def require_images(self) -> None:
        if not self.pixels:
            raise InputError("This is a language model. Prediction and export are for the image spaces.")

    @functools.cached_property
    def _classify(self) -> Any:
        lowering = Lowering().on(jax.default_backend())

        def classify(weights: Any, statistics: Any, arch: Any, scale: Any, images: Any) -> Any:
            return self.network.apply(
                weights, arch, normalise(images, *scale), statistics=statistics, lowering=lowering
            ).logits

        scale = self.pixels["mean"], self.pixels["std"]
        fixed = jax.device_put((self.weights, self.statistics, self.network.space.parse(self.arch), scale))
        return functools.partial(jax.jit(classify), *fixed)

    def prepare(self, images: Any) -> np.ndarray:
        """uint8 images of the network's shape, from image files or from an array like the one that it learned from.

        A uint8 array is taken to be on the scale 0 to 255 if the source's values went beyond it.
        """
        self.require_images()
        height, width, channels = self.network.input_shape
        low, high = self.pixels["range"].tolist()
        if isinstance(images, str | os.PathLike):
            images = [images]
        if isinstance(images, Sequence) and images and isinstance(images[0], str | os.PathLike):
            if channels not in (1, 3):
                raise InputError(f"This model takes {channels} channels, which image files do not have. Give an array.")
            deep = None if (low, high) == (0, 255) else (low, high)
            return read_images(list(map(Path, images)), (height, width), channels, deep)
        if _is_one_image(np.shape(images), self.network.input_shape):
            images = np.asarray(images)[None]
        first = np.ndim(images) == 4 and np.shape(images)[3] != channels == np.shape(images)[1]
        images = pixels.channels_last(images, "the images", first)
        if images.shape[3] != channels:
            raise InputError(f"This model takes images with {channels} channels, but these have shape {images.shape}.")
        if images.dtype == np.uint8:
            low, high = 0.0, 255.0
        elif (low, high) in ((0, 1), (0, 255)) and pixels.value_range(images, "The images") in ((0, 1), (0, 255)):
            low, high = pixels.value_range(images, "The images")
        return pixels.resize(pixels.to_bytes(images, (low, high), "The images"), (height, width))

    def logits(self, images: Any) -> np.ndarray:
        """(images, classes), for anything that `prepare` takes."""
        images = self.prepare(images)
        batches = (images[np.arange(first, first + _BATCH) % len(images)] for first in range(0, len(images), _BATCH))
        return np.concatenate([np.asarray(self._classify(batch)) for batch in batches])[: len(images)]

    def predict(self, images: Any) -> list[str]:
        """The likeliest class of each image."""
        return [self.classes[index] for index in self.logits(images).argmax(axis=1)]

    def save(self, path: str | os.PathLike[str]) -> None:
        kind = next(name for name, (network, _) in _KINDS.items() if isinstance(self.network, network))
        sizes = dataclasses.asdict(self.network)
        header = {
            "kind": kind,
            "space": sizes.pop("space"),
            "network": sizes,
            "arch": self.arch,
            "classes": self.classes,
        }
        header["scores"] = self.validation_score, self.test_score
        save_tree(Path(path), header, {"weights": self.weights, "statistics": self.statistics, "pixels": self.pixels})


def _is_one_image(shape: tuple[int, ...], wanted: tuple[int, int, int]) -> bool:
    """Three axes may also be a batch of grey images."""
    if len(shape) != 3:
        return len(shape) == 2
    return shape[2] == wanted[2] if wanted[2] > 1 else shape[2] in (1, 3, 4) and shape[1:] != wanted[:2]


def save_tree(path: Path, header: dict[str, Any], tree: dict[str, Any]) -> None:
    """An `.npz` of nested dictionaries of arrays, with JSON in its array `header`."""
    arrays = {
        jax.tree_util.keystr(at, simple=True, separator="/"): np.asarray(leaf)
        for at, leaf in jax.tree.leaves_with_path(tree)
    }
    arrays["header"] = np.frombuffer(json.dumps({"format": FORMAT, **header}).encode(), np.uint8)
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    write_atomically(path, content.getvalue())


def load_tree(path: Path, kinds: Any, wanted: str) -> tuple[dict[str, Any], dict[str, Any]]:
    arrays = read_arrays(path)
    try:
        header = json.loads(arrays.pop("header").tobytes())
        version, kind = header["format"], header["kind"]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not {wanted} saved by nasjax.") from None
    check_format(version, path)
    if kind not in kinds:
        raise InputError(f"{path} holds a {kind}, not {wanted}.")
    tree: dict[str, Any] = {}
    for name, values in arrays.items():
        *parents, last = name.split("/")
        functools.reduce(lambda node, parent: node.setdefault(parent, {}), parents, tree)[last] = values
    return header, tree


def load_model(source: str | os.PathLike[str]) -> Model:
    """The model in a `model.npz` file, or a run folder's: that of a later `nasjax train` if there is one."""
    path = Path(source).expanduser()
    found = [each for each in (path, path / "trained" / "model.npz", path / "model.npz") if each.is_file()]
    if not found:
        remedy = (
            f"Finish the run with `nasjax resume {source}`, or use `nasjax train`."
            if path.exists()
            else "It does not exist."
        )
        raise InputError(f"{source} holds no trained model. {remedy}")
    header, tree = load_tree(found[0], list(_KINDS), "a model")
    best = read_summary(path).get("best") if path.is_dir() else None
    if best and best["arch"] != header["arch"]:
        _log.warning("%s is of another cell than the run's best. Train that with: nasjax train %s", found[0], source)
    network, space = _KINDS[header["kind"]]
    built = network(space=space(**header["space"]), **header["network"])
    parts = tree["weights"], tree.get("statistics", {}), tuple(header["classes"]), tree.get("pixels", {})
    return Model(built, header["arch"], *parts, *header["scores"])
