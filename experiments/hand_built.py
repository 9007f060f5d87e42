"""The peer of `against_hand_built`: five convolutions in PyTorch, as wide as the limit allows, until the time is up."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from nasjax.data import load_images
from nasjax.data.labels import r_squared

_BATCH, _SHIFT, _GROUPS = 64, 2, 4
_PEAK_RATE, _REGRESSION_RATE, _RISING = 0.2, 0.02, 0.2


def five_convolutions(width: int, inputs: int, outputs: int, signal: bool) -> nn.Module:
    kernel, pool = ((1, 5), (1, 2)) if signal else ((3, 3), (2, 2))

    def unit(before: int, after: int) -> nn.Module:
        convolution = nn.Conv2d(before, after, kernel, padding="same", bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU())

    quarter, half = width // 4, width // 2
    body = [unit(inputs, quarter), nn.MaxPool2d(pool), unit(quarter, half), unit(half, half), nn.MaxPool2d(pool)]
    body += [unit(half, width), unit(width, width)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, outputs))


def parameters(model: nn.Module) -> int:
    return sum(tensor.numel() for tensor in model.parameters())


def augment(images: Tensor, kind: str, rng: np.random.Generator) -> Tensor:
    """A shift for each group of the batch. `mirror` adds a mirror, and `turn` that and a turn."""
    height, width = images.shape[2:]
    rows, groups = _SHIFT if height > 1 else 0, []
    for group in nn.functional.pad(images, [_SHIFT, _SHIFT, rows, rows], mode="reflect").chunk(_GROUPS):
        down, across = rng.integers(0, [2 * rows + 1, 2 * _SHIFT + 1]).tolist()
        group = group.narrow(2, down, height).narrow(3, across, width)
        if kind != "shift" and rng.random() < 0.5:
            group = group.flip(3)
        groups.append(group.rot90(int(rng.integers(4)), (2, 3)) if kind == "turn" else group)
    return torch.cat(groups).contiguous(memory_format=torch.channels_last)


def train(source: Path, most_params: int, seconds: float, kind: str, seed: int) -> dict[str, float]:
    """It trains on the validation split too, and its time starts with its first step. Only signals get `shift`."""
    torch.manual_seed(seed)
    data, rng = load_images(source, signal=kind == "shift"), np.random.default_rng(seed)
    regress = data.label_scale is not None
    assert data.test is not None

    def tensor(*parts: np.ndarray) -> Tensor:
        return torch.tensor((np.concatenate(parts) - data.mean) / data.std, dtype=torch.float32).permute(0, 3, 1, 2)

    images = tensor(data.train.images, data.validation.images)
    labels = torch.tensor(
        np.concatenate([data.train.labels, data.validation.labels]), dtype=torch.float32 if regress else torch.int64
    )
    width, sizes = 4, (data.shape[2], len(data.classes), data.signal is not None)
    while parameters(five_convolutions(width + 1, *sizes)) <= most_params:
        width += 1
    model = five_convolutions(width, *sizes).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.SGD(model.parameters(), _PEAK_RATE, momentum=0.9, nesterov=True, weight_decay=5e-4)
    loss = nn.MSELoss() if regress else nn.CrossEntropyLoss(label_smoothing=0.1)

    began, epochs, spent = time.monotonic(), 0, 0.0
    while spent < 1:
        epochs += 1
        for rows in torch.randperm(len(labels))[: len(labels) // _BATCH * _BATCH].split(_BATCH):
            if (spent := (time.monotonic() - began) / seconds) >= 1:
                break
            optimiser.param_groups[0]["lr"] = (_REGRESSION_RATE if regress else _PEAK_RATE) * min(
                0.05 + 0.95 * spent / _RISING, (1 - spent) / (1 - _RISING)
            )
            optimiser.zero_grad()
            loss(model(augment(images[rows], kind, rng)), labels[rows]).backward()
            optimiser.step()

    with torch.no_grad():
        outputs = torch.cat([model.eval()(piece) for piece in tensor(data.test.images).split(256)]).numpy()
    sizes_of_run = {"params": parameters(model), "epochs": epochs}
    if regress:
        return {"test_r2": r_squared(outputs, data.test.labels), **sizes_of_run}
    return {"test_accuracy": float(np.mean(outputs.argmax(axis=1) == data.test.labels)), **sizes_of_run}


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("source", Path), ("most_params", int), ("seconds", float), ("kind", str), ("seed", int)):
        arguments.add_argument(name, type=kind)
    print(json.dumps(train(**vars(arguments.parse_args()))))
