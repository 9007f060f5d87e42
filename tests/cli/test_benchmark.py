"""The benchmarks that are shipped, and what a user sees while they wait. No test here judges a time."""

import json
import sys
import threading

import jax
import numpy as np
import pytest

import nasjax
from nasjax import surrogates
from nasjax.cli.heartbeat import heartbeat
from nasjax.core.space import fixed_archs
from nasjax.export.timing import untrained
from tests.helpers import cli, patterns


def test_a_case_gives_a_line_of_the_table_and_a_row_of_the_file(tmp_path):
    cached = jax.config.values["jax_enable_compilation_cache"]
    try:
        printed = cli("benchmark", "regression", "--json", tmp_path / "rows.json").out
    finally:
        jax.config.update("jax_enable_compilation_cache", cached)
    (row,) = json.loads((tmp_path / "rows.json").read_text())
    assert f"| regression | {row['seconds']:.3g} |" in printed and row["peer_seconds"] is None
    assert 10_000 * 64 * 4 < 1e9 * row["gigabytes"] < 10 * 10_000 * 64 * 4
    assert min(row["compile_seconds"], row["floor_seconds"]) > 0


@pytest.mark.slow
def test_a_users_task_is_timed():
    data = nasjax.data.from_arrays(*patterns(60, (8, 8, 3)))
    network = nasjax.networks.ConvNetwork(space=nasjax.spaces.ConvNet((8,)), classes=3, input_shape=data.shape)
    (row,) = nasjax.benchmark(task=nasjax.training.Classification(network, batch_size=8), data=data)
    assert row["name"] == "task" and row["seconds"] > 0


@pytest.mark.parametrize(
    ("cases", "keywords", "cause"),
    [
        (["gnc"], {}, "gcn"),
        (["step"], {"lanes": "4,none"}, "--lanes"),
        (["task"], {}, "--data"),
        (["regression"], {"json": "missing/rows.json"}, "no folder"),
    ],
)
def test_a_mistake_is_refused_before_any_timing(cases, keywords, cause):
    with pytest.raises(nasjax.InputError, match=cause):
        nasjax.benchmark(*cases, show=pytest.fail, **keywords)


def test_the_surrogates_and_a_model_compile_once_for_equal_shapes():
    space, compilations = nasjax.spaces.NB201(), []
    graphs, accuracies = jax.vmap(space.graph)(fixed_archs(space, 6)), np.linspace(0.5, 0.9, 6, dtype="f")
    network = nasjax.networks.ConvNetwork(space=nasjax.spaces.ConvNet(), classes=2, input_shape=(16, 16, 1))

    def fit():
        encoder = surrogates.MLP(len(space.node_types))
        variables = surrogates.fit_encoder(encoder, jax.random.key(0), graphs, accuracies, epochs=2)
        surrogates.fit_sigmoid_regression(features := surrogates.embed(encoder, variables, graphs), accuracies)
        surrogates.fit_process(features, accuracies)
        model = untrained(network, network.space.parse("16px | stem 8 | 1x plain3 8"), None)
        model.logits(np.zeros((1, 16, 16, 1), np.uint8))

    def note(event, seconds, **_):
        compilations.append(event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    first, second = ((compilations.clear(), fit(), sum(compilations))[2] for _ in range(2))
    jax.monitoring.unregister_event_duration_listener(note)
    assert first > 0 == second


def test_a_silent_command_says_that_it_works(monkeypatch):
    lines, has_spoken = [], threading.Event()
    monkeypatch.setattr(
        sys, "stderr", type("Stream", (), {"write": lambda _, text: (lines.append(text), has_spoken.set())})()
    )
    with heartbeat(0.01):
        assert has_spoken.wait(60)
    assert lines[0].startswith("Working:")
