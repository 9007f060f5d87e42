"""Reading a sound file, a few seconds at a time, as one channel."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy
import soundfile

from nasjax.data import limits, signals
from nasjax.data.entries import Entry
from nasjax.data.image_files import UnreadableError

EXTENSIONS = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au"}
_BLOCK_SECONDS = 8
#: A recorder that streams a WAV file leaves this, or zero, in place of its size.
_UNKNOWN_SIZE = 2**31 - 2**16


@contextlib.contextmanager
def _opened(file: Path | Entry) -> Iterator[soundfile.SoundFile]:
    try:
        with file.open("rb") as stream:
            if not stream.peek(1):  # type: ignore[attr-defined]
                raise UnreadableError(f"{file} (it is empty)")
            with soundfile.SoundFile(stream) as sound:
                yield sound
    except (soundfile.SoundFileError, *Entry.ERRORS) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", None) or error
        raise UnreadableError(f"{file} (it is damaged or cut short: {str(cause).rstrip('.')})") from None


def rate_of(file: Path | Entry) -> int:
    with _opened(file) as sound:
        return sound.samplerate


def _is_cut_short(sound: soundfile.SoundFile, frames: int) -> bool:
    """The library reads what is there, and notes in its log what the file's header had promised."""
    sizes = re.findall(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info)
    lacks_end = "lacks an end-of-stream bit" in sound.extra_info or "ended unexpectedly" in sound.extra_info
    # An MP3 file's length may be an estimate.
    is_short = frames < (0.9 if sound.format == "MP3" else 1) * sound.frames
    return lacks_end or is_short or any(int(found) < int(said) < _UNKNOWN_SIZE for said, found in sizes)


def _converted(samples: np.ndarray, own: int, rate: int) -> np.ndarray:
    """To `rate`, and from there to the rate that is kept, as a graph's front end does that."""
    if own != rate:
        samples = scipy.signal.resample_poly(samples, rate, own)
    length = math.ceil(len(samples) * signals.kept_share(rate))
    whole = np.pad(samples, (0, math.ceil(length / signals.kept_share(rate)) - len(samples)))
    return signals.resampled(whole[None, None, :, None].astype(np.float32), length)[0, 0]


def read_sound(file: Path | Entry, rate: int, may_be_silent: bool = False) -> np.ndarray:
    """(steps, 1) from -1 to 1, at the rate that is kept of sound that was recorded at `rate`."""
    kept, blocks, frames = round(rate * signals.kept_share(rate)), [], 0
    with _opened(file) as sound:
        own, before = sound.samplerate, np.zeros(0, np.float32)

        def read() -> np.ndarray:
            return sound.read(min(_BLOCK_SECONDS * own, sound.frames + 1), "float32", always_2d=True).mean(axis=1)

        # With a second on either side, the filters find no edge between two blocks.
        block = read()
        while len(block):
            after, frames = read(), frames + len(block)
            converted = _converted(np.concatenate([before, block, after[:own]]), own, rate)
            blocks.append(converted[kept * bool(len(before)) :][: math.ceil(len(block) * kept / own)].copy())
            limits.check("bytes of decoded images", 4 * frames * kept // own, file)
            before, block = block[-own:], after
        if frames and _is_cut_short(sound, frames):
            raise UnreadableError(f"{file} (it is cut short)")
    if not frames:
        raise UnreadableError(f"{file} (it is empty)")
    if not all(np.isfinite(each).all() for each in blocks):
        raise UnreadableError(f"{file} (it holds NaN or infinity)")
    if not may_be_silent and not any(each.any() for each in blocks):
        raise UnreadableError(f"{file} (it is silent)")
    return np.concatenate(blocks)
