"""A user's module, beside the same networks written without choice points."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import nasjax
from nasjax.kernels.lowering import Context, Lowering
from nasjax.modules import Input, Network, OneOf, Repeat, Splits, Task, Width
from nasjax.training import Recipe, supernet_step

RNG = np.random.default_rng(0)
X = RNG.normal(3, 2, (70, 4)).astype("f")
DATA = Splits(*[{"x": x, "y": x[:, :2] ** 2} for x in (X[:32], X[32:])])


def hidden(width):
    def layers(x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.9)(nn.Dense(width)(x))
        x = OneOf({"sigmoid": nn.sigmoid, "norm": nn.LayerNorm(), "none": None}, name="then")(x)
        return nn.Dense(4)(nn.Dropout(0.2, deterministic=not train)(x))

    return layers


class Searched(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        y = Repeat(Width(hidden, [3, 5]), [0, 1, 2], name="depth")(x, train=train)
        return nn.Dense(2)(Input(name="from")(x + y, y))


NETWORK = Network(Searched(), X[:2])
TASK = Task(NETWORK, lambda model, batch: jnp.square(model(batch["x"]) - batch["y"]), batch_size=32)


@pytest.fixture(scope="module")
def supernet():
    forms = jax.eval_shape(NETWORK.init_supernet, jax.random.key(0))
    return jax.tree.map(lambda form: RNG.normal(size=form.shape).astype("f"), forms)


def test_the_space_counts_only_the_decisions_that_are_made():
    assert len(NETWORK.space.enumerate()) == 2 * (1 + 6 + 6**2)
    assert NETWORK.space.values([0, 1, 1, 1, 1, 1]) == {"depth": 0, "from": "1"}
    assert jax.jit(NETWORK.space.graph)(NETWORK.space.enumerate()[-1]).mask.all()


def test_every_chosen_module_equals_the_supernet_and_has_the_counted_parameters(supernet):
    archs = NETWORK.space.enumerate()
    weights = NETWORK.extract(supernet, archs[0])
    outputs = jax.jit(jax.vmap(lambda arch: NETWORK.apply(weights, arch, X)))(archs)
    traced = jax.jit(jax.vmap(NETWORK.costs))(archs)
    for row in range(0, len(archs), 11):
        module, variables = NETWORK.chosen(weights, archs[row])
        np.testing.assert_allclose(module.apply(variables, X, train=False), outputs[row], rtol=1e-5, atol=1e-5)
        fresh = jax.eval_shape(lambda key, module=module: module.init(key, X, train=False), jax.random.key(0))
        assert jax.tree.map(np.shape, fresh) == jax.tree.map(np.shape, variables)
        params = jax.tree.leaves_with_path(fresh["params"])
        kernels = sum(leaf.size for path, leaf in params if path[-1].key == "kernel")
        counted = sum(leaf.size for _, leaf in params), kernels
        assert NETWORK.costs(archs[row]) == counted == (traced.params[row], traced.macs[row])


def test_a_chosen_module_computes_what_was_written_and_nests(supernet):
    choices = {"depth": 1, "depth/0": 3, "depth/0/then": "sigmoid", "from": "0"}
    module, variables = NETWORK.chosen(NETWORK.extract(supernet, None), choices)
    first, norm, second, head = (
        supernet[name]
        for name in (*(f"depth/0/width=5/{own}" for own in ("Dense_0", "BatchNorm_0", "Dense_1")), "Dense_0")
    )
    inner = (X @ first["kernel"] + first["bias"]) / np.sqrt(1 + 1e-5) * norm["scale"] + norm["bias"]
    wanted = (X + 1 / (1 + np.exp(-inner[:, :3])) @ second["kernel"][:3] + second["bias"]) @ head["kernel"] + head[
        "bias"
    ]
    np.testing.assert_allclose(module.apply(variables, X, train=False), wanted, rtol=1e-4, atol=1e-4)
    nested = {name: {"layers_0": own} for name, own in variables.items()}
    np.testing.assert_allclose(nn.Sequential([module]).apply(nested, X, train=False), wanted, rtol=1e-4, atol=1e-4)


def test_the_step_is_traced_once_and_changes_only_what_is_read():
    step, archs = supernet_step(TASK, optax.adamw(0.1, weight_decay=0.1)), NETWORK.space.enumerate()
    update, state = jax.jit(step.update), jax.jit(step.init, static_argnums=1)(jax.random.key(0), 2)
    narrow = NETWORK.space.parse({"depth": 1, "depth/0": 3, "depth/0/then": "none", "from": "0"})
    batch = jax.jit(TASK.batch)(DATA, jax.random.key(0), 0)
    after, _ = update(state, np.array([narrow, narrow]), batch)
    changed = jax.tree.map(lambda old, new: np.asarray(old != new), state.weights, after.weights)
    assert changed["depth/0/width=5/Dense_0"]["kernel"].tolist() == [[True] * 3 + [False] * 2] * 4
    assert not changed["depth/1/width=5/Dense_0"]["kernel"].any()
    with jax.no_tracing():
        assert np.asarray(update(after, archs[-2:], batch)[1].finite).all()


def test_statistics_are_the_training_datas_and_every_validation_example_counts(supernet):
    weights, arch = NETWORK.extract(supernet, None), NETWORK.space.parse("depth=1:depth/0=5:depth/0/then=none:from=0")
    score, _, statistics = jax.jit(
        lambda: TASK.validate(weights, arch, TASK.validation_batches(DATA), Context(Lowering()))
    )()
    first = supernet["depth/0/width=5/Dense_0"]
    inner, found = X[:32] @ first["kernel"] + first["bias"], statistics["depth"]["0"]["width=5"]["BatchNorm_0"]
    np.testing.assert_allclose([found["mean"], found["var"]], [inner.mean(axis=0), inner.var(axis=0)], rtol=1e-3)
    module, variables = NETWORK.chosen(weights, arch, statistics)
    assert score == pytest.approx(
        np.square(module.apply(variables, X[32:], train=False) - DATA.validation["y"]).mean(), 1e-4
    )


@pytest.mark.slow
def test_training_alone_in_threads_gives_the_serial_trials():
    search = nasjax.compose(
        nasjax.searchers.random(NETWORK.space, batch=3), nasjax.evaluators.alone(TASK, Recipe(steps=9), dispatch=5)
    )
    serial, threaded = (nasjax.run(search, DATA, key=jax.random.key(0), budget=5, workers=count) for count in (1, 3))
    assert [(each.arch, each.score) for each in serial.trials] == [(each.arch, each.score) for each in threaded.trials]
    assert len({each.score for each in serial.trials}) == 5


@pytest.mark.parametrize(
    ("module", "message"),
    [(Width(nn.Dense, [2, 3]), "one shape"), (nn.Dense(2), "no choice point"), (OneOf([nn.relu]), "takes a dict")],
)
def test_mistakes(module, message):
    with pytest.raises(nasjax.InputError, match=message):
        Network(module, X)
    with pytest.raises(nasjax.InputError, match="has choice points"):
        Searched().init(jax.random.key(0), X, False)


def test_a_module_that_holds_its_points_as_fields_comes_out_with_the_statistics_of_raw_data():
    class Holder(nn.Module):
        rest: nn.Module

        @nn.compact
        def __call__(self, x, train):
            return self.rest(nn.BatchNorm(use_running_average=not train, name="norm")(x))

    rest = nn.Sequential([OneOf({"dense": nn.Dense(4), "none": None}), nn.Dense(1)])
    network, raw = Network(Holder(rest), X[:2]), 1e5 * X[:64]
    task, arch = Task(network, lambda model, batch: jnp.square(model(batch))), np.zeros(1, np.int32)
    weights = network.init(jax.random.key(0), arch)
    measured = task.validate(weights, arch, task.validation_batches(Splits(raw, raw)), Context(Lowering()))
    module, variables = network.chosen(weights, arch, measured.statistics)
    np.testing.assert_allclose(variables["batch_stats"]["norm"]["var"], raw.var(axis=0), rtol=1e-3)
    outputs = module.apply(variables, raw, train=False)
    np.testing.assert_allclose(np.square(outputs).mean(), measured.loss, rtol=1e-4)
