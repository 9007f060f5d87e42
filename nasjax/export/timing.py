"""The latency of an architecture's file, before it is trained."""

import dataclasses
import math
import numbers
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nasjax.data.images import SignalSource
from nasjax.errors import InputError
from nasjax.export import files, runtimes
from nasjax.models.model import Model
from nasjax.networks.layers import Layer, kernel_shape

#: A user's own: from the path of an exported file to the seconds that one example takes on their device.
Measure = Callable[[Path], float]


def untrained(network: Any, arch: np.ndarray, signal: SignalSource | None) -> Model:
    """With random kernels, and nothing compiled."""
    layers, rng = network.layers(arch), np.random.default_rng(0)
    weights: dict[str, Any] = {}
    statistics: dict[str, Any] = {}
    if any(place.part for layer in layers for place in layer.weights.values()):
        # A cell's arrays lie in stacks, which its network knows.
        forms = jax.eval_shape(network.init, jax.random.key(0), arch), jax.eval_shape(network.unmeasured)
        weights, statistics = jax.tree.map(lambda form: rng.uniform(0.1, 0.2, form.shape), forms)
    else:
        for layer in layers:
            _draw(layer, layers, weights, statistics, rng)
    channels, classes = layers[0].shape[2], tuple(map(str, range(network.classes)))
    pixels = {"mean": np.zeros(channels), "std": np.ones(channels), "range": np.array([0.0, 255.0])}
    sized = dataclasses.replace(network, input_shape=layers[0].shape)
    return Model(
        sized, network.space.format(arch), weights, statistics, classes, pixels, math.nan, math.nan, signal=signal
    )


def _draw(layer: Layer, layers: tuple[Layer, ...], weights: Any, statistics: Any, rng: np.random.Generator) -> None:
    if layer.weights:
        name, shape = layer.weights["kernel"].path[0], kernel_shape(layer, layers)
        kernel = rng.normal(0, math.prod(shape[1:]) ** -0.5, shape)
        weights[name] = {"kernel": kernel, "scale": np.ones(shape[0]), "offset": np.zeros(shape[0])}
        statistics[name] = np.ones((2, shape[0]))


def _by_the_user(content: bytes, deploy: str, measure: Measure) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model").with_suffix(files.suffix_of(deploy))
        path.write_bytes(content)
        seconds = measure(path)
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        raise InputError(
            f"The function that measures latency must return a positive number of seconds, not {seconds!r}."
        )
    return float(seconds)


def measure_archs(
    network: Any, archs: Iterable[np.ndarray], signal: SignalSource | None, deploy: str, measure: Measure | None = None
) -> list[float]:
    """On one thread of this machine, unless the user measures."""
    contents = (files.uncalibrated(untrained(network, arch, signal), deploy) for arch in archs)
    if measure is None:
        return runtimes.latencies(list(map(runtimes.opened, contents)))
    return [_by_the_user(content, deploy, measure) for content in contents]
