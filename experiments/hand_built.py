"""The peer of `against_hand_built`: five convolutions in PyTorch, as wide as the limit allows, until the time is up."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from nasjax.data import load_images

_BATCH, _SHIFT, _GROUPS = 64, 2, 4
_PEAK_RATE, _RISING = 0.2, 0.2


def five_convolutions(width: int, inputs: int, classes: int) -> nn.Module:
    def unit(before: int, after: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(before, after, 3, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU())

    quarter, half = width // 4, width // 2
    body = [unit(inputs, quarter), nn.MaxPool2d(2), unit(quarter, half), unit(half, half), nn.MaxPool2d(2)]
    body += [unit(half, width), unit(width, width)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def parameters(model: nn.Module) -> int:
    return sum(tensor.numel() for tensor in model.parameters())


def augment(images: Tensor, turns: bool, rng: np.random.Generator) -> Tensor:
    """A shift, a mirror and perhaps a turn for each group of the batch."""
    height, width = images.shape[2:]
    groups = []
    for group in nn.functional.pad(images, [_SHIFT] * 4, mode="reflect").chunk(_GROUPS):
        down, across = rng.integers(0, 2 * _SHIFT + 1, 2).tolist()
        group = group.narrow(2, down, height).narrow(3, across, width)
        if rng.random() < 0.5:
            group = group.flip(3)
        groups.append(group.rot90(int(rng.integers(4)), (2, 3)) if turns else group)
    return torch.cat(groups).contiguous(memory_format=torch.channels_last)


def train(source: Path, most_params: int, seconds: float, turns: bool, seed: int) -> dict[str, float]:
    """It trains on the validation split too, and its time starts with its first step."""
    torch.manual_seed(seed)
    data, rng = load_images(source), np.random.default_rng(seed)
    assert data.test is not None

    def tensor(*parts: np.ndarray) -> Tensor:
        return torch.tensor((np.concatenate(parts) - data.mean) / data.std, dtype=torch.float32).permute(0, 3, 1, 2)

    images = tensor(data.train.images, data.validation.images)
    labels = torch.tensor(np.concatenate([data.train.labels, data.validation.labels]), dtype=torch.int64)
    width, sizes = 4, (data.shape[2], len(data.classes))
    while parameters(five_convolutions(width + 1, *sizes)) <= most_params:
        width += 1
    model = five_convolutions(width, *sizes).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.SGD(model.parameters(), _PEAK_RATE, momentum=0.9, nesterov=True, weight_decay=5e-4)

    began, epochs, spent = time.monotonic(), 0, 0.0
    while spent < 1:
        epochs += 1
        for rows in torch.randperm(len(labels))[: len(labels) // _BATCH * _BATCH].split(_BATCH):
            if (spent := (time.monotonic() - began) / seconds) >= 1:
                break
            optimiser.param_groups[0]["lr"] = _PEAK_RATE * min(
                0.05 + 0.95 * spent / _RISING, (1 - spent) / (1 - _RISING)
            )
            optimiser.zero_grad()
            logits = model(augment(images[rows], turns, rng))
            nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
            optimiser.step()

    with torch.no_grad():
        guesses = torch.cat([model.eval()(piece).argmax(1) for piece in tensor(data.test.images).split(256)])
    return {
        "test_accuracy": float(np.mean(guesses.numpy() == data.test.labels)),
        "params": parameters(model),
        "epochs": epochs,
    }


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("source", Path), ("most_params", int), ("seconds", float), ("turns", int), ("seed", int)):
        arguments.add_argument(name, type=kind)
    print(json.dumps(train(**vars(arguments.parse_args()))))
