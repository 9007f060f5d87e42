"""A module's score is that of the whole split and of the winner, and narrower options share the right weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from sklearn.metrics import f1_score

import nasjax
from nasjax.kernels.lowering import Context, Lowering
from nasjax.modules import Network, OneOf, Splits, Task, Width
from nasjax.modules import nnx as choice
from nasjax.training import Recipe

X = np.random.default_rng(1).normal(size=(300, 4)).astype(np.float32)
Y = (X[:, 0] + X[:, 1] > X[:, 2]).astype(np.int32)
TOKENS = np.random.default_rng(2).integers(8, size=(300, 6))
KEY = jax.random.key(1)


def parts(*arrays):
    return Splits(*(tuple(array[rows] for array in arrays) for rows in (slice(150), slice(150, None))))


def loss(model, batch):
    return optax.softmax_cross_entropy_with_integer_labels(model(batch[0]), batch[1]).mean()


def accuracy(model, batch):
    return (model(batch[0]).argmax(axis=-1) == batch[1]).mean()


def fit(module, data, arch="act=relu", objective=loss, score=accuracy, steps=60, **options):
    task = Task(Network(module, data.train[0][:1]), objective, score=score)
    return nasjax.train(task, Recipe(steps=steps, method="adam", rate=0.03), arch, data, key=KEY, **options)


def activation(x):
    return OneOf({"relu": nn.relu, "tanh": nn.tanh}, label="act")(x)


def module_of(function, **fields):
    """A Linen module with this compact call, and these fields."""
    members = {"__call__": nn.compact(function), "__annotations__": dict.fromkeys(fields, bool), **fields}
    return type("Model", (nn.Module,), members)()


def test_f1_and_a_loss_over_padded_tokens_are_those_of_the_whole_split():
    x = X[np.argsort(X[:, 0])]
    labels, counted = (x[:, 0] + x[:, 1] > 1).astype(np.int32), np.arange(300) % 7 < np.arange(300) / 50

    def f1(model, batch):
        said = model(batch[0]).argmax(axis=-1)
        return 2 * (said * batch[1]).sum() / (said.sum() + batch[1].sum())

    def padded(model, batch):
        return optax.softmax_cross_entropy_with_integer_labels(model(batch[0]), batch[1]).mean(where=batch[2])

    network, arch = Network(module_of(lambda self, x: nn.Dense(2)(activation(x))), x[:1]), np.zeros(1, np.int32)
    task, weights = Task(network, padded, score=f1), network.init(KEY, arch)
    batches = task.validation_batches(Splits(*[(x, labels, counted)] * 2))
    score, found, _ = task.validate(weights, arch, batches, Context(Lowering()))
    logits = np.maximum(x, 0) @ np.asarray(weights["Dense_0"]["kernel"])
    assert score == pytest.approx(f1_score(labels, logits.argmax(axis=1)), 1e-5)
    assert found == pytest.approx((np.logaddexp(*logits.T) - logits[np.arange(300), labels])[counted].mean(), 1e-5)


class Tied(nnx.Module):
    def __init__(self, table):
        self.table = table

    def __call__(self, x):
        return self.table.attend(x)


class Embedded(nnx.Module):
    def __init__(self, rngs):
        self.words = nnx.Embed(8, 16, rngs=rngs)
        self.head = choice.OneOf({"tied": Tied(self.words), "own": nnx.Linear(16, 8, rngs=rngs)})

    def __call__(self, tokens):
        return self.head(self.words(tokens))


def test_a_layer_that_a_losing_option_also_holds_stays_with_the_winner(tmp_path):
    data, network = parts(TOKENS, TOKENS), Network(Embedded, TOKENS[:1])
    assert [network.costs(network.space.parse(f"head={own}")).params for own in ("tied", "own")] == [128, 264]
    winner = fit(Embedded, data, "head=own", directory=tmp_path)
    assert winner.validation_score == accuracy(winner.module, data.validation) == 1
    assert accuracy(nasjax.load_module(tmp_path, network).module, data.validation) == 1


def test_a_linen_layer_is_shared_through_a_function_and_refused_as_an_option():
    def tied(self, tokens):
        words = nn.Embed(8, 16)
        return OneOf({"tied": lambda x: words.attend(x), "own": nn.Dense(8)}, label="head")(words(tokens))

    def twice(self, x):
        layer = nn.Dense(4, name="both")
        return OneOf({"again": layer, "none": None})(layer(x))

    winner = fit(module_of(tied), parts(TOKENS, TOKENS), "head=tied")
    assert winner.validation_score == 1 and list(winner.variables["params"]) == ["Embed_0"]
    with pytest.raises(nasjax.InputError, match=r"both is an option.*lambda"):
        Network(module_of(twice), X[:1])


def test_a_winner_that_differs_from_what_was_trained_is_refused():
    calls = []

    def counting(self, x):
        calls.append(self.parent is not None and self.name == "chosen=module")
        return nn.Dense(2)(activation(nn.Dense(8)(x))) * (-1 if calls[-1] else 1)

    with pytest.raises(nasjax.InputError, match="as a module of its own"):
        fit(module_of(counting), parts(X, Y))


def spectral(self, x, train):
    return activation(nn.SpectralNorm(nn.Dense(4))(x, update_stats=train))


def counter(self, x, train):
    count = self.variable("history", "count", lambda: jnp.zeros(()))
    if train:
        count.value += 1
    return activation(x)


def always_dropping(self, x):
    return activation(nn.Dropout(0.5, deterministic=False, name="drop")(x))


class Counting(nnx.Module):
    def __init__(self, rngs):
        self.calls, self.act = nnx.Variable(jnp.zeros(())), choice.OneOf({"relu": nnx.relu, "tanh": nnx.tanh})

    def __call__(self, x):
        self.calls[...] += 1
        return self.act(x)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (module_of(spectral), "SpectralNorm_0"),
        (module_of(counter), "history/count"),
        (Counting, "calls"),
        (module_of(always_dropping), "drop stays in training"),
    ],
)
def test_state_that_cannot_be_carried_is_refused_by_name(module, name):
    with pytest.raises(nasjax.InputError, match=name):
        Network(module, X[:2])


def test_constants_and_a_running_average_of_ones_own_are_accepted():
    def centring(self, x, train):
        centre = self.variable("batch_stats", "centre", lambda: jnp.zeros(4))
        scale = self.variable("constants", "scale", lambda: jnp.ones(4))
        if train:
            centre.value = 0.9 * centre.value + 0.1 * x.mean(axis=0)
        return OneOf({"dense": nn.Dense(2), "first": lambda x: x[:, :2]}, label="act")(
            (x - centre.value[None]) * scale.value[None]
        )

    winner = fit(module_of(centring), parts(X + 5, Y), "act=dense", steps=2)
    np.testing.assert_allclose(winner.variables["batch_stats"]["centre"], X[:150].mean(axis=0) + 5, atol=0.05)


class Flagged(nnx.Module):
    def __init__(self, rngs):
        self.training, self.layer = True, nnx.Linear(4, 2, rngs=rngs)
        self.act = choice.OneOf({"relu": None, "tanh": nnx.tanh})

    def __call__(self, x):
        return self.act(self.layer(x)) + 100 * self.training


def test_a_training_flag_may_be_a_field():
    def dropping(self, x):
        return nn.Dense(2)(nn.Dropout(0.8, deterministic=not self.training)(activation(nn.Dense(32)(x))))

    winner = fit(module_of(dropping, training=True), data := parts(X, Y), steps=150)
    assert (
        winner.validation_score == accuracy(lambda x: winner.module.apply(winner.variables, x), data.validation) > 0.9
    )
    assert fit(Flagged, data, steps=1).module(X).max() < 50


def test_sown_values_reach_the_objective_and_are_not_saved(tmp_path):
    def sowing(self, x):
        x = activation(nn.Dense(8)(x))
        self.sow("losses", "size", jnp.square(x).mean())
        return nn.Dense(2)(x)

    def size_alone(model, batch):
        return model(batch[0], mutable="losses")[1]["losses"]["size"][0]

    winner = fit(module_of(sowing), parts(X, Y), objective=size_alone, score=None, directory=tmp_path)
    assert winner.validation_score < 0.01
    assert list(nasjax.load_module(tmp_path, Network(module_of(sowing), X[:1])).variables) == ["params"]


def split_heads(y, heads):
    return [own.reshape(*y.shape[:2], heads, 2) for own in jnp.split(y, 3, -1)]


def reshaped_heads(y, heads):
    return list(y.reshape(*y.shape[:2], 3, heads, 2).transpose(2, 0, 1, 3, 4))


def sliced_heads(y, heads):
    return [y[..., at * 2 * heads : (at + 1) * 2 * heads].reshape(*y.shape[:2], heads, 2) for at in range(3)]


def interleaved_heads(y, heads):
    return jnp.split(y.reshape(*y.shape[:2], heads, 6), 3, -1)


@pytest.mark.parametrize("narrow", [1, 2])
@pytest.mark.parametrize("divide", [split_heads, reshaped_heads, sliced_heads, interleaved_heads])
def test_a_narrow_attention_is_the_first_heads_of_the_wide_one(divide, narrow):
    def attention(heads):
        def layers(x):
            mixed = nn.dot_product_attention(*divide(nn.Dense(6 * heads, name="qkv")(x), heads))
            return nn.Dense(4, name="out")(mixed.reshape(*x.shape[:2], -1))

        return layers

    x, rng = X[:15].reshape(3, 5, 4), np.random.default_rng(0)
    network = Network(module_of(lambda self, x: Width(attention, [narrow, 3], name="heads")(x)), x[:1])
    supernet = jax.tree.map(lambda own: rng.normal(size=own.shape).astype("f"), network.init_supernet(KEY))
    supernet["heads/width=3/out"]["kernel"][2 * narrow :] = 0
    few, every = (network.apply(network.extract(supernet, None), np.array([own]), x) for own in (0, 1))
    np.testing.assert_allclose(few, every, atol=1e-4)
    assert network.used(np.array([0]))["heads/width=3/qkv"]["bias"].sum() == 6 * narrow


def test_a_narrower_kernel_is_the_wider_ones_centre():
    x = X[:16].reshape(1, 4, 4, 4)
    network = Network(
        module_of(lambda self, x: Width(lambda side: nn.Conv(2, (side, side)), [1, 3, 5], name="k")(x)), x
    )
    weights = network.extract(network.init_supernet(KEY), None)
    one, three, five = (weights[f"k/width={side}/Conv_0"]["kernel"] for side in (1, 3, 5))
    np.testing.assert_array_equal(three, five[1:4, 1:4])
    np.testing.assert_array_equal(one, five[2:3, 2:3])
