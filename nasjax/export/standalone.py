"""How a program without nasjax prepares a picture for an exported file. The docs and the report show this source."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps


def upright(path: str, raw: str = "") -> Any:
    image: Any = Image.open(io.BytesIO(Path(path).read_bytes()))
    for at, tile in enumerate(image.tile if raw else ()):
        args = raw if isinstance(tile.args, str) else (raw, 0, 1) if image.format == "PPM" else (raw, *tile.args[1:])
        image.tile[at] = tile._replace(codec_name=tile.codec_name.replace("ppm", "raw"), args=args)
    return ImageOps.exif_transpose(image)


def prepared(path: str, height: int, width: int, channels: int, value_range: list[float]) -> np.ndarray:
    """uint8 (1, height, width, channels): upright, scaled to 8 bits, and on white where it is transparent."""
    with Image.open(path) as file:
        layout, image = str([tile.args for tile in file.tile]), upright(path)
    values = np.atleast_3d(image).astype(float) if image.mode[0] in "IF" else None
    # Pillow keeps one byte of a 16-bit colour, and the other byte order gives the other.
    if "LA;16B" in layout:
        values = np.array(upright(path, "RGBA")).view(">u2")[..., [0, 0, 0, 1]].astype(float)
    elif values is None and (";16" in layout or "65535" in layout) and "RGB" in layout:
        first, second = (np.array(upright(path, f"{image.mode};16{order}"), float) for order in "BL")
        values = 256 * second + first if ";16L" in layout or ";16N" in layout else 256 * first + second
    if values is not None:
        low, high = value_range if value_range != [0, 255] or image.mode == "F" else (0, 65535)
        values[..., :3], values[..., 3:] = (values[..., :3] - low) * 255 / (high - low), values[..., 3:] // 256
        image = Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8).squeeze())
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(1, height, width, channels)
