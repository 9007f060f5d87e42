"""Progress on standard error: a bar on a terminal, and an occasional line elsewhere."""

import datetime
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn

_LINE_SECONDS = 5.0


class Bar:
    """The time left leaves out the first step, which holds the compilation."""

    def __init__(self, title: str, total: int, shown: bool) -> None:
        self.title, self.total, self.shown, self.note = title, max(total, 1), shown, ""
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._live = shown and self._console.is_terminal
        columns = (
            SpinnerColumn(),
            TextColumn(title, markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        status = TextColumn("{task.description}", markup=False)
        self._progress = Progress(
            *columns, status, console=self._console, disable=not self._live, redirect_stdout=False
        )
        self._task = self._progress.add_task("compiling", total=self.total)
        self._first: tuple[float, int] | None = None
        self._printed_at, self._done = time.monotonic(), 0

    def __enter__(self) -> Self:
        if self._live:
            self._progress.start()
        elif self.shown:
            self._console.print(f"{self.title}: compiling")
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._progress.stop()

    def update(self, done: int) -> None:
        now = time.monotonic()
        began, skipped = self._first = self._first or (now, done)
        parts = [self.note] if self.note else []
        if skipped < done < self.total:
            parts.append(
                f"{datetime.timedelta(seconds=round((now - began) / (done - skipped) * (self.total - done)))} left"
            )
        self._progress.update(self._task, completed=done, description=", ".join(parts))
        if (
            self.shown
            and not self._live
            and (now - self._printed_at > _LINE_SECONDS or done >= self.total > self._done)
        ):
            self._console.print(", ".join([f"{self.title}: {min(done / self.total, 1):.0%}", *parts]))
            self._printed_at = now
        self._done = done
