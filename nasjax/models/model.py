"""A trained graph with all that inference needs, and its file."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from nasjax.core.network import Costs, Parameters
from nasjax.costs import count
from nasjax.data.dataset import Dataset, SignalSource, Split
from nasjax.data.text import Text
from nasjax.display import in_lines
from nasjax.errors import InputError, listed
from nasjax.families import network_from, stated
from nasjax.graph import building, folding
from nasjax.graph.calibration import Calibration, calibrate, every_value
from nasjax.graph.features import front_end_weights
from nasjax.graph.flax_operation import Make
from nasjax.graph.folding import BATCH, Folded, in_batches
from nasjax.graph.front_end import chosen_by, source_for, whole_graph
from nasjax.graph.graph import Graph, Shape
from nasjax.models import familiar, inputs, intervals
from nasjax.models.conditions import as_met
from nasjax.models.familiar import Familiar
from nasjax.models.inputs import Inputs
from nasjax.models.past import Past, TrainedOn
from nasjax.models.timeline import Stretch, timeline
from nasjax.networks.network import Statistics
from nasjax.storage.archives import load_tree, save_tree
from nasjax.storage.folder import fingerprint

#: These count all the layers' outputs: the most in a small graph for one example, and the most that calibration reads.
_FEW_VALUES, _MOST_CALIBRATED_VALUES = 2**19, 2**27
_PLAIN_FIELDS = ("classes", "validation_score", "test_score", "regresses", "value_range", "arch", "threshold")


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A trained graph, with all that inference needs.

    Attributes:
        graph: Its layers, from the raw input to the logits. A language model has none.
        weights: Each layer's arrays, by its name. Under `input` are each channel's `mean` and `std`.
        statistics: Each batch norm's (..., 2, channels) mean and variance.
        classes: The names of the logits: the classes in sorted order, or a language model's words.
        validation_score: Accuracy as a fraction, R², or perplexity.
        test_score: The same on the test split.
        regresses: Whether its outputs are numbers in the data's units, which `classes` names.
        signal: For a model of signals, their `length` and the order and names of their channels.
        value_range: The values of the source's images that became 0 and 255.
        calibration: The ranges of its values, which files of integers need.
        threshold: For classes of signals, the probability below which an example is none of them.
        background: The classes that are no event, such as noise.
        familiar: For signals, the bounds on each channel by which `distance` is measured.
        network: The network that it came from, if any, without an auxiliary head.
        arch: Its architecture there, in the space's notation.
    """

    graph: Graph
    weights: Parameters
    statistics: Statistics
    classes: tuple[str, ...]
    validation_score: float = math.nan
    test_score: float = math.nan
    regresses: bool = False
    signal: SignalSource | None = None
    value_range: tuple[float, float] = (0.0, 255.0)
    calibration: Calibration | None = None
    threshold: float | None = None
    network: Any = None
    arch: str = ""
    background: tuple[str, ...] = ()
    familiar: Familiar = ()
    _past: Past | None = None
    #: As its file states them, since a user's operations cannot be counted without their code.
    _costs: Costs | None = None

    def __repr__(self) -> str:
        measure, outputs = measure_of(self), "words" if not self.graph else "numbers" if self.regresses else "classes"
        facts = {
            "architecture": self.arch,
            "input": _input_of(self),
            outputs: listed(map(repr, self.classes)),
            "parameters": f"{costs_of(self).params:,}" if self.graph or self.network else "",
        }
        for split, score in (("validation", self.validation_score), ("test", self.test_score)):
            facts[f"{split} {measure}"] = "" if math.isnan(score) else intervals.written(measure, score, None)
        return in_lines("Model", facts)

    @classmethod
    def of(
        cls,
        network: Any,
        arch: ArrayLike,
        weights: Parameters,
        statistics: Statistics,
        data: Dataset | Text,
        *scores: float,
    ) -> "Model":
        """Make a model from weights that you have trained yourself.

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
        if getattr(network, "auxiliary", False):
            network = dataclasses.replace(network, auxiliary=False)
        others: dict[str, Any] = dict(zip(("validation_score", "test_score"), scores, strict=False))
        others |= {"network": network, "arch": network.space.format(arch)}
        if isinstance(data, Text):
            return cls((), weights, {}, data.words, **others)
        deployed = {name: layer for name, layer in weights.items() if not name.startswith("auxiliary")}
        deployed |= front_end_weights(network, np.asarray(arch), data)
        if data.label_scale is not None:
            # The last layer takes over the way back from standardised numbers.
            (mean, spread), head = np.asarray(data.label_scale), jax.device_get(deployed["head"])
            deployed["head"] = {"kernel": head["kernel"] * spread[:, None], "offset": head["offset"] * spread + mean}
        signal = data.signal and source_for(chosen_by(network, np.asarray(arch)), data.signal)
        others |= {"regresses": data.label_scale is not None, "signal": signal, "value_range": data.value_range}
        graph = whole_graph(network, np.asarray(arch), data.signal)
        return cls(
            graph, jax.device_get(deployed), jax.device_get(statistics), data.classes, **others, _past=TrainedOn(data)
        )

    @functools.cached_property
    def digest(self) -> str:
        """A digest of the weights, by which an exported file names its model."""
        return fingerprint(self.weights)[:12]

    @property
    def pretrained(self) -> str:
        """The source and the terms of the weights that it began from. Empty if it was trained from scratch."""
        return getattr(self.network, "origin", "")

    @property
    def own_operations(self) -> tuple[str, ...]:
        """The names of your own operations that it runs. Its file holds their weights, and not their code."""
        return tuple(dict.fromkeys(layer.module.name for layer in self.graph if layer.module))

    @property
    def shape(self) -> Shape:
        """The height, width and channels of its input. A signal has a height of 1."""
        self.require_images()
        return self.graph[0].shape

    @functools.cached_property
    def folded(self) -> Folded:
        """Its graph and weights as they are deployed, without batch norms."""
        self.require_images()
        return folding.folded(self.graph, self.weights, self.statistics)

    def require_images(self) -> None:
        """Raise `InputError` if this is a language model."""
        if not self.graph:
            raise InputError("This is a language model. Prediction and export are for the image spaces.")

    @property
    def _value_count(self) -> int:
        return sum(math.prod(layer.shape) for layer in self.graph)

    @functools.cached_property
    def _every_value(self) -> Callable[[np.ndarray], list[jax.Array]]:
        return self.folded.compiled(every_value)

    @functools.cached_property
    def _run(self) -> Callable[[np.ndarray], np.ndarray | jax.Array]:
        """The compiled forward pass. A small graph's one program also serves its calibration."""
        if self._value_count <= _FEW_VALUES:
            return lambda batch: np.asarray(self._every_value(batch)[-1]).T
        return self.folded.compiled(Folded.run)

    def calibrated(self, examples: Inputs) -> "Model":
        """Measure the ranges of its values. A training does this at its end.

        Args:
            examples: Some hundreds of training examples, as `prepare` takes them.

        Returns:
            The model with its `calibration`.
        """
        prepared = self.prepare(examples)[: max(_MOST_CALIBRATED_VALUES // self._value_count, 2 * BATCH)]
        return dataclasses.replace(self, calibration=calibrate(self.folded, as_met(self, prepared), self._every_value))

    def prepare(self, images: Inputs) -> np.ndarray:
        """Bring images to the graph's size and scale, or signals to their recorded length.

        Args:
            images: Image files, one image, or an array like the one that the model learned from. A uint8 array is
                taken to be on the scale 0 to 255 if the source's values went beyond it. Signals also come as
                files, one signal, or an array.

        Returns:
            (images, height, width, channels) uint8, or (signals, 1, time, channels) float32. A signal that is longer
            than the model's gives several windows.
        """
        if self.signal is not None:
            return inputs.as_signals(images, self.shape, self.signal)[0]
        return inputs.as_images(images, self.shape, self.value_range)

    def logits(self, images: Inputs) -> np.ndarray:
        """Run the network.

        Args:
            images: Anything that `prepare` takes.

        Returns:
            (images, classes) logits, or the predicted numbers, in the order of `classes`. For a signal that is longer
            than the model's, the mean over its windows.
        """
        return inputs.outputs_for(images, self, lambda prepared: in_batches(self._run, prepared))

    def distance(self, signals: Inputs) -> np.ndarray:
        """Measure how far signals lie from all that the model was trained on, by their channels' levels and swings.

        Args:
            signals: Anything that `prepare` takes.

        Returns:
            (signals,) distances. Beyond 1 a signal is unfamiliar, and none of the classes.
        """
        if self.signal is None:
            raise InputError("A distance is of a model of signals or sound.")
        return inputs.distance_of(signals, self)

    def timeline(self, recording: Inputs) -> list[Stretch]:
        """Follow a long recording from start to end.

        Args:
            recording: A sound's or a log's file, or an array of (time, channels) at the model's rate.

        Returns:
            Its stretches in order. Each has a `start` and an `end` in seconds, a `label`, a `confidence`, and whether
            that is `accepted` by the threshold.
        """
        if self.signal is None:
            raise InputError("A timeline is of a model of signals or sound.")
        takes = inputs.recordings_of(recording, self.signal, self.shape[2])
        return [stretch for take in takes for part in take for stretch in timeline(self, part)]

    def _sharpened(self, factor: float) -> "Model":
        """Multiply the logits of a calibrated model by a factor."""
        assert self.calibration is not None
        ranges = np.concatenate([self.calibration.ranges[:-1], self.calibration.ranges[-1:] * factor])
        calibration = self.calibration._replace(ranges=ranges, outputs=self.calibration.outputs * factor)
        head = {role: array * np.float32(factor) for role, array in self.weights["head"].items()}
        return dataclasses.replace(self, weights=self.weights | {"head": head}, calibration=calibration)

    def predict(self, images: Inputs) -> list[str] | np.ndarray:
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
        header = {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "kind": "model",
            "graph": building.as_json(self.graph),
        }
        header |= {"signal": self.signal and self.signal.as_json(), "network": stated(self.network)}
        header |= {name: value for name in ("background", "familiar") if (value := getattr(self, name))}
        if self.own_operations:
            header["costs"] = costs_of(self)
        if not self.graph and header["network"] is None:
            raise InputError(f"A {type(self.network).__name__} cannot be saved: it has no graph, and is of no family.")
        tree = {"weights": self.weights, "statistics": self.statistics}
        save_tree(Path(path), header, tree | {"calibration": self.calibration and self.calibration._asdict()})


def prepared_once(model: Model, split: Split) -> Split:
    """Bring images to a model's size, for several scorings. Signals stay as they are, since one may give windows."""
    return split if model.signal else Split(model.prepare(split.images), split.labels)


def measure_of(model: Model) -> str:
    """Name the measure that a model's scores are in."""
    return "perplexity" if not model.graph else "r2" if model.regresses else "accuracy"


def costs_of(model: Model) -> Costs:
    """Count a model's parameters and multiply-adds. A language model has no graph, so its network counts them."""
    if model._costs is not None:
        return model._costs
    return count(model.graph) if model.graph else model.network.costs(model.network.space.parse(model.arch))


def _input_of(model: Model) -> str:
    """Say what a model reads."""
    if not model.graph:
        return "text"
    height, width, channels = model.shape
    if model.signal is None:
        return f"images of {height} x {width} x {channels}"
    rate = f" at {model.signal.rate:g} Hz" if model.signal.rate else ""
    return f"{'sound' if model.signal.sound else 'signals'} of {model.signal.length:,} steps x {channels}{rate}"


def _bound(graph: Graph, operations: Mapping[str, Make], weights: Parameters) -> Graph:
    """Attach the code of the user's operations to their layers. It must fit the stored weights."""
    layers = list(graph)
    for at, layer in enumerate(graph):
        if layer.module and layer.module.name in operations:
            module = layer.module._replace(make=operations[layer.module.name])
            stored = {role: place.read(weights).shape for role, place in layer.weights.items()}
            if (wanted := module.survey(graph[layer.inputs[0]].shape, layer.window.stride).shapes) != stored:
                raise InputError(
                    f"Your operation {module.name!r} has the weights {wanted}, but the model's has {stored}."
                )
            layers[at] = dataclasses.replace(layer, module=module)
    return tuple(layers)


def read_model(file: Path, operations: Mapping[str, Make] = {}) -> Model:
    """Read a model's file. Without a user's `operations`, a model that has them opens, but cannot run."""
    header, tree = load_tree(file, ["model"], "a model")
    try:
        plain: Any = {
            name: tuple(value) if isinstance(value := header[name], list) else value for name in _PLAIN_FIELDS
        }
        return Model(
            _bound(building.from_json(header["graph"]), operations, tree["weights"]),
            tree["weights"],
            tree.get("statistics", {}),
            signal=SignalSource.stored(header["signal"]),
            background=tuple(header.get("background", ())),
            familiar=familiar.stored(header.get("familiar")),
            calibration=Calibration(**tree["calibration"]) if "calibration" in tree else None,
            network=header["network"] and network_from(header["network"], operations),
            _costs=Costs(*header["costs"]) if "costs" in header else None,
            **plain,
        )
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged, or needs a newer nasjax: {error!r}") from None
