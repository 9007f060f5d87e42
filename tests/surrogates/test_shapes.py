import jax
import numpy as np
import pytest

from nasjax import e2nas, searchers, surrogates
from nasjax.networks import RecurrentNetwork
from nasjax.spaces import NB201, Recurrent

KEY, SPACE = jax.random.key(0), NB201(("skip_connect", "nor_conv_3x3"))
X, Y, ARCHS = np.ones((5, 3)), np.ones(5), np.zeros((5, 6), np.int32)
GCN, VAE = surrogates.GCN(len(SPACE.node_types)), e2nas.GraphVAE(SPACE, hidden=4)
NETWORK = RecurrentNetwork(space=Recurrent(2), hidden=4, vocabulary=3)


def read(tokens=(7, 2), hidden=(2, 4), masks=None):
    weights = NETWORK.init(KEY, np.zeros(4, int))
    return NETWORK.apply(weights, [0, 0, 1, 0], np.zeros(tokens, int), np.zeros(hidden), masks)


def tell(archs):
    searcher = searchers.random(SPACE)
    return searcher.tell(searcher.init(KEY), searchers.Batch(archs, [True] * 5), [0.5] * 5)


MISTAKES = {
    "targets as a column": lambda: surrogates.fit_regression(X, Y[:, None]),
    "one target short": lambda: surrogates.fit_process(X, Y[1:]),
    "one group short": lambda: surrogates.fit_process(X, Y, groups=np.zeros(2, int)),
    "other features for a process": lambda: surrogates.fit_process(X, Y).predict(X[:, :1]),
    "other features for a regression": lambda: surrogates.predict_regression(surrogates.fit_regression(X, Y), X.T),
    "a mask as a column": lambda: surrogates.normal_scores(Y, Y[:, None] > 0),
    "a graph without a batch axis": lambda: surrogates.fit_encoder(GCN, KEY, SPACE.graph(ARCHS[0]), Y),
    "a batch of another space": lambda: tell(ARCHS[:, :4]),
    "a cell of another space": lambda: e2nas.complement(SPACE, KEY, ARCHS[0], ARCHS[0, :4]),
    "a batch of codes": lambda: VAE.decode(VAE.init(KEY), np.ones((2, VAE.size))),
    "an archive of other codes": lambda: e2nas.novelty(lambda z: z, Y, Y, e2nas.Archive.empty(1), 5),
    "tokens with the batch first": lambda: read(tokens=(2, 7)),
    "another width": lambda: read(hidden=(2, 5)),
}
LOOSE_FORMS = {
    "one row of features": lambda: surrogates.predict_regression(surrogates.fit_regression(X, Y), X[0]),
    "lists": lambda: tell(ARCHS.tolist()),
    "one mask for all rows": lambda: read(masks=np.ones((3, 1, 4))),
    "masks in a tuple": lambda: read(masks=(np.ones((2, 4)),) * 3),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_shape_is_named(mistake):
    with pytest.raises(AssertionError, match="Chex"):
        jax.eval_shape(MISTAKES[mistake])


@pytest.mark.parametrize("form", LOOSE_FORMS)
def test_a_loose_form_is_accepted(form):
    jax.eval_shape(LOOSE_FORMS[form])
