"""No score of other code, past the budget or on another scale passes for a result."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest
from orbax.checkpoint import v1

import nasjax
from nasjax import InputError, surrogates
from nasjax.code_identity import digests_of
from nasjax.modules import Network, OneOf, Splits, Task

SPACE = nasjax.spaces.Choices({"n": range(12)})
SOURCE = """
import numpy as np
SCALE, TABLE, calls = 2, np.arange(12), []

def helper(n):
    return n + 1

def objective(choices, power=1):
    calls.append(choices)
    return round(SCALE * helper(TABLE[choices["n"]]) ** power, ndigits=3)
"""


def defined(source):
    exec(source, scope := {"__name__": "study"})
    return scope["objective"]


def study(objective, folder, budget=4, **options):
    search = nasjax.compose(nasjax.searchers.random(SPACE, batch=4), nasjax.evaluators.function(objective))
    return nasjax.run(search, key=jax.random.key(0), budget=budget, directory=folder, **options)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("** power", "* power", "the code of objective"),
        ("ndigits=3", "ndigits=2", "the code of objective"),
        ("n + 1", "n + 2", "the code of helper"),
        ("= 2,", "= 3,", "SCALE in objective"),
        ("arange(12)", "arange(1, 13)", "TABLE in objective"),
        ("power=1", "power=2", "the defaults of objective"),
    ],
)
def test_an_edited_objective_is_refused_unless_it_means_the_same(old, new, named, tmp_path):
    first = study(defined(SOURCE), tmp_path)
    with pytest.raises(InputError, match=f"{named} changed.*same_code=True"):
        study(defined(SOURCE.replace(old, new)), tmp_path, 8)
    assert study(defined(SOURCE.replace(old, new)), tmp_path, 8, same_code=True).trials[:4] == first.trials
    assert len(study(defined(SOURCE.replace(old, new)), tmp_path, 12).trials) == 12


def test_comments_and_the_functions_own_state_are_no_edit(tmp_path):
    study(objective := defined(SOURCE), tmp_path)
    study(objective, tmp_path, 8)
    commented = SOURCE.replace("    calls.app", '    """Scores it."""\n\n    # A log.\n    calls.app')
    assert len(study(defined(commented), tmp_path, 12).trials) == 12


def test_an_edit_after_an_exception_is_its_repair_and_a_later_one_is_not(tmp_path):
    with pytest.raises(ZeroDivisionError):
        study(defined(SOURCE.replace("n + 1", "n + 1 // (len(calls) < 6)")), tmp_path, 8)
    assert len(study(defined(SOURCE), tmp_path, 8).trials) == 8
    with pytest.raises(InputError, match="changed"):
        study(defined(SOURCE.replace("n + 1", "n")), tmp_path, 8)


class Scaled:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, choices):
        return self.scale * choices["n"]


@pytest.mark.parametrize(
    "make", [Scaled, lambda scale: functools.partial(pow, scale), lambda scale: jax.jit(lambda n: scale * n)]
)
def test_what_a_function_was_made_from_counts(make):
    assert digests_of({"f": make(2)}) == digests_of({"f": make(2)}) != digests_of({"f": make(3)})


def test_an_edited_module_is_refused(tmp_path):
    def train(activation):
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                return OneOf({"a": nn.Dense(2), "b": None}, name="last")(activation(nn.Dense(2)(x)))

        network, data = Network(Net(), np.ones((1, 2))), Splits(np.ones((8, 2)), np.ones((4, 2)))
        task, recipe = Task(network, lambda model, x: model(x).sum(), batch_size=4), nasjax.training.Recipe(steps=2)
        return nasjax.train(task, recipe, {"last": "a"}, data, key=jax.random.key(0), directory=tmp_path)

    assert train(nn.relu).validation_score == train(nn.relu).validation_score
    with pytest.raises(InputError, match="activation in"):
        train(nn.tanh)


def test_steps_past_the_budget_give_no_score():
    table = nasjax.data.load_table("lstm-small")
    search = nasjax.compose(nasjax.searchers.random(table.space, batch=5), nasjax.evaluators.table(table))
    column = table.column("val_perplexity")
    _, info = jax.lax.scan(lambda state, _: search.step(state, column), search.init(jax.random.key(0), 12), length=4)
    np.testing.assert_array_equal(np.isfinite(info.scores.score).ravel(), np.arange(20) < 12)


def test_percentages_are_refused_and_under_jit_give_nan():
    features, percentages = jax.random.normal(jax.random.key(0), (20, 4)), np.linspace(80, 90, 20)
    with pytest.raises(InputError, match=r"one is 80\. Divide percentages by 100"):
        surrogates.fit_sigmoid_regression(features, percentages)
    fit = jax.jit(surrogates.fit_sigmoid_regression)
    assert (
        np.isnan(fit(features, percentages).mean).all() and "callback" not in fit.lower(features, percentages).as_text()
    )
    masked = surrogates.fit_sigmoid_regression(features, np.where(percentages < 85, 0.5, np.nan), percentages < 85)
    assert np.isfinite(masked.mean).all()


@pytest.mark.parametrize("error", [TypeError, ValueError, NotImplementedError])
@pytest.mark.parametrize("listed", [True, False], ids=["format 3", "format 2"])
def test_a_change_of_orbax_is_not_called_damage(error, listed, tmp_path, monkeypatch, caplog):
    def changed(*_):
        raise error("load() got an unexpected argument")

    first = study(defined(SOURCE), tmp_path, 8)
    for file in () if listed else tmp_path.rglob("files.json"):
        file.unlink()
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"Orbax [\d.]+ cannot read") as caught:
        patch.setattr(v1, "load", changed)
        study(defined(SOURCE), tmp_path, 8)
    assert not any(word in f"{caught.value}{caplog.text}" for word in ("damaged", "Delete"))
    assert study(defined(SOURCE), tmp_path, 8).trials == first.trials
