"""What shrinking a language model costs in memory and in time, and how its work is divided."""

import dataclasses
import functools
import math
import os
import time

import jax
import jax.numpy as jnp
import numpy as np

from nasjax.commands.device_plan import device_memory
from nasjax.commands.time_limit import require_enough
from nasjax.data.corpus import Corpus
from nasjax.errors import InputError
from nasjax.language.cuts import Cuts
from nasjax.language.decoder import KINDS
from nasjax.language.descent import DAMPINGS, PIECES_A_STEP
from nasjax.language.pruning import CHUNK, IMPORTANCE_OF
from nasjax.language.words import SAMPLED_WORDS
from nasjax.runs.session import agreed
from nasjax.settings.config import Config
from nasjax.settings.plan import Plan
from nasjax.strategies.language_models import CHUNKS_A_TRIAL, PIECES

#: Work is counted in seconds at this many multiply-adds a second, about what two cores do.
_MACS_A_SECOND = 1e11
#: A model runs at this share of the speed of one large product of matrices. A training step takes so many passes.
_EFFICIENCY, _PASSES_OF_A_STEP = 0.7, 5
#: The most of the work that pruning and the test take, and the most tokens that pruning and the validation read.
_PRUNING_SHARE, _TESTING_SHARE, _MOST_PRUNING, _MOST_VALIDATION = 0.1, 0.08, 2**14, 2**13
#: The trials' share of the work if nothing is trained, and how long past their share they may run.
_WITHOUT_TRAINING, _LATENESS = 0.65, 1.25
_MOST_TRIALS, _ENDING_SECONDS = 1024, 5.0
#: The least seconds in which two cores compile the pruning or the search, and each sublayer of the training.
_COMPILING_A_STAGE, _COMPILING_A_SUBLAYER = 25, 1
#: A search has nearly converged after so many trials for each sublayer, or so many in all after a descent.
#: Any further work gains more in the training.
_TRIALS_A_SUBLAYER, _TRIALS_AFTER_A_DESCENT = 6, 80


