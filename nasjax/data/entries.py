"""Listing the files of a folder or of a `.zip` in one way."""

import collections
import contextlib
import dataclasses
import io
import os
import posixpath
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, ClassVar

from nasjax.data import limits
from nasjax.errors import InputError, listed, warn

_UTF_8_NAMES = 0x800
_BYTES_READ_AT_ONCE = 2**18
#: A run writes these into its folder.
RUN_FILES = (
    *("checkpoints", "config.toml", "plan.json", "manifest.npz", "trials.csv", "remeasured.csv", "result.json"),
    *(
        "model.npz",
        "module.npz",
        "vae.npz",
        "supernet.npz",
        "seen.npz",
        "curves.csv",
        "latencies.json",
        "table.csv",
        "report.html",
    ),
    *("regret.csv", "regret.png", "summary.csv"),
)
_EXPORTS = ("model.onnx", "model.tflite", "model.c", "model.h")


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """A file in a folder or in a `.zip`. It can stand in for a `Path` that is read.

    Attributes:
        parts: Its folders below the source and its name, as text to show and to compare.
        place: Its path on the disk, or its member of the `archive`.
    """

    source: Path
    parts: tuple[str, ...]
    place: str | zipfile.ZipInfo = dataclasses.field(compare=False)
    archive: zipfile.ZipFile | None = dataclasses.field(default=None, compare=False)
    #: Reading a file may raise these. An encrypted member gives a `RuntimeError`.
    ERRORS: ClassVar[tuple[type[Exception], ...]] = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)

    @classmethod
    def of(cls, path: Path) -> "Entry":
        return cls(path.parent, (as_text(path.name),), str(path))

    def __str__(self) -> str:
        return str(self.source.joinpath(*self.parts))

    @property
    def path(self) -> str:
        """The path below the source, as a manifest names it."""
        return "/".join(self.parts)

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    def open(self, mode: str = "rb") -> IO[bytes]:
        if self.archive is None:
            return Path(str(self.place)).open(mode)
        # Decoders read and seek in small steps, which are slow in an archive.
        is_small = self.size <= _BYTES_READ_AT_ONCE
        return io.BytesIO(self.archive.read(self.place)) if is_small else self.archive.open(self.place)

    @property
    def size(self) -> int:
        return self.place.file_size if isinstance(self.place, zipfile.ZipInfo) else Path(self.place).stat().st_size


def is_stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


def warn_of_skipped(entries: Iterable[Entry], kept: Collection[Entry], kind: str) -> None:
    """Warn of the entries that are not kept. If none is kept, the reader raises its own error instead."""
    skipped = collections.Counter(sorted(entry.suffix or "without an extension" for entry in set(entries) - set(kept)))
    if kept and skipped:
        counts = listed(f"{count:,} {suffix}" for suffix, count in skipped.most_common())
        warn(f"Skipped {skipped.total():,} files that are not {kind}: {counts}.")


def as_text(name: str) -> str:
    """Normalise a file's name to composed Unicode. macOS decomposes accents, and a name need not be UTF-8."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def _walk(source: Path, folder: Path, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[Entry]:
    """Yield the files below a folder. Links are followed, except to a folder that holds them."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in above):
        return
    for child in list(os.scandir(folder)):
        if is_stray(child.name):
            continue
        if child.is_dir():
            yield from _walk(source, Path(child.path), (*parts, as_text(child.name)), above | {real})
        elif child.is_file() or not Path(child.path).exists():
            yield Entry(source, (*parts, as_text(child.name)), child.path)


def _members(source: Path, archive: zipfile.ZipFile) -> Iterator[Entry]:
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & _UTF_8_NAMES:
            # macOS and Linux write UTF-8 without saying so.
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        parts = tuple(as_text(part) for part in name.replace("\\", "/").split("/") if part not in ("", "."))
        if parts and not name.endswith(("/", "\\")) and not any(map(is_stray, parts)):
            yield Entry(source, parts, member, archive)


def _without_runs(entries: list[Entry]) -> list[Entry]:
    """Leave out what runs wrote among the data. A run's folder is known by the settings in its checkpoints."""
    runs = {entry.parts[:-2] for entry in entries if entry.parts[-2:] == ("checkpoints", "config.toml")}
    written = {(*run, name) for run in runs for name in (*RUN_FILES, *_EXPORTS)}
    depths = set(map(len, written))
    return [entry for entry in entries if not any(entry.parts[:depth] in written for depth in depths)]


@contextlib.contextmanager
def listing(source: Path, deep: bool = True) -> Iterator[list[Entry]]:
    """List a source's files in a fixed order, at any depth if `deep`.

    Hidden and stray files, and those of runs, are left out.
    """
    with contextlib.ExitStack() as stack:
        files: Iterator[Entry]
        if not deep:
            files = (Entry.of(path) for path in source.iterdir() if path.is_file())
        elif source.is_dir():
            files = _walk(source, source, (), frozenset())
        else:
            try:
                files = _members(source, stack.enter_context(zipfile.ZipFile(source)))
            except Entry.ERRORS as error:
                raise InputError(f"Cannot read {source} as a .zip: {error}.") from None
        entries = []
        for entry in files:
            entries.append(entry)
            limits.check("files", len(entries), source)
        yield sorted(_without_runs(entries), key=lambda entry: entry.parts)
