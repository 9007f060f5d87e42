import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from nasjax import e2nas
from nasjax.spaces import NB101, NB201, Choices, NASNet, Recurrent, limit
from tests.helpers import draw

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
MATRIX = RNG.normal(size=(7, 3))


def archive_of(codes, squares):
    archive = e2nas.Archive.empty(3)
    for code, square in zip(codes, squares, strict=True):
        archive = archive.add(code, square)
    return archive


def linear_novelty(code, target, archive, matrix=MATRIX):
    return e2nas.novelty(lambda z: matrix @ z, code, target, archive, len(matrix))[0]


@pytest.mark.optimised
def test_novelty_is_the_gaussian_density_for_a_linear_decoder():
    codes, squares = RNG.normal(1, [1, 2, 0.5], (60, 3)), 0.3**2 * RNG.chisquare(4, 60)
    recent, code = codes[10:], np.array([0.5, -1, 2])
    outside = np.eye(7) - MATRIX @ np.linalg.pinv(MATRIX)
    target = MATRIX @ code + outside @ RNG.normal(0, 0.3, 7)
    covariance = MATRIX @ np.diag(recent.var(axis=0)) @ MATRIX.T + squares[10:].mean() / 4 * outside
    wanted = -stats.multivariate_normal(MATRIX @ recent.mean(axis=0), covariance).logpdf(target)
    assert linear_novelty(code, target, archive_of(codes, squares)) == pytest.approx(wanted, abs=2e-3)


@pytest.mark.parametrize(
    ("matrix", "archive"),
    [
        (MATRIX, archive_of(RNG.normal(size=(5, 3)), np.zeros(5))),
        (MATRIX[:3], archive_of(RNG.normal(size=(5, 3)), np.ones(5))),
        (MATRIX, archive_of(np.ones((5, 3)), np.ones(5))),
        (MATRIX, archive_of([], [])),
        (100 * MATRIX[:, [0, 0, 1]], archive_of(np.ones((5, 3)), np.ones(5))),
        (0 * MATRIX, archive_of(np.ones((5, 3)), np.ones(5))),
    ],
    ids=["no residual", "no freedom left", "identical cells", "empty archive", "rank loss", "no rank"],
)
def test_novelty_and_its_gradient_are_finite(matrix, archive):
    value, gradient = jax.value_and_grad(linear_novelty)(jnp.ones(3), matrix @ np.ones(3), archive, matrix)
    assert np.isfinite([value, *gradient]).all()


def test_gamma_falls_from_one_to_zero():
    np.testing.assert_allclose(e2nas.gamma_schedule(np.array([0, 45, 50, 100]), 100), [1, 0.731059, 0.5, 0], atol=1e-4)


@pytest.mark.parametrize(
    "space", [NB201(), NASNet(), NASNet(separate_reduction=True)], ids=["nb201", "nasnet", "two cells"]
)
def test_the_complement_covers_the_cell_and_shares_nothing_with_the_previous(space):
    def weights(arch):
        if isinstance(space, NB201):
            return set(enumerate(arch))
        return {(slot // 2, *pair) for slot, pair in enumerate(np.reshape(arch, (-1, 2)).tolist())}

    keys, previous = jax.random.split(KEY, 300), draw(space, 300)
    archs = np.concatenate(
        [previous[:50], jax.vmap(space.mutate)(keys[50:200], previous[50:200]), draw(space, 100, seed=1)]
    )
    complements = np.asarray(jax.jit(jax.vmap(lambda *each: e2nas.complement(space, *each)))(keys, previous, archs))
    assert (complements < space.sizes).all()
    for old, new, other in zip(*(map(weights, each.tolist()) for each in (previous, archs, complements)), strict=True):
        assert new <= old | other and not old & other and len(other) == len(new)


@pytest.mark.parametrize(
    "make",
    [
        NASNet,
        NB101,
        lambda: Recurrent(6, 4),
        lambda: Choices([[1], "ab", "abc"]),
        lambda: limit(NB201(), lambda arch: arch.sum(), 5),
    ],
    ids=["nasnet", "nb101", "recurrent", "choices", "limited"],
)
def test_every_code_decodes_to_an_allowed_architecture(make):
    vae = e2nas.GraphVAE(make(), hidden=8)
    weights, codes = jax.jit(vae.init)(KEY), 30 * jax.random.normal(KEY, (200, vae.size))
    archs = jax.jit(jax.vmap(lambda code: vae.decode(weights, code).arch))(codes)
    assert jax.jit(jax.vmap(vae.space.allows))(archs).all() and (archs < np.array([vae.space.sizes])).all()
    assert len(np.unique(archs, axis=0)) > 3
