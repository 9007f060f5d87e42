import functools

import jax
import numpy as np
import pytest

import nasjax
from nasjax import e2nas
from nasjax.data import from_arrays
from nasjax.e2nas.moving import Mover
from nasjax.e2nas.pulls import drawn_rivals, expected_change
from nasjax.networks import NASNetNetwork, NB201Network
from nasjax.spaces import NB201, NASNet
from nasjax.training import Classification, Recipe
from tests.helpers import draw, patterns

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def trained():
    vae, archs = e2nas.GraphVAE(NB201(), hidden=32), np.unique(draw(NB201(), 3000), axis=0)
    held_out, known = np.split(np.random.default_rng(0).permutation(archs), [200])
    return vae, e2nas.fit_vae(vae, KEY, steps=500, archs=known), held_out


@pytest.mark.slow
def test_the_vae_reconstructs_unseen_cells(trained):
    vae, weights, archs = trained
    decoded = jax.jit(lambda archs: jax.vmap(lambda code: vae.decode(weights, code).arch)(vae.encode(weights, archs)))(
        archs
    )
    assert (decoded == archs).all(axis=1).mean() > 0.9


def test_a_cell_far_from_the_archive_is_more_novel_than_one_in_it(trained):
    vae, weights, _ = trained
    near, far = np.array([3, 3, 3, 3, 3, 3]), np.array([1, 4, 2, 1, 4, 2])

    @jax.jit
    def novelty(arch, archive):
        code = vae.encode(weights, arch[None])[0]
        target = jax.nn.one_hot(arch, 5).reshape(-1)
        value, square = e2nas.novelty(
            lambda z: jax.nn.softmax(vae.logits(weights, z, arch) / 4).reshape(-1), code, target, archive, 24
        )
        return value, archive.add(code, square)

    archive = e2nas.Archive.empty(vae.size)
    for arch in [near, *NB201().neighbours(near)]:
        archive = novelty(arch, archive)[1]
    assert novelty(far, archive)[0] > novelty(near, archive)[0] + 5


def test_the_embedding_can_replace_the_gcn(trained):
    vae, weights, _ = trained
    searcher = nasjax.searchers.bonas(
        vae.space, batch=10, pool_size=200, encoder=functools.partial(vae.encode, weights)
    )
    evaluator = nasjax.evaluators.function(lambda arch: (arch == 3).sum())
    scores = [trial.score for trial in nasjax.run(nasjax.compose(searcher, evaluator), key=KEY, budget=50).trials]
    assert np.mean(scores[-10:]) > np.mean(scores[:10]) + 0.5


def test_rivals_lead_the_code_to_operations_that_it_did_not_choose(trained):
    """The loss counts the edges that differ from one cell. A gate could tell only that an edge is wrong."""
    (vae, weights, _), space, wanted = trained, NB201(), np.array([3, 1, 4, 2, 3, 1])
    mover = Mover(vae)

    def step(place, key):
        arch = vae.decode(weights, place.code).arch
        rivals = drawn_rivals(space, space, key, arch, 3)
        changes = (rivals != wanted[None]).sum(axis=1) - (arch != wanted).sum()
        return mover.move(weights, place, arch, expected_change(changes * 1.0, arch, rivals), 0.0)[0], arch

    visited = jax.jit(lambda: jax.lax.scan(step, mover.start(KEY), jax.random.split(KEY, 400))[1])()
    assert (visited[0] != wanted).sum() > 3 and (visited[-1] == wanted).all()


def test_no_rival_is_beyond_the_limit():
    small = nasjax.spaces.limit(NB201(), lambda arch: (arch == 3).sum(), 1)
    rivals = jax.jit(lambda: drawn_rivals(NB201(), small, KEY, np.array([1, 1, 1, 3, 1, 1]), 200))()
    assert (rivals == 3).sum(axis=1).max() == 1 and len(np.unique(rivals, axis=0)) > 15


@pytest.mark.slow
def test_the_best_visited_cell_wins_and_a_time_limit_still_gives_one():
    data, space = from_arrays(*patterns()), NB201(("none", "nor_conv_1x1", "skip_connect"))
    task = Classification(
        NB201Network(space=space, channels=2, cells=1, classes=3, input_shape=data.shape), batch_size=8
    )
    vae = e2nas.GraphVAE(space, hidden=8)
    search = e2nas.latent_search(task, Recipe(steps=60), vae, jax.jit(vae.init)(KEY), rate=0.5, exploring=0.5)
    _, info = jax.jit(lambda: jax.lax.scan(lambda state, _: search.step(state, data), search.init(KEY), length=60))()
    assert info.gamma[29] > 0 and not info.gamma[30:].any()
    result = nasjax.run(search, data, key=KEY, budget=3)
    visited = set(map(space.format, jax.vmap(space.canonical)(info.arch)))
    assert len({trial.arch for trial in result.trials} & visited) == 3
    assert result.best.columns["signal"] == max(trial.columns["signal"] for trial in result.trials) < 0
    hurried = nasjax.run(search, data, key=KEY, budget=3, time_limit=1e-3)
    assert hurried.stopped == "time limit" and len(hurried.trials) == 1


@pytest.mark.parametrize("options", [{}, pytest.param(e2nas.PUBLISHED, marks=pytest.mark.slow)], ids=["ours", "paper"])
def test_every_term_has_a_gradient(options):
    data, space = from_arrays(*patterns()), NASNet(("dil_conv_3x3", "skip_connect"))
    task = Classification(
        NASNetNetwork(space=space, channels=2, cells=1, classes=3, input_shape=data.shape), batch_size=8
    )
    vae = e2nas.GraphVAE(space, hidden=8)
    search = e2nas.latent_search(task, Recipe(steps=10, weight_decay=0), vae, jax.jit(vae.init)(KEY), **options)
    state = jax.jit(search.init)(KEY)
    state = state._replace(previous=draw(space, 1)[0])
    new, info = jax.jit(search.step)(state, data)
    assert (np.linalg.norm(info.pulls, axis=1) > 1e-6).all() and (new.code != state.code).all()

    moved = np.any(
        new.supernet.weights["stage0"]["pointwise"] != state.supernet.weights["stage0"]["pointwise"], axis=(3, 4)
    )
    own, replayed = (
        np.asarray(task.network.used(arch)["stage0"]["pointwise"])[..., 0, 0] for arch in (info.arch, state.previous)
    )
    assert moved[own].all() and (replayed & ~own).any() and moved[replayed].all()
    assert (moved & ~own & ~replayed).any(), "the complement's weights"
