"""Reading a sound file, a few seconds at a time, as one channel."""

import contextlib
import functools
import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import scipy

from nasjax.data import limits, signals
from nasjax.data.damage import UnreadableError
from nasjax.data.entries import Entry
from nasjax.data.recordings.sound_lengths import UNKNOWN_SIZE, read_to_its_end
from nasjax.importing import Late

if TYPE_CHECKING:
    import soundfile
    from soundfile import SoundFile
else:
    soundfile = Late("soundfile")

EXTENSIONS = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au"}
_BLOCK_SECONDS = 8
#: Two channels whose correlation is below this are one sound with opposite signs.
_OPPOSED = -0.5
#: A float file with a higher peak holds the numbers of 16-bit integers.
_LOUDEST = 64


@functools.cache
def _sound_class() -> type["SoundFile"]:
    class Sound(soundfile.SoundFile):
        """A sound file that is read once from start to end.

        Otherwise soundfile would seek after each block, which fails without a length.
        """

        def seekable(self) -> bool:
            return False

    return Sound


@contextlib.contextmanager
def _opened(file: Entry) -> Iterator["SoundFile"]:
    try:
        with file.open("rb") as stream:
            if not file.size:
                raise UnreadableError(f"{file} (it is empty)")
            mended = read_to_its_end(stream, file.size, file.suffix == ".mp3")
            with _sound_class()(mended or stream) as sound:
                sound.states_length = mended is None and sound.frames < np.iinfo(np.int64).max
                yield sound
    except (soundfile.SoundFileError, *Entry.ERRORS) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        raise UnreadableError(f"{file} (it is damaged or cut short: {str(cause).rstrip('.')})") from None


def rate_of(file: Entry) -> int:
    with _opened(file) as sound:
        return sound.samplerate


def _is_cut_short(sound: "SoundFile", frames: int) -> bool:
    """Tell whether a file ended early. libsndfile reads what is there, and logs what the header had promised."""
    sizes = re.findall(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info)
    lacks_end = "lacks an end-of-stream bit" in sound.extra_info or "ended unexpectedly" in sound.extra_info
    # Encoders differ in whether an MP3 file's length counts their padding.
    is_short = sound.states_length and frames < (0.9 if sound.format == "MP3" else 1) * sound.frames
    return lacks_end or is_short or any(int(actual) < int(stated) < UNKNOWN_SIZE for stated, actual in sizes)


def _blocks(sound: "SoundFile") -> Iterator[np.ndarray]:
    """Yield the mean of the channels. One that opposes the loudest, as on a balanced line, is first inverted."""
    products, left = np.zeros((sound.channels, sound.channels)), sound.frames
    while left and len(block := sound.read(min(_BLOCK_SECONDS * sound.samplerate, left), "float32", True)):
        left -= len(block)
        if sound.channels == 1:
            yield block[:, 0]
            continue
        products += block.T @ block
        energies = np.diag(products)
        is_opposed = products[energies.argmax()] < _OPPOSED * np.sqrt(energies * energies.max())
        yield np.where(is_opposed, -block, block).mean(axis=1)


def within_full_scale(samples: np.ndarray) -> np.ndarray:
    """Scale floats that go beyond 1, which a chip's 16-bit samples cannot."""
    peak = float(np.abs(samples).max(initial=0))
    return samples if peak <= 1 else samples / np.float32(max(peak, 2**15) if peak > _LOUDEST else peak)


def _converted(samples: np.ndarray, file_rate: int, rate: int) -> np.ndarray:
    """Resample to `rate`, and from there to the rate that is kept, in the way of a graph's front end."""
    if file_rate != rate:
        samples = scipy.signal.resample_poly(samples, rate, file_rate)
    length = math.ceil(len(samples) * signals.kept_share(rate))
    whole = np.pad(samples, (0, math.ceil(length / signals.kept_share(rate)) - len(samples)))
    return signals.resampled(whole[None, None, :, None].astype(np.float32), length)[0, 0]


def read_sound(file: Entry, rate: int, may_be_silent: bool = False) -> np.ndarray:
    """Read a sound as (steps, 1) from -1 to 1, at the rate that is kept of sound recorded at `rate`."""
    kept, blocks, frames = round(rate * signals.kept_share(rate)), [], 0
    with _opened(file) as sound:
        file_rate, before, following = sound.samplerate, np.zeros(0, np.float32), _blocks(sound)
        # With a second on either side, the filters find no edge between two blocks.
        block, is_float = next(following, before), sound.subtype in ("FLOAT", "DOUBLE")
        while len(block):
            after, frames = next(following, block[:0]), frames + len(block)
            converted = _converted(np.concatenate([before, block, after[:file_rate]]), file_rate, rate)
            blocks.append(converted[kept * bool(len(before)) :][: math.ceil(len(block) * kept / file_rate)].copy())
            limits.check("bytes of decoded images", 4 * frames * kept // file_rate, file)
            before, block = block[-file_rate:], after
        if frames and _is_cut_short(sound, frames):
            raise UnreadableError(f"{file} (it is cut short)")
    if not frames:
        raise UnreadableError(f"{file} (it is empty)")
    if not all(np.isfinite(samples).all() for samples in blocks):
        raise UnreadableError(f"{file} (it holds NaN or infinity)")
    if not may_be_silent and not any(samples.any() for samples in blocks):
        raise UnreadableError(f"{file} (it is silent)")
    return within_full_scale(np.concatenate(blocks)) if is_float else np.concatenate(blocks)
