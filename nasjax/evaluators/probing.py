"""Scoring a sub-network without training it: by a ridge regression on its frozen features."""

import bisect
import collections
import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nasjax.core.evaluator import Evaluator, Facts, Scores
from nasjax.core.network import Parameters
from nasjax.core.searcher import Batch
from nasjax.data.dataset import Dataset, Split, concatenated
from nasjax.data.labels import counts_if_unbalanced, r_squared
from nasjax.data.pixels import resize
from nasjax.errors import InputError
from nasjax.evaluators.in_turn import costs_of
from nasjax.graph.graph import Graph, Shape
from nasjax.identity import Record, identify
from nasjax.memory import release_memory
from nasjax.pretrained import checkpoints, fitting
from nasjax.pretrained.inheriting import BATCH, Heirs, forget_programs
from nasjax.pretrained.network import SubNetwork
from nasjax.spaces.subnetworks import SubNetworks

#: The most examples that a probe reads, of the training split and of the validation split.
_TRAINED, _VALIDATED = 5 * BATCH, 3 * BATCH
#: A ridge regression's outputs for one-hot targets are about this many times flatter than logits.
_SHARPNESS = 5.0
#: Larger networks inherit their weights, and are probed, at this side.
PROBED_SIDE = 96


class Probed(NamedTuple):
    """`score` is on the validation examples. `loss` is the squared error on whatever was left out of the fit."""

    score: float
    loss: float
    head: dict[str, np.ndarray]


