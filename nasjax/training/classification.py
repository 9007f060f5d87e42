"""Image classification, with batching and augmentation on the device."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nasjax.core.network import Parameters
from nasjax.core.task import Measured
from nasjax.data.dataset import Dataset, Split, normalise
from nasjax.errors import InputError, require_fraction, require_not_negative, require_positive
from nasjax.identity import Record, identify, record
from nasjax.kernels.batch_norm import UNMEASURED
from nasjax.kernels.lowering import Context
from nasjax.networks.network import Statistics
from nasjax.training.shuffle import shuffled
from nasjax.training.signal_changes import SignalChanges

CALIBRATION_IMAGES = 512


class ImageBatch(NamedTuple):
    """The examples of one update.

    Attributes:
        images: (batch, height, width, channels) normalised images.
        labels: (batch,) class indices, or after mixup each class's (batch, classes) share.
        gates: (batch, cells, slots) drop-path factors on the slots' outputs. None drops nothing.
    """

    images: Array
    labels: Array
    gates: Array | None = None


class StoredBatches(NamedTuple):
    """A whole split, which as floats would take four times the memory. The first axes are (batches, batch).

    Attributes:
        images: As the data stores them.
        labels: As the network learns them.
        scaling: (batches, batch, 2, channels) the mean and the standard deviation that normalise each image.
    """

    images: Array
    labels: Array
    scaling: Array


@jax.custom_vjp
def cross_entropy(logits: Array, labels: Array) -> Array:
    """Give each label's loss. Its gradient is one loop over the logits, which matters with a large vocabulary."""
    return _cross_entropy(logits, labels)[0]


def _cross_entropy(logits: Array, labels: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    normaliser = jax.nn.logsumexp(logits, axis=-1, keepdims=True)
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)
    return (normaliser - chosen)[..., 0], (logits, labels, normaliser)


def _cross_entropy_gradient(saved: tuple[Array, Array, Array], cotangent: Array) -> tuple[Array, None]:
    logits, labels, normaliser = saved
    return (jnp.exp(logits - normaliser) - jax.nn.one_hot(labels, logits.shape[-1])) * cotangent[..., None], None


cross_entropy.defvjp(_cross_entropy, _cross_entropy_gradient)


def mean_cross_entropy(logits: Array, labels: Array) -> Array:
    if labels.ndim == 1:
        return cross_entropy(logits, labels).mean()
    return -(jax.nn.log_softmax(logits) * labels).sum(axis=1).mean()


def zoomed(image: Array, share: Array, place: Array) -> Array:
    """Enlarge a part with this share of each side, linearly. `place` is (2,) from 0 to 1: down, and across."""
    for axis, size in enumerate(image.shape[:2]):
        at = jnp.clip((jnp.arange(size) + 0.5) * share - 0.5 + place[axis] * (1 - share) * size, 0, size - 1)
        before, after = (image.take(index.astype(jnp.int32), axis, mode="clip") for index in (at, at + 1))
        weight = jnp.expand_dims(at % 1, (1 - axis, 2))
        image = before * (1 - weight) + after * weight
    return image


