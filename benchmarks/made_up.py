"""Inputs for the benchmarks of waits, at any scale."""

import csv
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from nasjax.spaces import NB201

_CLASSES, _SIDE, _RATE = 4, 64, 16_000


def write_inputs(folder: Path, scale: int) -> None:
    """Write 400 `pictures`, 160 `sounds` of a second, a `table.csv` of 1,500 cells and a `text.txt`, times `scale`."""
    rng, space = np.random.default_rng(0), NB201()
    for number in range(400 * scale):
        coarse = rng.integers(0, 200, (12, 12, 3), np.uint8)
        coarse[:, 3 * (number % _CLASSES) :][:, :3] += 50
        Image.fromarray(coarse).resize((_SIDE, _SIDE)).save(_place(folder / "pictures", number, "jpg"))
    for number in range(160 * scale):
        tone = np.sin(np.arange(_RATE) * (1 + number % _CLASSES + rng.random() / 2) / 8)
        soundfile.write(_place(folder / "sounds", number, "wav"), tone / 4 + rng.normal(0, 0.1, _RATE), _RATE)
    cells = rng.permutation(np.indices(space.sizes).reshape(len(space.sizes), -1).T)[: 1500 * scale]
    with (folder / "table.csv").open("w", newline="") as file:
        scores = (cells == 3).sum(axis=1) + rng.normal(size=len(cells))
        csv.writer(file).writerows([("arch", "score"), *zip(map(space.format, cells), scores, strict=True)])
    words = np.char.mod("w%d", rng.zipf(1.2, (10_000 * scale, 20)) % 50_000)
    (folder / "text.txt").write_text("\n".join(map(" ".join, words)))


def _place(source: Path, number: int, suffix: str) -> Path:
    (folder := source / "abcd"[number % _CLASSES]).mkdir(parents=True, exist_ok=True)
    return folder / f"{number}.{suffix}"
