"""One unbroken stretch of a signal, and bringing it to another rate."""

import itertools
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy

#: Rates that differ by less are one rate, as clocks drift.
_SAME_RATE = 0.03


class Span(NamedTuple):
    """From the step `start` up to `stop`."""

    start: int
    stop: int
    label: Any


class Recording(NamedTuple):
    """It has one `label`, or `spans` that have one each, or a number to predict at each step in `series`.

    Attributes:
        name: Its file's path below the source.
        values: (steps, channels) float32.
        rate: Its steps in a second, if they are known.
        first: Where it begins in its file, in steps.
    """

    name: str
    values: np.ndarray
    rate: float | None = None
    label: Any = None
    spans: tuple[Span, ...] | None = None
    series: np.ndarray | None = None
    split: str = "train"
    group: str | None = None
    first: int = 0

    def part(self, start: int, stop: int) -> "Recording":
        inside = (Span(max(a, start) - start, min(b, stop) - start, label) for a, b, label in self.spans or ())
        return self._replace(
            values=self.values[start:stop],
            spans=None if self.spans is None else tuple(span for span in inside if span.stop > span.start),
            series=None if self.series is None else self.series[start:stop],
            first=self.first + start,
        )

    def at_rate(self, rate: float | None) -> "Recording":
        if rate is None or self.rate is None or are_one_rate(rate, self.rate):
            return self._replace(rate=rate or self.rate)
        ratio = Fraction(rate / self.rate).limit_denominator(200) or Fraction(rate / self.rate).limit_denominator()
        # The filter's gain varies a little from step to step, which an offset such as gravity would turn into ripple.
        mean = self.values.mean(axis=0, keepdims=True)
        values = mean + scipy.signal.resample_poly(
            self.values - mean, ratio.numerator, ratio.denominator, padtype="edge"
        )
        nearest = np.minimum(np.arange(len(values)) / float(ratio), len(self.values) - 1).astype(int)
        return self._replace(
            values=values.astype(np.float32),
            rate=rate,
            spans=self.spans and tuple(Span(round(a * ratio), round(b * ratio), label) for a, b, label in self.spans),
            series=None if self.series is None else self.series[nearest],
            first=round(self.first * ratio),
        )


def are_one_rate(one: float, other: float) -> bool:
    return abs(one / other - 1) < _SAME_RATE


def usual_rate(rates: list[float]) -> float:
    """The one that most of these are near, and of several such the lowest. A measured one is rounded."""
    own = np.sort(rates)
    first, last = (np.searchsorted(own, own * factor) for factor in (1 - _SAME_RATE, 1 + _SAME_RATE))
    best = (last - first).argmax()
    rate = float(own[(first[best] + last[best] - 1) // 2])
    return float(round(rate)) if abs(round(rate) / rate - 1) < 0.005 else float(f"{rate:.4g}")


def runs_of(labels: np.ndarray) -> tuple[Span, ...]:
    """From a label for each step. An empty one is none."""
    edges = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    return tuple(Span(a, b, labels[a].item()) for a, b in itertools.pairwise(edges) if labels[a] != "")
