"""Turned, deep and transparent pictures, in training and in the program that the docs give for an exported file."""

import inspect
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from nasjax.data import image_files, load_images
from nasjax.data.folders import read_images
from nasjax.export import standalone
from tests.helpers import ROOT, said

RNG = np.random.default_rng(0)
TWELVE_BITS = RNG.integers(0, 4096, (12, 6, 9, 3))
ALPHA = 65535 * RNG.integers(0, 2, (6, 9, 1))
TURNED = Image.Exif()
TURNED[0x0112] = 6


def save_deep_png(path, values):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    rows, kind = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values), (0, 4, 2, 6)[values.shape[2] - 1]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", values.shape[1], len(values), 16, kind, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def scaled(values):
    return np.rint(values * 255 / 4096).astype(np.uint8)


def on_white(values):
    return np.where(ALPHA, scaled(values), 255).astype(np.uint8)


def save_turned(path, values):
    Image.fromarray(np.rot90(values)).save(path, exif=TURNED)


def save_clear(path, values):
    Image.fromarray(np.dstack([scaled(values), (ALPHA >> 8).astype(np.uint8)])).save(path)


#: How each kind is saved, and what it must be read as.
KINDS = {
    "grey.png": (lambda path, values: save_deep_png(path, values[..., :1]), lambda values: scaled(values[..., :1])),
    "grey-alpha.png": (
        lambda path, values: save_deep_png(path, np.dstack([values[..., :1], ALPHA])),
        lambda values: on_white(values[..., :1]),
    ),
    "colour.png": (save_deep_png, scaled),
    "colour-alpha.png": (lambda path, values: save_deep_png(path, np.dstack([values, ALPHA])), on_white),
    "colour.ppm": (lambda path, values: path.write_bytes(b"P6 9 6 65535\n" + values.astype(">u2").tobytes()), scaled),
    "clear.png": (save_clear, on_white),
    "turned.png": (lambda path, values: save_turned(path, scaled(values)), scaled),
    "turned.tif": (lambda path, values: save_turned(path, scaled(values)), scaled),
    "turned-deep.tif": (
        lambda path, values: save_turned(path, values[..., 0].astype(np.uint16)),
        lambda values: scaled(values[..., :1]),
    ),
    "turned-deep.png": (
        lambda path, values: save_turned(path, values[..., 0].astype(np.uint16)),
        lambda values: scaled(values[..., :1]),
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_training_and_a_program_without_nasjax_read_the_true_picture(name, tmp_path):
    save, wanted = KINDS[name]
    for index, values in enumerate(TWELVE_BITS):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        save(tmp_path / "ab"[index % 2] / f"{index}-{name}", values)
    data, text = said(load_images, tmp_path)
    assert data.shape == wanted(TWELVE_BITS[0]).shape and not text
    assert set(map(bytes, data.train.images)) < {wanted(values).tobytes() for values in TWELVE_BITS}
    prepared = standalone.prepared(tmp_path / "a" / f"0-{name}", *data.shape, list(data.value_range))
    np.testing.assert_array_equal(prepared[0], wanted(TWELVE_BITS[0]))


def test_a_ppm_with_its_own_maximum_fills_the_range(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 9 6 4095\n" + TWELVE_BITS[0].astype(">u2").tobytes())
    decoded = image_files.read_image(tmp_path / "a.ppm", (6, 9), 3).pixels
    assert np.abs(decoded - TWELVE_BITS[0] * 255 / 4095).max() <= 0.51


@pytest.mark.parametrize("page", ["own-data", "deploying"])
def test_the_docs_give_that_program(page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    assert all(inspect.getsource(function) in text for function in (standalone.upright, standalone.prepared))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_pictures_that_are_grey_in_three_channels_have_one(suffix, tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (20, 12, 12), np.uint8)):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels).convert("RGB").save(tmp_path / "ab"[number % 2] / f"{number}.{suffix}")
    data = load_images(tmp_path)
    as_predicted = read_images(sorted(tmp_path.glob("*/*")), (12, 12, 1), (0, 255))
    assert data.shape == (12, 12, 1) and {*map(bytes, data.train.images)} <= {*map(bytes, as_predicted)}
    Image.new("RGB", (12, 12), "red").save(tmp_path / f"a/red.{suffix}")
    assert load_images(tmp_path).shape == (12, 12, 3)