def require_memory(space: Cuts) -> None:
    design, (whole, kept) = space.design, (space.costs(arch).params for arch in (space._most, space.even()))
    rows, ends = [design._shapes(kind, design.options(kind)[-1])["out"][0] for kind in KINDS], space._ends[0]
    factors = design.layers * sum(count * (count + design.width) for count in rows) + 3 * _MOST_PRUNING * max(rows)
    # The search holds several cuts of each layer, and a training its gradients, its moments and a checkpoint.
    needed = 4 * (whole + max(factors + 4 * (whole - ends), 16 * (kept - ends)))
    if needed > (there := device_memory() or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise InputError(
            f"A model of {whole:,} parameters needs about {needed / 1e9:,.1f} GB here, and there are"
            f" {there / 1e9:,.1f} GB. Start from a smaller model, or use a machine with more memory."
        )


def _speed() -> float:
    """Time a large product of matrices, and give the seconds of work that this machine does in a second."""
    side = 1536 if jax.default_backend() == "cpu" else 8192
    square, product, marks = jnp.ones((side, side)), jax.jit(lambda x: x @ x), list[float]()
    for _ in range(6):
        product(square).block_until_ready()
        marks.append(time.monotonic())
    return agreed(_EFFICIENCY * side**3 / float(np.median(np.diff(marks))) / _MACS_A_SECOND)[0]


def work_for(config: Config, space: Cuts, began: float) -> float:
    """Give the seconds of work that fit the time limit, which starts at `began`."""
    if config.time_limit is None:
        return config.auto.seconds
    stages, sublayers = 1 if config.arch else 2, len(space.sizes) if config.train else 0
    require_enough(config, _COMPILING_A_STAGE * stages + _COMPILING_A_SUBLAYER * sublayers, began)
    return round(_speed() * agreed(max(config.time_limit - (time.monotonic() - began), 1))[0], 1)


@dataclasses.dataclass(frozen=True)
class Shares:
    """Divides so many seconds of `work` among pruning, the trials, the training and the final scores."""

    config: Config
    space: Cuts
    corpus: Corpus
    work: float

    @property
    def length(self) -> int:
        return self.corpus.train.shape[1] - 1

    @functools.cached_property
    def _usual_cut(self) -> np.ndarray:
        return self.space.parse(self.config.arch) if self.config.arch else self.space.even()

    def _seconds(self, whole: float = 0, cut: float = 0, head: float = 0, sampled: float = 0) -> float:
        """Price one piece of text, from its passes through the whole and the cut layers and through either softmax."""
        space, design = self.space, self.space.design
        macs = head * space._ends[1] + sampled * min(SAMPLED_WORDS, design.vocabulary) * design.width
        for passes, arch in ((whole, space._most), (cut, self._usual_cut)):
            macs += passes * (space.costs(arch).macs - space._ends[1])
        return float(macs * self.length / _MACS_A_SECOND)

    @property
    def _to_prune(self) -> float:
        """The covariances cost about one more pass."""
        return self._seconds(whole=2 + 2 / IMPORTANCE_OF, head=2 / IMPORTANCE_OF)

    @property
    def for_pruning(self) -> np.ndarray:
        count = min(_PRUNING_SHARE * self.work / self._to_prune, _MOST_PRUNING / self.length)
        return self.corpus.train[: max(int(count), 2 * CHUNK)]

    @property
    def for_scoring(self) -> dict[str, np.ndarray]:
        test = self.corpus.test[: max(int(_TESTING_SHARE * self.work / self._seconds(cut=1, head=1)), 2 * CHUNK)]
        validated = min(len(test), max(_MOST_VALIDATION // self.length, 2))
        return {"validation": self.corpus.validation[:validated], "test": test}

    @property
    def _scoring(self) -> float:
        return self._seconds(cut=1, head=1) * sum(map(len, self.for_scoring.values()))

    @property
    def _a_trial(self) -> float:
        return self._seconds(cut=1, sampled=1) * PIECES * CHUNKS_A_TRIAL

    @property
    def _search_share(self) -> float:
        return self.config.auto.search_share if self.config.train else _WITHOUT_TRAINING

    @property
    def _a_descent(self) -> float:
        """Whitening a sublayer's units takes a square matrix, forwards and backwards."""
        design = self.space.design
        squares = design.layers * sum((design.options(kind)[-1] * design._unit_size(kind)) ** 2 for kind in KINDS)
        return PIECES_A_STEP * (self._seconds(whole=2, sampled=2) + 2 * squares * self.length / _MACS_A_SECOND)

    @property
    def descents(self) -> int:
        """The Newton steps that come before the default searcher's trials, in up to half of the search's work."""
        if self.config.searcher != "bonas-plus" or self.config.deploy or self.config.pareto:
            return 0
        return min(int(self._search_share * self.work / 2 / self._a_descent), len(DAMPINGS))

    @property
    def _trials(self) -> int:
        config, left = self.config, self._search_share * self.work - self.descents * self._a_descent
        enough = _TRIALS_AFTER_A_DESCENT if self.descents else _TRIALS_A_SUBLAYER * len(self.space.sizes)
        most = enough if config.train and not config.pareto else _MOST_TRIALS
        return max(round(min(left / self._a_trial, most) / config.batch), 1) * config.batch

    def plan(self, weights_digest: str) -> Plan:
        config, share = self.config, self._search_share
        end = config.time_limit and round(
            config.time_limit * min(_PRUNING_SHARE + _LATENESS * share, 1 - _TESTING_SHARE)
        )
        # By its lanes, a folder that was begun on an accelerator keeps that platform's defaults.
        lanes = None if jax.default_backend() == "cpu" else config.search.lanes
        plan = Plan(budget=self._trials, work_seconds=self.work, search_seconds=end, lanes=lanes)
        return dataclasses.replace(plan, weights_digest=weights_digest)

    @property
    def steps(self) -> int:
        """The training steps that the other parts leave."""
        searching = 0 if self.config.arch else self._trials * self._a_trial + self.descents * self._a_descent
        left = self.work - searching - len(self.for_pruning) * self._to_prune - self._scoring
        return max(int(left / self._seconds(cut=_PASSES_OF_A_STEP, sampled=2) / self.config.final.batch_size), 1)

    def end_of_training(self, began: float) -> float | None:
        limit = self.config.time_limit
        return limit and began + limit * (1 - self._scoring / self.work) - _ENDING_SECONDS

    def end_of_scoring(self, began: float) -> float:
        return began + (self.config.time_limit or math.inf) - _ENDING_SECONDS
