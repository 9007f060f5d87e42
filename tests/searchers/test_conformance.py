"""What every searcher must do."""

import functools

import jax
import numpy as np
import pytest

import nasjax
from nasjax import evaluators, searchers
from nasjax.spaces import NB101, NB201, Choices, ConvNet, NASNet, Recurrent
from nasjax.spaces.subsets import Listed
from tests.helpers import documented, draw

SEARCHERS = {
    "random": searchers.random,
    "local": functools.partial(searchers.local, initial=4),
    "evolution": functools.partial(searchers.evolution, population=6, tournament=2),
    "bonas": functools.partial(searchers.bonas, pool_size=40, epochs=2),
    "bonas-plus": functools.partial(searchers.bonas_plus, pool_size=40),
}
SPACES = {
    "choices": lambda: Choices([[8, 16, 32], "abc", [1, 2, 3]]),
    "nasnet": NASNet,
    "nb201": NB201,
    "nb101": NB101,
    "convnet": ConvNet,
    "recurrent": lambda: Recurrent(8, 7),
    "sample": lambda: Listed(NASNet(), draw(NASNet(), 100)),
    "own": lambda: documented("docs/custom-space.md", "Chain")(),
}
#: These take long to compile, and see little of a space that the others do not.
SPARED = {
    "bonas": ("convnet", "recurrent", "sample", "own", "nb101"),
    "bonas-plus": ("recurrent", "convnet", "sample"),
    "evolution": ("nb101",),
}
CASES = [
    pytest.param(
        (searcher, space),
        id=f"{searcher}-{space}",
        marks=[] if space == "choices" or (space == "nasnet" and searcher not in SPARED) else pytest.mark.slow,
    )
    for searcher in SEARCHERS
    for space in SPACES
    if space not in SPARED.get(searcher, ())
]
KEY = jax.random.key(0)
made = functools.cache(lambda space: SPACES[space]())


@functools.cache
def make(searcher, space):
    return SEARCHERS[searcher](made(space), batch=4)


def varied(arch):
    return float(np.sin(arch @ np.arange(1, len(arch) + 1)))


def asked(searcher, state, score, rounds):
    archs = []
    for _ in range(rounds):
        batch, state = searcher.ask(state)
        archs += np.asarray(batch.archs)[np.asarray(batch.valid)].tolist()
        state = searcher.tell(state, batch, list(map(score, np.asarray(batch.archs))))
    return archs, state


@pytest.mark.parametrize("case", CASES)
def test_conformance(case, tmp_path):
    searcher = make(*case)
    space, search = searcher.space, nasjax.compose(searcher, evaluators.function(varied))
    forms = jax.jit(jax.vmap(lambda arch: (space.canonical(arch), space.allows(arch))))

    def assert_distinct_and_allowed(archs, count):
        canonical, allowed = forms(np.resize(archs, (24, len(space.sizes))))
        assert len(archs) == len(np.unique(canonical, axis=0)) == count and allowed.all()

    whole = nasjax.run(search, key=KEY, budget=14)
    assert_distinct_and_allowed([space.parse(trial.arch) for trial in whole.trials], 14)
    assert whole.best.score == max(trial.score for trial in whole.trials)

    nasjax.run(search, key=KEY, budget=8, directory=tmp_path)
    assert nasjax.run(search, key=KEY, budget=14, directory=tmp_path).trials == whole.trials

    searchers.check(searcher)

    traces = []
    for _ in range(2):
        with jax.no_tracing(bool(traces)):
            traces.append(asked(searcher, searcher.init(KEY), varied, 3 + 3 * len(traces))[0])
    assert traces[1][:12] == traces[0]


@pytest.mark.parametrize("name", SEARCHERS)
def test_an_exhausted_space_ends_the_run(name):
    result = nasjax.run(nasjax.compose(make(name, "choices"), evaluators.function(varied)), key=KEY, budget=40)
    assert (result.stopped, len({trial.arch for trial in result.trials})) == ("exhausted", 27)


@pytest.mark.slow
def test_the_tournaments_pool_is_the_mutations_of_one_trial():
    searcher = searchers.bonas(Choices([range(6)] * 5), batch=4, pool="tournament", epochs=2)
    archs, _ = asked(searcher, searcher.init(KEY), varied, 2)
    parent = max(archs[:4], key=lambda arch: varied(np.array(arch)))
    assert (np.array(archs[4:]) != parent).sum(axis=1).tolist() == [1] * 4


def test_the_history_grows_by_doubling():
    searcher = make("random", "nasnet")
    archs, state = asked(searcher, searcher.init(KEY), varied, 40)
    assert len(state.history.scores) == 256 and np.asarray(state.history.archs[:160]).tolist() == archs


@pytest.mark.slow
def test_bonas_plus_is_compiled_once_for_256_trials_however_often_it_is_made():
    def ones(arch):
        return (arch == 1).sum()

    searcher, strangers = make("bonas-plus", "nasnet"), jax.device_put(np.split(draw(NASNet(), 220), 55))
    asked(searcher, searcher.init(KEY), varied, 1)
    with jax.no_tracing():
        again = SEARCHERS["bonas-plus"](NASNet(), batch=4)
        batch, state = again.ask(again.init(KEY))
        for archs in [batch.archs, *strangers]:
            state = again.tell(state, batch._replace(archs=archs), list(map(ones, np.asarray(archs))))
        _, state = asked(again, state, ones, 8)
    archs, scores = np.asarray(state.history.archs), np.asarray(state.history.scores)
    assert len(np.unique(archs, axis=0)) == 256 and scores[-32:].min() > scores[:-32].mean()
