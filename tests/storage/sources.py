"""Sources that formats 2 and 3 read by other rules. Run at such a release, this prints their fingerprints."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from nasjax.data import load_images
from nasjax.storage.folder import fingerprint


def _pictures(folder, count, first=0, size=(12, 20), step=1, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(first, first + count):
        # Every other one is a brighter copy of the one before.
        pixels = np.random.RandomState(index // 2).randint(0, 200, (*size, 3)) + 20 * (index % 2)
        Image.fromarray((pixels // step * step).astype(np.uint8)).save(folder / f"{index}.png", **options)


def sources(folder):
    """By name, the arguments of `load_images`."""
    turned, rng = Image.Exif(), np.random.RandomState(0)
    turned[0x0112] = 6
    for place, name in enumerate(("cat", "Cat", "dog", "test")):
        # Stretched threefold, no multiple of 8 gives a value near a half, which that release rounded by the processor.
        _pictures(folder / "folders" / name, 12, 12 * place, (9, 27), 8, exif=turned)
    for place, name in enumerate(("train/a", "train/b", "test/a", "test/b")):
        _pictures(folder / "overlapping" / name, 12, 8 * place)
    _pictures(folder / "flat", 90)
    rows = [f"{n}.png,{('a', 'b', 'NA')[n % 3]},p{n // 9},{'test' if n > 70 else 'train'}" for n in range(90)]
    for name, header in (("unknown", "speaker,phase"), ("known", "patient,split")):
        (folder / f"{name}.csv").write_text("\n".join([f"file,label,{header}", *rows]))
    for take in range(24):
        (folder / "logs" / "ab"[take % 2]).mkdir(parents=True, exist_ok=True)
        lines = [f"{step},{take * 99 + step},{rng.randint(99)},{rng.randint(99)},{take % 2}" for step in range(30)]
        (folder / "logs" / "ab"[take % 2] / f"user{take // 4}_{take}.csv").write_text(
            "\n".join(["t,epoch,index,x,label", *lines])
        )
    x, y = rng.randint(0, 255, (60, 5, 5)).astype(np.uint8), np.arange(60) % 4 - 1
    np.savez(folder / "arrays.npz", x=x, y=y, speaker=np.arange(60) // 5)
    np.savez(folder / "groups.npz", x=x, y=y, groups=np.arange(60) // 5)
    plain = {name: {"source": folder / name} for name in ("folders", "overlapping", "arrays.npz", "groups.npz")}
    labelled = {name: {"source": folder / "flat", "labels": folder / f"{name}.csv"} for name in ("unknown", "known")}
    return plain | labelled | {"logs": {"source": folder / "logs", "signal": True}}


def sources_of_format_3(folder):
    """Those whose groups that release ordered by their names, and a log that it split by time."""
    rng = np.random.RandomState(1)
    for person in range(12):
        _pictures(folder / "people" / "ab"[person % 2] / f"patient{person:02}", 4, 4 * person)
    for name, count in (("short.csv", 3000), ("long.csv", 12_000)):
        lines = (f"{step / 50},{rng.randint(9999)},{'ab'[step // 250 % 2]}" for step in range(count))
        (folder / name).write_text("\n".join(["time,x,label", *lines]))
    return {"people": {"source": folder / "people"}} | {
        name: {"source": folder / name, "window": 32} for name in ("short.csv", "long.csv")
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore"):
        print({name: fingerprint(load_images(**own))[:12] for name, own in sources(Path(temporary)).items()})
        print(
            {name: fingerprint(load_images(**own))[:12] for name, own in sources_of_format_3(Path(temporary)).items()}
        )