class Prober:
    """Cuts a checkpoint's weights to fit sub-networks, and scores those on a few hundred examples.

    Attributes:
        validated: How many validation examples it scores.
        counted: How many examples its loss is the mean of.
    """

    def __init__(self, network: SubNetwork, checkpoint: checkpoints.Checkpoint, data: Dataset, balance: bool) -> None:
        self.network, self.checkpoint, self.data = network, checkpoint, data
        self._is_balanced = balance and counts_if_unbalanced(data.train.labels, len(data.classes)) is not None
        rows = self.sample_of(data.train.labels, _TRAINED)
        self._examples = concatenated(
            Split(*(part[rows] for part in data.train)), Split(*(part[:_VALIDATED] for part in data.validation))
        )
        self._trained, self.validated = len(rows), len(self._examples.labels) - len(rows)
        # An example that is left out alone still has the rest of its group in the fit.
        self.counted = len(self._examples.labels) if data.validation_groups is None else self.validated
        self._heirs: dict[Shape, Heirs] = {}
        self._shared_layers = collections.OrderedDict[Any, Any]()

    def sample_of(self, labels: np.ndarray, most: int) -> np.ndarray:
        """Draw rows. If every class counts alike, rare ones get as many of the places as they can fill."""
        rng = np.random.default_rng(0)
        rows = rng.permutation(len(labels))
        if self._is_balanced:
            rows = rng.permutation(np.argsort(rng.random(len(rows)) * np.bincount(labels)[labels])[:most])
        return rows[:most]

    def _mean(self, values: np.ndarray, labels: np.ndarray) -> float:
        return float(np.average(values, weights=1 / np.bincount(labels)[labels] if self._is_balanced else None))

    def _as_probed(self, arch: np.ndarray) -> tuple[Heirs, Graph]:
        space = self.network.space
        space = dataclasses.replace(space, sides=(min(space.sides[arch[0]], PROBED_SIDE),))
        layers = dataclasses.replace(self.network, space=space).layers(np.array([0, *arch[1:]]))
        if (shape := layers[0].shape) not in self._heirs:
            images, scaling = resize(self._examples.images, shape[:2]), {"mean": self.data.mean, "std": self.data.std}
            self._heirs[shape] = Heirs(self.checkpoint, images, scaling, self._shared_layers)
        return self._heirs[shape], layers

    def probed(self, arch: np.ndarray) -> Probed:
        (heirs, layers), labels, trained = self._as_probed(arch), self._examples.labels, self._trained
        features, scale = heirs.features(layers), self.data.label_scale
        release_memory()
        targets = np.eye(len(self.data.classes))[labels] if scale is None else (labels - scale[:1]) / scale[1:]
        fit = fitting.ridge(features[:trained], targets[:trained])
        outputs = features[trained:] @ fit.kernel.T + fit.bias
        errors = np.square(np.concatenate([fit.left_out, outputs]) - targets).sum(axis=1)
        loss = self._mean(errors[-self.counted :], labels[-self.counted :])
        if scale is not None:
            return Probed(r_squared(outputs, targets[trained:]), loss, {"kernel": fit.kernel, "offset": fit.bias})
        shares = targets[:trained].mean(axis=0)
        head = {"kernel": _SHARPNESS * fit.kernel, "offset": _SHARPNESS * (fit.bias - shares)}
        predicted = (outputs / (np.maximum(shares[None], 1 / trained) if self._is_balanced else 1)).argmax(axis=1)
        return Probed(self._mean(predicted == labels[trained:], labels[trained:]), loss, head)

    def shrunk(self, arch: np.ndarray) -> np.ndarray:
        """Give the architecture the side at which it is probed, as far as the space has that."""
        side = max(bisect.bisect(self.network.space.sides, PROBED_SIDE) - 1, 0)
        return np.array([min(arch[0], side), *arch[1:]], np.int32)

    def inherited(self, arch: np.ndarray) -> Parameters:
        """Give the weights that a fine-tuning starts from, in one lane. The head is the probe's."""
        heirs, layers = self._as_probed(arch)
        weights: dict[str, Any] = heirs.weights(layers) | {"head": self.probed(arch).head}
        packed = self.network._at_true_size(arch).pack(weights)
        return jax.tree.map(lambda leaf: np.float32(leaf[None]), packed)

    def forget(self) -> None:
        """Free the layers and the programs that the probes shared, before a training."""
        self._heirs.clear()
        self._shared_layers.clear()
        forget_programs()

    def evaluator(self) -> Evaluator:
        """Make the evaluator, whose state is the (2, batch) scores and losses."""

        def step(state: Array, batch: Batch, index: Array, data: object) -> np.ndarray:
            results, row = np.array(state), int(index)
            if batch.valid[row]:
                results[:, row] = self.probed(np.asarray(batch.archs[row]))[:2]
            return results

        def finish(state: Array, batch: Batch) -> tuple[Scores, Array]:
            return Scores(state[0], -state[1], {"loss": state[1]}), state

        settings: Record = {"name": "probe", "space": identify(self.network.space), "weights": self.checkpoint.digest}
        settings["balanced"] = self._is_balanced
        facts = Facts(settings, space=self.network.space, estimates=True, on_host=True)
        return Evaluator(lambda key, size: jnp.zeros((2, size)), step, finish, facts, describe=costs_of(self.network))  # type: ignore[arg-type]


def probe(space: SubNetworks, data: Dataset, *, weights: str | None = None, balance: bool = False) -> Evaluator:
    """Score a pretrained network's sub-networks by a ridge regression on their frozen features.

    The searcher is told minus the squared error on examples that the regression left out.

    Args:
        space: The sub-networks.
        data: Grey or colour images, of which it reads a few hundred.
        weights: A folder with the checkpoint. By default the published one is downloaded.
        balance: Whether unbalanced classes count alike.

    Returns:
        An evaluator that takes one step on the host for each architecture. Give `run` the same `data`.
    """
    checkpoint = checkpoints.load(weights or space.source)
    if checkpoint.source != space.source:
        raise InputError(f"The space is of {space.source}, and {weights} holds {checkpoint.source}.")
    network = SubNetwork(space=space, classes=len(data.classes), input_shape=data.shape, origin=checkpoint.origin)
    return Prober(network, checkpoint, data, balance).evaluator()