@dataclasses.dataclass(frozen=True)
class Classification:
    """Train a network to classify `Dataset`.

    Attributes:
        network: The image network to train.
        batch_size: The images in one update.
        crop: Pad by this many pixels and crop at random.
        flip: Mirror half of the images. Turn it off for digits and text.
        cutout: The side of a square that is blanked at random.
        drop_path: The chance of dropping a slot for an image, reached at the last step.
        auxiliary_weight: Of the auxiliary head's loss, if the network has one.
        validation_size: Score on at most this many images. None is all.
        turn: Turn images by a random number of quarter turns, or of half turns if they are not square.
        half_turn: Turn half of the images upside down, where a quarter turn would be too much.
        label_smoothing: The share of each training label that is spread over all classes.
        class_counts: The training examples of each class, to make all classes count alike. The loss then allows for
            their shares, so that the logits do not favour the large ones, and the score is the balanced accuracy.
        colour: Change each image's contrast by up to this share, and its brightness by as many standard deviations.
        mixup: Blend up to this share of another image into each, and of its label. A third of it on average.
        calm: The share of the steps at the end that have no cutout, colour or mixup.
        zoom: Cut up to this share off each side's length, at a random place, and enlarge the rest.
        signal_changes: For signals: stretches, gains, noise, masks and a room, as the preset `auto` chooses them.
    """

    network: Any
    _: dataclasses.KW_ONLY
    batch_size: int = 64
    crop: int = 0
    flip: bool = False
    cutout: int = 0
    drop_path: float = 0.0
    auxiliary_weight: float = 0.4
    validation_size: int | None = None
    turn: bool = False
    half_turn: bool = False
    label_smoothing: float = 0.0
    class_counts: tuple[int, ...] | None = None
    colour: float = 0.0
    mixup: float = 0.0
    calm: float = 0.0
    zoom: float = 0.0
    signal_changes: SignalChanges | None = None
    _no_label: ClassVar[float] = -1

    def __post_init__(self) -> None:
        require_positive(batch_size=self.batch_size, validation_size=self.validation_size)
        require_not_negative(crop=self.crop, cutout=self.cutout, auxiliary_weight=self.auxiliary_weight)
        require_fraction(drop_path=self.drop_path, label_smoothing=self.label_smoothing)
        require_fraction(colour=self.colour, mixup=self.mixup, calm=self.calm, zoom=self.zoom)
        if self.class_counts is not None:
            object.__setattr__(self, "class_counts", tuple(map(int, self.class_counts)))
            if len(self.class_counts) != self.network.classes or min(self.class_counts) < 1:
                raise InputError(f"class_counts needs a positive count for each of {self.network.classes} classes.")

    def _identity(self) -> Record:
        names = ("turn", "half_turn", "label_smoothing", "class_counts", "colour", "mixup", "calm", "signal_changes")
        newer = {name: getattr(self, name) for name in (*names, "zoom")}
        return record(
            "Classification",
            network=identify(self.network),
            batch_size=self.batch_size,
            crop=self.crop,
            flip=self.flip,
            cutout=self.cutout,
            drop_path=self.drop_path,
            auxiliary_weight=self.auxiliary_weight,
            validation_size=self.validation_size,
            **{name: value for name, value in newer.items() if value},
        )

    @property
    def minimize(self) -> bool:
        """The score is an accuracy, so this is False."""
        return False

    @property
    def examples(self) -> int:
        """The images in a batch."""
        return self.batch_size

    def sharing(self) -> Self:
        """Give the task of this network's supernet.

        Returns:
            A copy whose network is `network.sharing()`.
        """
        return dataclasses.replace(self, network=self.network.sharing())

    def initial_carry(self) -> tuple[()]:
        """Make the first of the values that one step hands to the next, beside the weights.

        Returns:
            An empty tuple, since batches of images are independent.
        """
        return ()

    def batch(self, data: Dataset, key: Array, step: Array, steps: Array) -> ImageBatch:
        """Draw the training batch of one step.

        Args:
            data: The images.
            key: The same for every step. It decides the order of the images and their augmentation.
            step: () the number of this update, from 0.
            steps: () updates in all, over which the chance of dropping a slot rises.

        Returns:
            An augmented batch of the training split.
        """
        return self.draw(data, data.train, key, step, steps)

    def draw(self, data: Dataset, split: Split, key: Array, step: Array, steps: Array) -> ImageBatch:
        """Draw an augmented batch from any split.

        Args:
            data: The images, for their classes and normalisation.
            split: The examples to draw from.
            key: The same for every step. It decides the order of the images and their augmentation.
            step: () the number of this update, from 0.
            steps: () updates in all, over which the chance of dropping a slot rises.

        Returns:
            The batch, with gates if there is a `drop_path`.
        """
        if len(data.classes) != self.network.classes:
            raise InputError(f"The data has {len(data.classes)} classes but the network {self.network.classes}.")
        positions = jnp.asarray(step, jnp.uint32) * self.batch_size + jnp.arange(self.batch_size, dtype=jnp.uint32)
        index = shuffled(key, positions, len(split.labels))
        images, labels = jnp.asarray(split.images)[index], self._labels(data, jnp.asarray(split.labels)[index])
        if room := self.signal_changes and self.signal_changes.room:
            room_key = jax.random.fold_in(jax.random.fold_in(key, step), 3)
            images, labels = room.apply(room_key, images, labels, split, self.network.classes)
        if self.zoom:
            draws = jax.random.uniform(jax.random.fold_in(jax.random.fold_in(key, step), 2), (self.batch_size, 3))
            images = jax.vmap(zoomed)(images, 1 - self.zoom * draws[:, 0], draws[:, 1:])
        images = data.normalise(images)
        # Each image draws five numbers for its augmentation, then one for each slot that may be dropped.
        slots = int(np.prod(self.network.gate_shape)) if self.drop_path else 0
        noise = jax.random.uniform(jax.random.fold_in(key, step), (self.batch_size, 5 + slots))
        gates = None
        if self.drop_path:
            chance = self.drop_path * (step + 1) / steps
            gates = ((noise[:, 5:] >= chance) / (1 - chance)).reshape(-1, *self.network.gate_shape)
        is_strong = step < (1 - self.calm) * steps if self.calm else True
        images = jax.vmap(self._augment, (0, 0, None))(images, noise[:, :5], is_strong)
        if self.colour or self.mixup:
            draws = jax.random.uniform(jax.random.fold_in(key, ~jnp.uint32(step)), (3, self.batch_size))
            images, labels = self._blended(images, labels, draws, is_strong)
        if self.signal_changes:
            images = self.signal_changes.apply(jax.random.fold_in(jax.random.fold_in(key, step), 1), images)
        return ImageBatch(images, labels, gates)

    def _blended(self, images: Array, labels: Array, draws: Array, is_strong: Array | bool) -> tuple[Array, Array]:
        """Change the colours, and blend into each image a share of the one at the other end of the batch."""
        contrast, brightness = is_strong * self.colour * (2 * draws[:2, :, None, None, None] - 1)
        mean = images.mean(axis=(1, 2, 3), keepdims=True)
        images = (images - mean) * jnp.exp(contrast) + mean + brightness
        if not self.mixup:
            return images, labels
        shares = is_strong * self.mixup * draws[2, :, None] ** 2
        labels = jax.nn.one_hot(labels, self.network.classes) if labels.ndim == 1 else labels
        return images + shares[..., None, None] * (images[::-1] - images), labels + shares * (labels[::-1] - labels)

    def _labels(self, data: Dataset, labels: Array) -> Array:
        """Turn stored labels into those that the network learns."""
        if data.label_scale is not None:
            raise InputError("The data has numbers to predict, and no classes. Use Regression.")
        return labels

    def _mean_loss(self, logits: Array, labels: Array, smoothing: float = 0.0) -> Array:
        if self.class_counts is None:
            loss = mean_cross_entropy(logits, labels)
            return loss + smoothing * (-jax.nn.log_softmax(logits).mean() - loss) if smoothing else loss
        # Menon et al., Long-tail learning via logit adjustment, 2021. Smoothing keeps the classes' shares.
        shares = np.array([self.class_counts], np.float32) / sum(self.class_counts)
        logits += np.log(shares)
        loss = mean_cross_entropy(logits, labels)
        return loss + smoothing * (-(jax.nn.log_softmax(logits) * shares).sum(axis=1).mean() - loss)

    def _tally(self, logits: Array, labels: Array) -> Array:
        """Sum the hits, the losses and the count of labelled examples. Tallies add up over batches and devices."""
        scored = labels >= 0
        losses = jnp.where(scored, cross_entropy(logits, jnp.maximum(labels, 0)), 0)
        if self.class_counts is None:
            return jnp.stack([(logits.argmax(axis=1) == labels).sum(), losses.sum(), scored.sum()])
        terms = jnp.stack([logits.argmax(axis=1) == labels, losses, scored])
        return jnp.zeros((3, len(self.class_counts))).at[:, labels].add(terms)

    def _score_and_loss(self, tally: Array) -> tuple[Array, Array]:
        """Turn a tally into means. With a tally for each class, average over the classes that occur."""
        occurs = tally[2] > 0
        score, loss = (jnp.where(occurs, sums / tally[2], 0).sum() / occurs.sum() for sums in tally[:2])
        return score, loss

    def _augment(self, image: Array, noise: Array, is_strong: Array | bool = True) -> Array:
        if self.crop:
            top, left = (noise[:2] * (2 * self.crop + 1)).astype(jnp.int32)
            if len(image) == 1:
                # A signal goes on past its ends, and has no rows to shift.
                padded = jnp.pad(image, [(0, 0), (self.crop, self.crop), (0, 0)], mode="reflect")
            else:
                padded = jnp.pad(image, [(self.crop, self.crop), (self.crop, self.crop), (0, 0)])
            image = lax.dynamic_slice(padded, (top, left, 0), image.shape)
        if self.flip:
            image = jnp.where(noise[2] < 0.5, image[:, ::-1], image)
        if self.turn or self.half_turn:
            # The lower digits of the mirror's draw are independent of whether it mirrors.
            quarters = (8 * noise[2]).astype(jnp.int32)
            image = jnp.where(quarters & 2 > 0, jnp.rot90(image, 2), image)
            if self.turn and image.shape[0] == image.shape[1]:
                image = jnp.where(quarters & 1 > 0, jnp.rot90(image), image)
        if self.cutout:
            height, width = image.shape[:2]
            rows = jnp.arange(height) - jnp.floor(noise[3] * height) + self.cutout // 2
            columns = jnp.arange(width) - jnp.floor(noise[4] * width) + self.cutout // 2
            inside = jnp.outer((rows >= 0) & (rows < self.cutout), (columns >= 0) & (columns < self.cutout))
            image = jnp.where(inside[..., None] & is_strong, 0, image)
        return image

    def loss(
        self, weights: Parameters, arch: Array, carry: tuple[()], batch: ImageBatch, context: Context
    ) -> tuple[Array, tuple[()]]:
        """Compute the mean cross-entropy over this device's examples, plus the auxiliary head's.

        Args:
            weights: One architecture's weights.
            arch: (length,) the architecture.
            carry: As `initial_carry` gives it.
            batch: The examples.
            context: The lowering, and the mesh axis that divides the batch.

        Returns:
            The () loss, and `carry` unchanged.
        """
        gates = batch.gates
        if gates is not None:
            gates = jnp.where(self.network._identities(arch)[..., None], 1, jnp.moveaxis(gates, 0, -1))
        output = self.network.apply(
            weights, arch, batch.images, gates=gates, lowering=context.lowering, data_axis=context.data_axis
        )
        loss = self._mean_loss(output.logits, batch.labels, self.label_smoothing)
        if output.auxiliary is not None:
            loss += self.auxiliary_weight * self._mean_loss(output.auxiliary, batch.labels)
        return loss, carry

    @property
    def _calibration_batches(self) -> int:
        return math.ceil(CALIBRATION_IMAGES / self.batch_size)

    def validation_batches(self, data: Dataset) -> StoredBatches:
        """Batch some training images to measure statistics on, then the validation split. Label -1 is not scored.

        Args:
            data: The images.

        Returns:
            The examples, which `validate` normalises a batch at a time.
        """
        calibration = np.arange(self._calibration_batches * self.batch_size) % len(data.train.labels)
        images = data.validation.images[: self.validation_size]
        labels = self._labels(data, jnp.asarray(data.validation.labels[: self.validation_size]))
        padding = -len(labels) % self.batch_size
        known = jnp.asarray(data.train.images)[calibration]
        if room := self.signal_changes and self.signal_changes.room:
            # The weights have learned with the statistics of a room, which differ far from those of clean sounds.
            known, _ = room.apply(jax.random.key(0), known, jnp.zeros_like(calibration), data.train, len(data.classes))
        images = jnp.concatenate([known, images])
        images = jnp.pad(images, [(0, padding), (0, 0), (0, 0), (0, 0)])
        labels = jnp.pad(labels, [(len(calibration), padding), (0, 0)][: labels.ndim], constant_values=self._no_label)
        scaling = jnp.stack([jnp.broadcast_to(jnp.ravel(row), images.shape[3]) for row in (data.mean, data.std)])
        parts = images, labels, jnp.broadcast_to(scaling, (len(images), *scaling.shape))
        return StoredBatches(*(part.reshape(-1, self.batch_size, *part.shape[1:]) for part in parts))

    def validate(self, weights: Parameters, arch: Array, batches: StoredBatches, context: Context) -> Measured:
        """Measure this architecture's own statistics, then classify with them fixed.

        Args:
            weights: One architecture's weights.
            arch: (length,) the architecture.
            batches: From `validation_batches`.
            context: The lowering, and the mesh axis that divides the batch.

        Returns:
            The accuracy (NaN if the loss is not finite), the mean cross-entropy, and the batch-norm statistics.
        """
        count = self._calibration_batches

        def classify(statistics: Statistics, indexed: tuple[Array, StoredBatches]) -> tuple[Statistics, Array]:
            index, batch = indexed
            fixed = jax.tree.map(lambda known: jnp.where(index < count, UNMEASURED, known), statistics)
            images = normalise(batch.images, *batch.scaling[0])
            logits, used, _ = self.network.apply(
                weights, arch, images, statistics=fixed, lowering=context.lowering, data_axis=context.data_axis
            )
            statistics = jax.tree.map(lambda old, new: old + jnp.where(index < count, new / count, 0), statistics, used)
            return statistics, self._tally(logits, batch.labels)

        zeros = jax.tree.map(jnp.zeros_like, self.network.unmeasured())
        statistics, sums = lax.scan(classify, zeros, (jnp.arange(len(batches.labels)), batches))
        score, loss = self._score_and_loss(context.total(sums.sum(axis=0)))
        return Measured(jnp.where(jnp.isfinite(loss), score, jnp.nan), loss, statistics)
