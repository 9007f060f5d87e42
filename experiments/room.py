"""Keywords in a room: a search on a few words, and its C on a stream of unheard speakers in noise of another colour."""

import collections
import ctypes
import io
import shutil
import subprocess
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

import nasjax
from experiments.records import fresh_seeds, parser, print_table, remembered, searched

RATE, _KEYWORDS, _STREAM_SECONDS, _UNDER = 16_000, 4, 600, 10
#: The power of the frequency by which each colour's power falls.
COLOURS = {"white": 0, "pink": 1, "brown": 2}
GAINS = (0, -26)
Clip = tuple[str, str, np.ndarray]


def noise(colour: str, steps: int, rng: np.random.Generator) -> np.ndarray:
    """Make noise of unit power, with none under 20 Hz."""
    hertz = np.fft.rfftfreq(steps, 1 / RATE)
    values = np.fft.irfft(
        np.fft.rfft(rng.normal(size=steps)) * (hertz >= 20) / (hertz + 1) ** (COLOURS[colour] / 2), steps
    )
    return values / values.std()


def clips_of(archive: Path, seed: int) -> dict[str, list[Clip]]:
    """Read each split's classes, names and samples. The seed chooses the keywords, and the other words are unknown."""
    clips = collections.defaultdict(list)
    with zipfile.ZipFile(archive) as opened:
        paths = [Path(name).parts[-3:] for name in sorted(opened.namelist()) if name.endswith(".ogg")]
        keywords = np.random.default_rng(seed).choice(sorted({word for _, word, _ in paths}), _KEYWORDS, replace=False)
        for split, word, name in paths:
            samples, _ = soundfile.read(io.BytesIO(opened.read(f"{split}/{word}/{name}")))
            stem = Path(name).stem
            clips[split].append((word, stem, samples) if word in keywords else ("unknown", f"{stem}_{word}", samples))
    return clips


def write_words(folder: Path, clips: list[Clip], rng: np.random.Generator) -> None:
    """Write a folder for each class, and one with three minutes of white noise."""
    noises = [("noise", f"room{take}", 0.01 * 2**take * noise("white", 60 * RATE, rng)) for take in range(3)]
    for label, name, samples in (*clips, *noises):
        (folder / label).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / label / f"{name}.wav", samples, RATE)


def stream_of(
    clips: list[Clip], colour: str, rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[int, int, str]]]:
    """Space the clips out in noise. Give the samples, and each clip's first step, its last and its class."""
    room = _STREAM_SECONDS * RATE // (len(clips) + 1)
    power = np.mean([np.mean(samples**2) for *_, samples in clips])
    values, spans = np.sqrt(power / 10 ** (_UNDER / 10)) * noise(colour, _STREAM_SECONDS * RATE, rng), []
    for place, number in enumerate(rng.permutation(len(clips))):
        label, _, samples = clips[number]
        first = room * place + RATE // 2 + int(rng.integers(room - len(samples)))
        values[first : first + len(samples)] += samples
        spans.append((first, first + len(samples), label))
    return values, spans


def counted(source: Path, samples: np.ndarray, spans: list[tuple[int, int, str]]) -> tuple[int, int]:
    """Count the misses and the false alarms as firmware would meet them, in pushes of a second."""
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", source.with_suffix(".so")], check=True)
    library, stream, outputs = ctypes.CDLL(str(source.with_suffix(".so"))), np.zeros(2**16, np.int32), np.zeros(99, "f")
    names, waiting = (ctypes.c_char_p * 99).in_dll(library, "model_classes"), [s for s in spans if s[2] != "unknown"]
    library.model_stream_reset(stream.ctypes)
    false_alarms = 0
    for first in range(0, len(samples), RATE):
        piece, at = samples[first : first + RATE], ctypes.c_int(0)
        while (
            best := library.model_stream_event(
                stream.ctypes, piece.ctypes, len(piece), ctypes.byref(at), outputs.ctypes
            )
        ) >= 0:
            now, name = first + at.value, names[best].decode()
            said = [span for span in waiting if span[2] == name and span[0] < now < span[1] + 1.25 * RATE][:1]
            waiting, false_alarms = [span for span in waiting if span not in said], false_alarms + (not said)
    return len(waiting), false_alarms


def listened(run: Path, clips: list[Clip], colour: str, seed: int) -> list[dict[str, Any]]:
    """Export a run as C, and count its errors at each gain: by the tally above, and by `evaluate`."""
    source, rows = Path(nasjax.commands.export(run, out=run / "model.c")["file"]), []
    values, spans = stream_of(clips, colour, np.random.default_rng([seed, 1]))
    (folder := run.with_name(f"{run.name}-stream")).mkdir(exist_ok=True)
    lines = [f"{first / RATE},{last / RATE},{label}" for first, last, label in spans]
    (folder / "spans.csv").write_text("\n".join(["start_s,end_s,label", *lines]))
    for gain in GAINS:
        samples = np.clip(np.rint(values * 32768 * 10 ** (gain / 20)), -32768, 32767).astype(np.int16)
        soundfile.write(folder / "stream.wav", samples, RATE)
        events = nasjax.evaluate(source, folder / "stream.wav", labels=folder / "spans.csv").events
        totals = {name: sum(row[name] for row in events) for name in ("events", "missed", "false_alarms")}
        rows.append({"gain": gain, "tally": counted(source, samples, spans), **totals})
    shutil.rmtree(folder)
    return rows


def measured(given: Any, seed: int, colour: str) -> list[dict[str, Any]]:
    clips, home = clips_of(given.tables / "keywords.zip", seed), given.out / "room" / str(seed)
    write_words(home / "words", clips["train"], np.random.default_rng(seed))
    flags = "--max-params", 8000, "--time-limit", given.seconds, "--deploy", "c", "--seed", seed
    searched(home / "run", "--data", home / "words", *flags, resume=True)
    return listened(home / "run", clips["test"], colour, seed)


def main() -> None:
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("tables", type=Path, help="the folder with keywords.zip")
    arguments.add_argument("--seconds", type=int, default=300)
    given, rows = arguments.parse_args(), []
    # The first of the fresh seeds has served to choose a default here.
    for seed in fresh_seeds(given.seeds + 1)[1:]:
        colour = ("pink", "brown")[seed % 2]
        for row in remembered(given.out / "room", f"room-{seed}", measured, given, seed, colour):
            by_evaluate = f"{row['missed']}, {row['false_alarms']}"
            rows.append([seed, colour, row["gain"], row["events"], *row["tally"], by_evaluate])
    print_table(["Seed", "Noise", "Gain, dB", "Keywords", "Missed", "False alarms", "The same by evaluate"], rows)


if __name__ == "__main__":
    main()
