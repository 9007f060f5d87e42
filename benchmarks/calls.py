"""How long a user waits for the library's calls, the first time and the second, and what the second compiles.

Each is timed on a small input and on one ten times as large, with JAX's caches emptied before its first time.
"""

import argparse
import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import nasjax
from benchmarks.made_up import write_inputs
from experiments.records import print_table
from nasjax import e2nas, evaluators, searchers, surrogates
from nasjax.benchmarking.timing import timed
from nasjax.core.space import fixed_archs
from nasjax.kernels.cpp.building import lanes
from nasjax.spaces import NB201, Choices

_COMPILED = "/jax/core/compile/backend_compile_duration"


def _on_a_table(folder: Path, scale: int) -> dict[str, Callable[[], Any]]:
    table, key, rng = nasjax.data.load_table(folder / "table.csv"), jax.random.key(0), np.random.default_rng(0)
    space, count = table.space, 100 * scale
    archs, scores = jax.device_put((fixed_archs(space, count), rng.uniform(0.8, 0.95, count).astype("f")))
    graphs, encoder = jax.vmap(space.graph)(archs), surrogates.GCN(len(space.node_types))
    features, variables = jax.random.normal(key, (count, 64)), encoder.init(key, graphs)
    study = Choices({name: range(10) for name in "abcdef"})

    def search(name: str, on: Any, evaluator: Any, data: Any, budget: int) -> Callable[[], Any]:
        composed = functools.cache(lambda: nasjax.compose(getattr(searchers, name)(on), evaluator))
        return lambda: nasjax.run(composed(), data, key=key, budget=budget).trials

    return {
        "load_table": lambda: nasjax.data.load_table(folder / "table.csv").space,
        "fit_encoder": lambda: surrogates.fit_encoder(encoder, key, graphs, scores),
        "embed": lambda: surrogates.embed(encoder, variables, graphs),
        "fit_sigmoid_regression": lambda: surrogates.fit_sigmoid_regression(features, scores),
        "fit_process": lambda: surrogates.fit_process(features, surrogates.normal_scores(scores, scores > 0)),
        "fit_vae": lambda: e2nas.fit_vae(e2nas.GraphVAE(NB201()), key, steps=20 * scale),
        **{
            f"run, {name} on a table": search(name, space, evaluators.table(table), table.column("score"), 30 * scale)
            for name in ("random", "evolution", "local", "bonas", "bonas_plus")
        },
        "run, bonas_plus in a study": search(
            "bonas_plus", study, evaluators.function(lambda choices: sum(choices.values())), None, count
        ),
    }


def _on_data(folder: Path, scale: int) -> dict[str, Callable[[], Any]]:
    data, key, space = nasjax.data.load_images(folder / "pictures", size=(16, 16)), jax.random.key(0), NB201()
    network = nasjax.networks.NB201Network(space=space, channels=8, cells=1, classes=4, input_shape=data.shape)
    task, recipe = nasjax.training.Classification(network, batch_size=32), nasjax.training.Recipe(steps=50 * scale)
    archs, made = fixed_archs(space, 8 * scale), dict[str, Any]()
    by_proxies = nasjax.compose(searchers.random(space, batch=8), evaluators.proxy(task))
    return {
        "load_images": lambda: nasjax.data.load_images(folder / "pictures").train,
        "load_text": lambda: nasjax.data.load_text(folder / "text.txt").train,
        "run, with proxies": lambda: nasjax.run(by_proxies, data, key=key, budget=8 * scale).trials,
        "train_supernet": lambda: made.update(supernet=nasjax.train_supernet(task, recipe, data, key=key)),
        "Supernet.score": lambda: made["supernet"].score(archs, data),
        "train": lambda: made.update(model=nasjax.train(task, recipe, archs[0], data, key=key)),
        "Model.logits": lambda: made["model"].logits(data.train.images),
        "evaluate": lambda: nasjax.evaluate(made["model"], data).score,
        "to_onnx": lambda: nasjax.export.to_onnx(made["model"], folder / "model.onnx"),
    }


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.calls", description=__doc__).parse_args()
    lanes()
    events, rows = list[str](), dict[str, list[float]]()
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as temporary:
            write_inputs(folder := Path(temporary), scale)
            for name, call in (_on_a_table(folder, scale) | _on_data(folder, scale)).items():
                jax.clear_caches()
                first = timed(call)
                events.clear()
                rows.setdefault(name, []).extend([round(first, 2), round(timed(call), 2), events.count(_COMPILED)])
                print(scale, name, *rows[name][-3:], file=sys.stderr)
    titles = "Seconds", "First", "Second", "Compiled again", "Ten times: first", "Second", "Compiled again"
    print_table(titles, [[name, *row] for name, row in rows.items()])


if __name__ == "__main__":
    main()
