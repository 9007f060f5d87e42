"""How inherited weights train."""

import dataclasses

import numpy as np

from nasjax.settings.config import TrainingSettings
from nasjax.training.trainer import Trainer
from nasjax.workflows.convnets import augmentation, winner
from nasjax.workflows.run import Run

#: In place of the preset's, unless the user gave them. Its probes decide the budget.
SETTINGS = {"budget": None, "search.batch_size": 32, "final.batch_size": 32}
#: A longer training zooms into its images, in place of a shift.
_FEW_EPOCHS, _ZOOM = 12, 0.35
#: The first blocks have few weights and most of the pixels. Only a training of very many examples gains from them.
_FROZEN_BLOCKS, _MANY_EXAMPLES = 2, 500_000


def _rate_factor(run: Run, examples: int) -> float:
    """A few examples soon overwrite what the weights knew. After an earlier run, there may be a new class to learn."""
    least = 0.2 if run.config.start_from is None else 1
    return run.config.auto.fine_tuning * float(np.clip(examples / 1000, least, 2.5))


def adapted(run: Run, trainer: Trainer, examples: int = 0, freezes: bool = True) -> Trainer:
    """At the rate that suits so many examples, which by default are the training split's."""
    rate = trainer.recipe.rate * _rate_factor(run, examples or len(run.data.train.labels))
    network = dataclasses.replace(run.network, _frozen_blocks=_FROZEN_BLOCKS * freezes)
    recipe = dataclasses.replace(trainer.recipe, rate=rate)
    return winner.with_task(dataclasses.replace(trainer, recipe=recipe), network=network)


def brief(run: Run, settings: TrainingSettings) -> Trainer:
    """Without the augmentation that the data chose."""
    return adapted(run, winner.plain_trainer(dataclasses.replace(run, augmentations=()), settings))


def final(run: Run, arch: np.ndarray, steps: int, epochs: float, examples: int = 0) -> Trainer:
    """Cutout and mixup would undo more of what the weights knew than they teach, so it zooms where it may."""
    settings, chosen = run.config.final, run.augmentations
    if epochs > _FEW_EPOCHS and "crop" in chosen and run.data.label_scale is None:
        changes = {"zoom": _ZOOM, "colour": augmentation.COLOUR * ("colour" in chosen), "calm": winner.LAST_SHARE}
        trainer = winner.with_task(winner.plain_trainer(run, settings), **changes)
    else:
        trainer = winner.final_trainer(run, arch, steps, epochs)
    return adapted(run, trainer, examples, steps * settings.batch_size < _MANY_EXAMPLES)
