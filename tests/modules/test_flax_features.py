"""Training flags, the options of `apply`, shared layers and sown values work, or are refused by name."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import nasjax
from nasjax.kernels.lowering import Context, Lowering
from nasjax.modules import Network, OneOf, Splits, Task
from nasjax.modules import nnx as choice
from tests.modules.test_true_scores import KEY, X, Y, activation, fit, loss, module_of, parts

ARCH, RELU, CONTEXT = np.zeros(1, np.int32), np.maximum(X, 0), Context(Lowering())
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*sow:DeprecationWarning")


def losses(module, objective):
    """In training and in validation, for a module without weights."""
    task = Task(Network(module, X[:1]), objective)
    trained = jax.jit(lambda: task.loss({}, ARCH, (), (X, KEY[None]), CONTEXT)[0])()
    return trained, jax.jit(lambda x: task.validate({}, ARCH, (x[None], x), CONTEXT).loss)(X)


def nnx_module(call, **makers):
    def start(self, rngs):
        self.act = choice.OneOf({"relu": nnx.relu, "tanh": nnx.tanh}, label="act")
        for name, make in makers.items():
            setattr(self, name, make(self, rngs))

    return type("Model", (nnx.Module,), {"__init__": start, "__call__": call})


def by_default(self, x, train=True):
    return activation(x) + 100 * train


def by_merging(self, x, train=None):
    return activation(x) + 100 * nn.merge_param("train", self.train, train)


def by_field(self, x):
    return activation(x) + 100 * (not self.deterministic)


@pytest.mark.parametrize(
    "module",
    [
        module_of(by_default),
        module_of(by_merging, train=True),
        module_of(by_merging, train=None),
        module_of(by_field, deterministic=None),
        nnx_module(lambda self, x, train=True: self.act(x) + 100 * train),
        nnx_module(lambda self, x: self.act(x) + 100 * self.train, train=lambda *_: True),
    ],
)
def test_every_form_of_flag_is_set_and_the_winner_defaults_to_inference(module):
    for objective, added in [(lambda model, x: model(x), 100), (lambda model, x: model(x, train=False), 0)]:
        np.testing.assert_allclose(losses(module, objective), [RELU.mean() + added, RELU.mean()], rtol=1e-5)
    assert losses(module, lambda model, x: model(x, train=True))[1] == pytest.approx(RELU.mean())
    winner, variables = Network(module, X[:1]).chosen({}, ARCH)
    np.testing.assert_array_equal(winner.apply(variables, X) if isinstance(module, nn.Module) else winner(X), RELU)


def test_a_winner_trains_when_it_is_told_to():
    for module in (module_of(by_default), module_of(by_merging, train=True)):
        winner, variables = Network(module, X[:1]).chosen({}, ARCH)
        np.testing.assert_array_equal(winner.apply(variables, X, True), RELU + 100)
    kind = nnx_module(lambda self, x, train=True: self.act(x) + 100 * train)
    winner = Network(kind, X[:1]).chosen({}, ARCH)[0]
    assert isinstance(winner, kind)
    np.testing.assert_array_equal(nnx.jit(lambda own: (own(X), own(X, True)))(winner), [RELU, RELU + 100])


class Encoder(nn.Module):
    def setup(self):
        self.first, self.head = nn.Dense(4), nn.Dense(2)
        self.act = OneOf({"relu": nn.relu, "tanh": nn.tanh})

    def encode(self, x):
        self.sow("losses", "one", jnp.ones(()))
        return self.act(self.first(x))

    def __call__(self, x):
        return self.head(self.encode(x))


def test_another_method_and_every_collection_reach_the_score():
    def score(model, batch):
        codes, state = model(batch[0], method="encode", mutable=True)
        return codes.mean() + state["losses"]["one"][0]

    winner = fit(Encoder(), parts(X, Y), score=score, steps=1)
    first = winner.variables["params"]["first"]
    codes = np.maximum(X[150:] @ first["kernel"] + first["bias"], 0)
    assert winner.validation_score == pytest.approx(codes.mean() + 1, 1e-5)
    np.testing.assert_allclose(winner.module.apply(winner.variables, X[150:], method=Encoder.encode), codes, atol=1e-5)


class Penalty(nnx.Variable):
    pass


class Sowing(nnx.Module):
    def __call__(self, x):
        self.sow(Penalty, "size", x.mean())
        return x


class Scaling(nnx.Module):
    def __init__(self):
        self.factor = jnp.full((1, 4), 2.0)

    def __call__(self, x):
        return x * self.factor


def test_nnx_may_sow_its_own_kind_of_variable_and_hold_a_constant_array():
    module = nnx_module(
        lambda self, x: self.act(self.sowing(nnx.remat(Scaling.__call__)(self.scaling, x))),
        sowing=lambda *_: Sowing(),
        scaling=lambda *_: Scaling(),
    )
    np.testing.assert_allclose(losses(module, lambda model, x: model(x)), 2 * RELU.mean(), rtol=1e-5)


def around(layer):
    return module_of(lambda self, x: activation(layer()(x)))


def in_a_sequence(self, x):
    layer = nn.Dense(4, name="both")
    return OneOf({"again": nn.Sequential([layer, nn.relu]), "none": None})(layer(x))


def in_two_points(self, x):
    options = {"dense": nn.Dense(4, name="both"), "none": None}
    return OneOf(options)(OneOf(options)(x))


def sowing_inside(self, x):
    def sowing(self, x):
        self.sow("losses", "size", x.mean())
        return x

    return OneOf({"sowing": module_of(sowing), "none": None}, name="point")(x)


def averaging(self, x):
    self.centre = 0.9 * self.centre + 0.1 * x.mean(axis=0, keepdims=True)
    return self.act(x)


def plain(model, x):
    return model(x)


@pytest.mark.parametrize(
    ("module", "objective", "message"),
    [
        (around(lambda: module_of(lambda self, x: x, training=True)), plain, "Model_0 stays in training"),
        (around(lambda: module_of(lambda self, x, train=True: x)), plain, "Model_0 stays in training"),
        (around(lambda: module_of(lambda self, x: x, train=False)), plain, "Model_0 never trains"),
        (around(lambda: nn.MultiHeadAttention(1, dropout_rate=0.5, deterministic=False)), plain, "Attention_0 stays"),
        (around(lambda: nn.Dropout(0.5)), plain, "not told whether it trains"),
        (module_of(in_a_sequence), plain, "both is an option"),
        (module_of(in_two_points), plain, "both is an option"),
        (module_of(sowing_inside), lambda model, x: model(x, mutable="losses")[0], "size is sown inside .* point,"),
        (
            module_of(lambda self, x: activation(x + jax.random.normal(self.make_rng("noise")))),
            plain,
            'stream "noise".*streams=',
        ),
        (around(lambda: nn.relu), lambda model, x: np.asarray(model(x)), "objective is compiled"),
        (around(lambda: nn.relu), lambda model, x: model(x)[model(x) > 0], "boolean index"),
        (nnx_module(averaging, centre=lambda *_: jnp.zeros((1, 4))), plain, "changes the array centre"),
        (nnx_module(averaging, centre=lambda *_: Penalty(())), plain, "centre must hold one array"),
        (nnx_module(lambda self, x: self.act(x)), lambda model, x: model(x, mutable=True), "cannot be called so"),
        (
            nnx_module(lambda self, x: self.point(x), point=lambda *_: choice.OneOf({"a": Sowing(), "b": None})),
            plain,
            "size is sown inside",
        ),
        (
            nnx_module(
                lambda self, x: self.act(self.drop(x, deterministic=False)),
                drop=lambda _, rngs: nnx.Dropout(0.5, rngs=rngs),
            ),
            plain,
            "drop stays in training",
        ),
        (
            nnx_module(
                lambda self, x: self.second(self.first(x)),
                first=lambda _, rngs: choice.OneOf({"linear": nnx.Linear(4, 4, rngs=rngs), "none": None}),
                second=lambda self, _: self.first,
            ),
            plain,
            "several places: first, second",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(module, objective, message):
    with pytest.raises(nasjax.InputError, match=message):
        losses(module, objective)


def test_a_column_of_strings_is_refused_by_name():
    split = X, Y, np.array(["a"] * len(X))
    with pytest.raises(nasjax.InputError, match=r"data.train\[2\] holds <U1"):
        fit(Encoder(), Splits(split, split), objective=loss)
