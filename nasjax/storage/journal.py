"""Each finished call of a user's function, on disk at once, so that a kill in the middle of a batch loses none."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from nasjax.storage.folder import is_writer
from nasjax.storage.formats import FORMAT, migrate


class Journal:
    """A line of JSON for each call. Without a path it only remembers."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.outcomes = path, dict[tuple[str, int], dict[str, Any]]()
        for line in path.read_bytes().splitlines() if path is not None and path.exists() else ():
            # A kill may have cut a line short. Its trial is run again.
            with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
                entry = json.loads(line)
                entry = migrate(entry, entry["format"], {}, path or Path())
                self.outcomes[entry["arch"], entry["rung"]] = entry["outcome"]

    def add(self, arch: str, rung: int, outcome: dict[str, Any]) -> None:
        self.outcomes[arch, rung] = outcome
        if self._path is not None and is_writer():
            with self._path.open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps({"format": FORMAT, "arch": arch, "rung": rung, "outcome": outcome}))
                file.flush()
                os.fsync(file.fileno())
