"""How many of a data set's sounds are taken for copies, and how many altered copies of them are found."""

import io
from collections.abc import Callable

import numpy as np
import soundfile

from experiments.records import parser, print_table
from nasjax.data import copies, loading, signatures
from nasjax.data.reading import Asked, Reading

_ALTERED = 200


def _with_noise(decibels: float) -> Callable[[np.ndarray], np.ndarray]:
    rng = np.random.default_rng(0)
    return lambda samples: samples + rng.normal(0, samples.std() / 10 ** (decibels / 20), len(samples))


def _as_mp3(samples: np.ndarray) -> np.ndarray:
    soundfile.write(content := io.BytesIO(), samples, 16_000, format="MP3")
    content.seek(0)
    return soundfile.read(content, len(samples), fill_value=0)[0]


ALTERATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "MP3": _as_mp3,
    "Shifted": lambda samples: np.pad(samples, (len(samples) // 10, 0))[: len(samples)],
    "Trimmed": lambda samples: np.pad(samples[(cut := len(samples) // 10) : -cut], (0, 2 * cut)),
    "Noise 20 dB under": _with_noise(20),
    "Noise 10 dB under": _with_noise(10),
}


def _units(sounds: np.ndarray, classes: np.ndarray) -> np.ndarray:
    own = signatures.signatures_of(sounds[:, None, :, None].astype(np.float32))
    return copies.units([copies.equal(own.digests), copies.near_copies(own, classes)], len(sounds))


def _row(source: str) -> list[str]:
    pool = loading.read_pool(Asked(source, Reading(signal=True, near_copies=False)))[0]
    order = np.random.default_rng(0).permutation(len(pool.images))
    sounds, classes = pool.images[order, 0, :, 0], pool.manifest.label[order]
    row = [source.rstrip("/").rpartition("/")[2], f"{1 - len(np.unique(_units(sounds, classes))) / len(sounds):.2%}"]
    for alter in ALTERATIONS.values():
        units = _units(np.vstack([sounds, *map(alter, sounds[:_ALTERED])]), np.r_[classes, classes[:_ALTERED]])
        row.append(f"{np.mean(units[:_ALTERED] == units[-_ALTERED:]):.0%}")
    return row


if __name__ == "__main__":
    arguments = parser(__doc__, 1)
    arguments.add_argument("sources", nargs="+")
    print_table(["Data", "Taken for copies", *ALTERATIONS], map(_row, arguments.parse_args().sources))
