"""A line on standard error whenever a command has been silent for a while, as it is when it reads or compiles."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, TextIO

_SILENT_SECONDS = 9.0


class _Watched:
    """A stream that notes when it was last written to."""

    def __init__(self, stream: TextIO, written: list[float]) -> None:
        self._stream, self._written = stream, written

    def write(self, text: str) -> int:
        self._written[0] = time.monotonic()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def heartbeat(seconds: float = _SILENT_SECONDS) -> Iterator[None]:
    began, has_ended = time.monotonic(), threading.Event()
    written = [began]
    out, error = (_Watched(stream, written) for stream in (sys.stdout, sys.stderr))

    def beat() -> None:
        while not has_ended.wait(written[0] + seconds - time.monotonic()):
            if time.monotonic() - written[0] >= seconds:
                # A closed pipe is the command's to report.
                with contextlib.suppress(OSError, ValueError):
                    error.write(f"Working: {time.monotonic() - began:.0f} s so far\n")

    thread = threading.Thread(target=beat, daemon=True)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(error):  # type: ignore[type-var]
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()
