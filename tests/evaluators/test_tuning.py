import jax
import numpy as np
import pytest

import nasjax
from nasjax import evaluators, searchers
from nasjax.evaluators.tuning import favouring_size, tuning_of
from nasjax.training import Recipe
from tests.evaluators.test_evaluators import KEY, SPACE, TASK, TEXT


def test_a_long_supernet_gets_a_short_and_gentle_fine_tuning():
    assert tuning_of(Recipe(steps=600), 0.2, 1500) == (120, 1)
    assert tuning_of(Recipe(steps=15_000), 0.2, 1500) == (100, 0.1)
    assert tuning_of(Recipe(steps=15_000), 0.2, 0) == (3000, 1)
    assert tuning_of(Recipe(steps=15_000), 0, 1500).steps == 0


def test_muons_fine_tuning_turns_a_kernel_by_that_share_of_the_supernets_angle():
    recipe, weights = Recipe(steps=15_000, method="muon", rate=0.04), {"a": {"kernel": np.eye(3, dtype="f")}}
    gradient, tuning = {"a": {"kernel": np.eye(3, k=1, dtype="f")}}, tuning_of(recipe, 0.2, 1500)

    def angle(*schedule):
        optimiser = recipe._optimiser(schedule[0], nasjax.training.muon.find_matrices, "xla", *schedule[1:])
        return np.linalg.norm(jax.jit(optimiser.update)(gradient, optimiser.init(weights), weights)[0]["a"]["kernel"])

    assert angle(*tuning) / angle(recipe.steps) == pytest.approx(0.1, rel=1e-2)


def test_the_prior_takes_a_share_off_the_loss_for_each_e_fold():
    found = favouring_size(np.float32([-2, -2, 2]), np.float32([1e4, np.e * 1e4, np.e * 1e4]), 0.1)
    np.testing.assert_allclose(found, [-2, -1.8, 2.2], rtol=1e-5)


def test_cells_that_are_fine_tuned_side_by_side_give_the_same_trials():
    shared = evaluators.shared(TASK, Recipe(steps=20, method="adam"), settled_after=10, size_prior=0.1, dispatch=8)
    search = nasjax.compose(searchers.random(SPACE, batch=3), shared)
    serial, threaded = (nasjax.run(search, TEXT, key=KEY, budget=6, workers=count) for count in (1, 3))
    rows = [[(each.arch, each.score, each.columns["signal"]) for each in run.trials] for run in (serial, threaded)]
    assert rows[0] == rows[1] and len({score for _, score, _ in rows[0]}) == 6
    assert serial.references == threaded.references
