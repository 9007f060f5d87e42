"""The time and the memory that reading data takes, each in a process of its own."""

import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from nasjax.benchmarking.timing import Row

#: The peak is the process's own: `ru_maxrss` would be its parent's if that is higher.
_READER = """
import json, re, sys, time, nasjax.data
def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 2**20
before, began = peak(), time.perf_counter()
getattr(nasjax.data, sys.argv[1])(sys.argv[2])
print(json.dumps([time.perf_counter() - began, before, peak()]))
"""
_TEXT_MEGABYTES = 200


def _read(name: str, function: str, source: Path, beyond_imports: bool = False) -> Row:
    done = subprocess.run([sys.executable, "-c", _READER, function, str(source)], check=True, stdout=subprocess.PIPE)
    seconds, before, after = json.loads(done.stdout)
    return {"name": name, "seconds": seconds, "peer_seconds": None, "gigabytes": after - before * beyond_imports}


def _photograph(rng: np.random.Generator) -> bytes:
    content = io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (150, 200, 3), np.uint8)).resize((4000, 3000)).save(content, "JPEG")
    return content.getvalue()


def _small_pictures(count: int, rng: np.random.Generator) -> np.ndarray:
    """Of 32 pixels, and a tenth of them turned copies of others."""
    coarse = rng.integers(0, 256, (count - count // 10, 10, 10, 3), np.uint8)
    images = [Image.fromarray(each).resize((32, 32), Image.Resampling.BICUBIC) for each in coarse]
    return np.array(images + [each.rotate(5, Image.Resampling.BILINEAR) for each in images[: count // 10]])


def loading() -> Iterator[Row]:
    """JPEGs of 12 megapixels; and arrays with copies and text, whose memory is counted beyond that of the imports."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for first, count in ((0, 100), (100, 1000)):
            for number in range(first, count):
                path = folder / "photographs" / str(number % 2) / f"{number}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(_photograph(rng))
            yield _read(f"photographs-{count}", "load_images", folder / "photographs")
        for count in (25_000, 100_000):
            np.savez(folder / "small.npz", x=_small_pictures(count, rng), y=np.arange(count) % 10)
            yield _read(f"copies-{count}", "load_images", folder / "small.npz", beyond_imports=True)
        words = np.char.mod("w%d", rng.zipf(1.2, (10_000, 20)) % 50_000)
        for name, mark in (("text", "."), ("text-with-emoji", "\U0001f642")):
            page = ("\n".join(map(" ".join, words)) + f" {mark}\n").encode()
            (folder / "book.txt").write_bytes(page * (_TEXT_MEGABYTES * 2**20 // len(page)))
            yield _read(f"{name}-{_TEXT_MEGABYTES}MB", "load_text", folder / "book.txt", beyond_imports=True)
