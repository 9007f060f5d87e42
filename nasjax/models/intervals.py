"""The 95% interval of each kind of score, and how a score is written with it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from nasjax.data.dataset import SignalSource
from nasjax.data.recordings.windows import MOST_OVERLAP

Interval = tuple[float, float]
#: The normal distribution's point for an interval of 95%.
_Z = 1.959964
#: Of a bootstrap.
RESAMPLES = 2000
_FORMS = {"accuracy": ".2%", "r2": ".3f", "perplexity": ".1f", "mae": ".4g"}


class Dependence(NamedTuple):
    """How examples depend on each other: `overlap` of them count as one, and a nonzero value of `groups` ties them."""

    overlap: int = 1
    groups: np.ndarray | None = None

    def error_of_mean(self, influences: np.ndarray) -> tuple[float, int] | None:
        """Estimate the mean's standard error when groups are drawn whole, and count the groups. Without any, None.

        One group shows no spread, and is given the doubt of two that agree.
        """
        if self.groups is None or not self.groups.any():
            return None
        alone = np.where(self.groups, 0, np.arange(1, len(self.groups) + 1, dtype=np.uint64))
        members = np.unique(np.stack([self.groups, alone]), axis=1, return_inverse=True)[1]
        sums = np.bincount(members.ravel(), influences - influences.mean())
        count = len(sums)
        return (math.sqrt(sums @ sums * count / (count - 1)) / len(influences), count) if count > 1 else (0.0, 2)


def of_share(hits: np.ndarray, dependence: Dependence, weights: np.ndarray | None = None) -> Interval:
    """Compute Wilson's interval of a weighted share, for the independent examples that these are worth.

    Reference: Korn and Graubard, Confidence intervals for proportions with small expected number of positive counts
    estimated from survey data, 1998.
    """
    weights = np.ones(len(hits)) if weights is None else weights / weights.mean()
    share, worth = float(np.mean(hits * weights)), len(hits) / np.square(weights).mean() / dependence.overlap
    if grouped := dependence.error_of_mean((hits - share) * weights):
        error, groups = grouped
        worth = min(worth, share * (1 - share) / error**2 if error > 1e-9 else worth)
        worth *= (scipy.special.stdtrit(len(hits) - 1, 0.975) / scipy.special.stdtrit(groups - 1, 0.975)) ** 2
    return wilson(share, worth)


def wilson(share: float, count: float) -> Interval:
    pull = _Z**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max((share + pull / 2 - reach) / (1 + pull), 0.0), min((share + pull / 2 + reach) / (1 + pull), 1.0)


def balanced_count(counts: np.ndarray) -> float:
    """Count the balanced examples that a mean of these classes' recalls is worth."""
    present = counts[counts > 0]
    return float(len(present) ** 2 / (1 / present).sum())


def _factor(influences: np.ndarray, dependence: Dependence) -> float:
    """Estimate the factor by which a positive figure may be off, from each example's effect on its logarithm.

    This is the delta method.
    """
    if len(influences) < 2:
        return math.inf
    plain = influences.std(ddof=1) / math.sqrt(len(influences) / dependence.overlap)
    error, count = dependence.error_of_mean(influences) or (plain, len(influences))
    return math.exp(min(scipy.special.stdtrit(count - 1, 0.975) * max(error, plain), 700))


def _shares(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(values.mean(axis=0), 1e-300)


def of_r_squared(r2: float, errors: np.ndarray, true: np.ndarray, dependence: Dependence) -> Interval:
    """Compute the interval of R² from the (count, numbers) errors and true values."""
    spread = np.square(true - true.mean(axis=0))
    unexplained = np.square(errors).mean(axis=0) / np.maximum(spread.mean(axis=0), 1e-30)
    factor = _factor(((_shares(np.square(errors)) - _shares(spread)) * _shares(unexplained)).mean(axis=1), dependence)
    return 1 - (1 - r2) * factor, 1 - (1 - r2) / factor


def of_mean_error(errors: np.ndarray, dependence: Dependence) -> Interval:
    sizes = np.abs(errors).mean(axis=1)
    mean, factor = float(sizes.mean()), _factor(_shares(sizes), dependence)
    return mean / factor, mean * factor


def of_perplexity(perplexity: float, error_of_loss: float) -> Interval:
    return perplexity / math.exp(_Z * error_of_loss), perplexity * math.exp(_Z * error_of_loss)


def from_count(measure: str, score: float, count: float) -> Interval | None:
    """Estimate an interval from only a score and a count."""
    if measure == "perplexity" or not math.isfinite(score):
        return None
    factor = math.exp(2 * _Z / math.sqrt(count))
    return wilson(score, count) if measure == "accuracy" else (1 - (1 - score) * factor, 1 - (1 - score) / factor)


def as_range(measure: str, interval: Sequence[float | None]) -> str:
    """Write an interval as text. An end of None is infinite, since JSON has no infinity."""
    ends = (end if end is not None else sign * math.inf for end, sign in zip(interval, (-1, 1), strict=True))
    return " to ".join(format(end, _FORMS[measure]) for end in ends)


def certainty(measure: str, interval: Sequence[float | None] | None, count: int | None = None) -> str:
    """Write the count and the interval that go with a score."""
    counted = [] if count is None else [f"on {count:,} {'tokens' if measure == 'perplexity' else 'examples'}"]
    return " ".join([*counted, *([f"(95% interval: {as_range(measure, interval)})"] if interval else [])])


def written(measure: str, score: float, interval: Sequence[float | None] | None, count: int | None = None) -> str:
    """Write a score in full, such as `80.00% on 5 examples (95% interval: 37.55% to 96.38%)`."""
    return f"{score:{_FORMS[measure]}} {certainty(measure, interval, count)}".rstrip()


def of_rate(count: int, hours: float) -> Interval:
    """Compute Garwood's interval of the hourly rate of events that come independently."""
    low, high = scipy.special.gammaincinv([max(count, 1), count + 1], [0.025, 0.975]) / hours
    return float(low) * bool(count), float(high)


def overlap_of(signal: SignalSource | None) -> int:
    """Return how many examples count as one. Windows share up to three quarters of their steps."""
    return MOST_OVERLAP if signal and signal.windows else 1


def mean_interval(values: np.ndarray) -> np.ndarray:
    """Give the mean over the first axis, then the ends of its 95% bootstrap interval."""
    weights = np.random.default_rng(0).multinomial(len(values), np.full(len(values), 1 / len(values)), RESAMPLES)
    return np.stack([values.mean(axis=0), *np.quantile(weights @ values / len(values), [0.025, 0.975], axis=0)])
