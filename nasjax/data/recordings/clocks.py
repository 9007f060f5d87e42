"""What a log's clock tells: its rate, and where its time breaks off."""

import contextlib
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from nasjax.data import columns
from nasjax.data.columns import Role
from nasjax.data.recordings.channels import Log

UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "usec", "micros", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanos", "nanosecond", "nanoseconds"), 1e-9),
}
#: In periods: a step back by more is no jitter, and a step forward by more is a pause.
_JITTER, _PAUSE = 3, 25
_TIME_WORDS = {"t", "time", "timestamp", "date", "datetime", "epoch", "elapsed", "clock"}


class Clock(NamedTuple):
    """`seconds` are of each step. `unit` is that of its column, in seconds."""

    name: str
    seconds: np.ndarray
    unit: float = 1.0
    is_guessed: bool = False

    @property
    def period(self) -> float:
        """Pauses and jumps back do not count. A coarse clock stamps several steps alike."""
        steps = np.diff(self.seconds)
        if not (rising := steps[steps > 0]).size:
            return math.nan
        usual = np.median(rising)
        return float(steps[(steps >= -_JITTER * usual) & (steps <= 5 * usual)].mean())

    def rate(self, given: float | None) -> float:
        """A rate that the user gives overrules a guessed unit, but not a clock of another rate."""
        own = 1 / self.period
        powers = math.log10((given or own) / own)
        return given if given and self.is_guessed and abs(powers - round(powers)) < 0.01 else own

    @property
    def is_reversed(self) -> bool:
        steps = np.diff(self.seconds)
        return bool(np.sum(steps < 0) >= np.sum(steps > 0))

    @property
    def pauses(self) -> np.ndarray:
        """The steps that come after one."""
        steps = np.diff(self.seconds)
        return np.flatnonzero(steps > max(_PAUSE * self.period, 5 * np.median(steps[steps > 0]))) + 1

    @property
    def setbacks(self) -> np.ndarray:
        """The steps whose time lies well before that of the step above."""
        steps = np.diff(self.seconds)
        return np.flatnonzero(steps < -_JITTER * np.median(np.abs(steps[steps != 0]))) + 1


def _unit(words: set[str], values: np.ndarray) -> tuple[float, bool] | None:
    """In seconds, and whether that is a guess. None for a counter."""
    if named := sorted(words & UNITS.keys()):
        return UNITS[named[0]], False
    steps, size = np.abs(np.diff(values)), float(np.median(values))
    step = float(np.median(steps[steps > 0]))
    # Since 1970.
    if 1e9 < size / (per_second := 1000.0 ** round(math.log10(max(size, 1) / 1.7e9) / 3)) < 4e9 and per_second >= 1:
        return 1 / per_second, False
    if step < 1:
        return 1.0, True
    if step == 1 and not words & {"timestamp"}:
        return None
    return (1e-3 if step <= 1000 else 1e-6 if step <= 1e6 else 1e-9), True


def _unwrapped(values: np.ndarray) -> np.ndarray:
    """A timer starts again from zero after a power of two or of ten, or after a minute, an hour or a day."""
    steps = np.diff(values)
    if not (steps > 0).any() or not (steps < 0).any():
        return values
    reach, ends = 2 * np.median(steps[steps > 0]), [2.0**bits for bits in (8, 16, 24, 32)]
    ends += [each * 10.0**power for each in (1, 60, 3600, 86400) for power in range(10)]
    end = min((each for each in ends if each > values.max()), default=math.inf)
    wraps = (steps < 0) & (steps + end <= reach)
    return values + end * np.pad(np.cumsum(wraps), (1, 0)) if wraps.any() else values


def of_dates(cells: np.ndarray) -> np.ndarray | None:
    """ISO dates with a time of day, or times of day alone."""
    for prefix in ("", "1970-01-01T") if ":" in cells[0] else ():
        with contextlib.suppress(ValueError):
            stamps = (datetime.fromisoformat(prefix + cell) for cell in cells)
            return np.array([stamp.replace(tzinfo=stamp.tzinfo or UTC).timestamp() for stamp in stamps])
    return None


def clock_of(log: Log, roles: Mapping[str, Role]) -> Clock | None:
    """Of several, the finest whose unit is known."""
    found = []
    for at, name in enumerate(log.names):
        words, values = columns.words_of(name), log.values[:, at]
        if at in log.texts and (dates := of_dates(log.texts[at])) is not None and np.ptp(dates) > 0:
            found.append(Clock(name, _unwrapped(dates)))
        elif roles.get(name) != Role.CLOCK or "dt" in words or not np.isfinite(values).all() or not np.ptp(values):
            continue
        elif (unit := _unit(words, values)) and (words & (_TIME_WORDS | UNITS.keys()) or not log.named or not unit[1]):
            found.append(Clock(name, _unwrapped(values) * unit[0], *unit))
    # Without a name, a column that runs backwards may be any count.
    found = [clock for clock in found if log.named or not clock.is_reversed]
    return min(found, key=lambda clock: (clock.is_guessed, -np.count_nonzero(np.diff(clock.seconds))), default=None)
