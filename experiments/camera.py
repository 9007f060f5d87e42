"""A run's test pictures as a camera's frames: resized by its C in each format, beside Python's reading of them."""

import argparse
import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import nasjax
from experiments.records import print_table
from nasjax.commands.earlier import Earlier
from nasjax.export.c.source import metadata_in

_SIZE = (320, 240)


def as_rgb565(frame: np.ndarray) -> np.ndarray:
    red, green, blue = (frame[..., channel].astype(np.uint16) for channel in range(3))
    return red >> 3 << 11 | green >> 2 << 5 | blue >> 3


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("run", type=Path, help="of pictures in colour")
    earlier = Earlier(run := arguments.parse_args().run)
    assert earlier.examples and earlier.examples.test
    (images, labels), model = earlier.examples.test, earlier.model
    frames = [np.array(Image.fromarray(image).resize(_SIZE, Image.Resampling.BICUBIC)) for image in images]
    with tempfile.TemporaryDirectory() as folder:
        facts = nasjax.commands.export(run, out=(source := Path(folder, "model.c")))
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", f"{folder}/model.so"], check=True)
        library, arena = ctypes.CDLL(f"{folder}/model.so"), np.zeros(metadata_in(source.read_text())["arena"], np.uint8)

    def classified(frame: np.ndarray, form: int) -> int:
        library.model_frame(arena.ctypes, frame.ctypes, *_SIZE, form)
        return library.model_run(arena.ctypes, np.zeros(len(model.classes), np.float32).ctypes)

    scores = {
        "The pictures, in Python": facts["float_score"],
        "The pictures, in C": facts["score"],
        "The frames, in Python": np.mean(model.logits(np.array(frames)).argmax(axis=1) == labels),
        "The frames, in C as RGB888": np.mean([classified(frame, 1) for frame in frames] == labels),
        "The frames, in C as RGB565": np.mean([classified(as_rgb565(frame), 2) for frame in frames] == labels),
    }
    print_table(["", "Test accuracy, %"], [[name, f"{100 * score:.1f}"] for name, score in scores.items()])


if __name__ == "__main__":
    main()
