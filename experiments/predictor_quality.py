"""Kendall's tau of each predictor on a table's other rows, and the coverage of its 90% interval."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.stats import kendalltau

from experiments.records import fresh_seeds, parser, print_table, remembered
from nasjax import surrogates
from nasjax.data import Table, load_table
from nasjax.searchers.bonas import FORECAST_POINTS
from nasjax.surrogates.encoders import ENCODERS
from nasjax.surrogates.gaussian_process import to_scores

CASES = {
    "NAS-Bench-201": ("nasbench201.csv.gz", "cifar10_test", (78, 156, 469, 781)),
    "NAS-Bench-101": ("nasbench101_15k.csv.gz", "cifar10_test", (100, 172, 424)),
    "NASNet": ("nasnet_1k.csv.gz", "cifar10_val", (100,)),
    "lstm-small": ("lstm-small", "val_perplexity", (60,)),
}
#: (key, training rows, their accuracies) to the (rows, 3) 5%, 50% and 95% points for the whole table.
Predictor = Callable[[Array, Array, Array], Array]


def encoded(name: str, table: Table) -> Predictor:
    encoder = ENCODERS[name](len(table.space.node_types))

    def predict(key: Array, rows: Array, accuracies: Array) -> Array:
        graphs = jax.vmap(table.space.graph)(jnp.asarray(table.space.rows))
        variables = surrogates.fit_encoder(encoder, key, jax.tree.map(lambda leaf: leaf[rows], graphs), accuracies)
        features = surrogates.embed(encoder, variables, graphs)
        mean, variance = surrogates.predict_regression(
            surrogates.fit_sigmoid_regression(features[rows], accuracies), features
        )
        return jax.nn.sigmoid(mean[:, None] + jnp.sqrt(variance[:, None]) * FORECAST_POINTS[None])

    return predict


def structural(table: Table, with_gcn: bool = False) -> Predictor:
    own = surrogates.structural_features(table.space)
    listed, encoder = jax.jit(own.of)(table.space.rows), surrogates.GCN(len(table.space.node_types))

    def predict(key: Array, rows: Array, accuracies: Array) -> Array:
        features, groups, every = listed, own.groups, jnp.ones(len(rows), bool)
        if with_gcn:
            graphs = jax.vmap(table.space.graph)(jnp.asarray(table.space.rows))
            variables = surrogates.fit_encoder(encoder, key, jax.tree.map(lambda leaf: leaf[rows], graphs), accuracies)
            extra = jax.nn.standardize(surrogates.embed(encoder, variables, graphs), axis=0)
            features, groups = jnp.hstack([listed, extra]), np.append(groups, [groups.max() + 1] * encoder.width)
        process = surrogates.fit_process(features[rows], surrogates.normal_scores(accuracies, every), groups=groups)
        mean, variance = process.predict(features)
        return to_scores(
            mean[:, None] + jnp.sqrt(variance[:, None] + process.noise) * FORECAST_POINTS[None], accuracies, every
        )

    return predict


PREDICTORS: dict[str, Callable[[Table], Predictor]] = {
    "bonas-plus": structural,
    "with GCN features": functools.partial(structural, with_gcn=True),
    **{name.upper(): functools.partial(encoded, name) for name in ENCODERS},
}


def accuracies_of(table: Table, metric: str) -> np.ndarray:
    """Perplexities are mapped onto [0.05, 0.95], and a failed cell is the worst."""
    values = table.column(metric)
    if "perplexity" not in metric:
        return values / 100
    values = -np.log(np.nan_to_num(values, nan=np.nanmax(values)))
    return 0.05 + 0.9 * (values - values.min()) / np.ptp(values)


def measure(predictor: Callable[[], Predictor], truth: np.ndarray, count: int, seeds: int) -> Any:
    results, predict = [], jax.jit(predictor())
    for seed in fresh_seeds(seeds):
        known, others = np.split(np.random.default_rng(seed).permutation(len(truth)), [count])
        low, middle, high = np.asarray(predict(jax.random.key(seed), known, truth[known]))[others].T
        results.append(
            [kendalltau(middle, truth[others])[0], np.mean((low <= truth[others]) & (truth[others] <= high))]
        )
    return np.array(results)


def main() -> None:
    arguments = parser(__doc__, seeds=10)
    arguments.add_argument("--encoder-seeds", type=int, default=3, help="they are slow to train")
    arguments.add_argument("tables", type=Path, help="a folder with the three tables")
    given, rows = arguments.parse_args(), []
    for case, (file, metric, counts) in CASES.items():
        table = load_table(given.tables / file if file.endswith(".gz") else file)
        truth = accuracies_of(table, metric)
        predictors = {name: functools.cache(functools.partial(make, table)) for name, make in PREDICTORS.items()}
        for count in counts:
            rows.append([f"{case}, {count}"])
            for name, predictor in predictors.items():
                seeds = given.seeds if name == "bonas-plus" else given.encoder_seeds
                title = f"{case} {count} {name} {seeds}"
                taus, inside = np.array(
                    remembered(given.out / "predictors", title, measure, predictor, truth, count, seeds)
                ).T
                rows[-1].append(f"{taus.mean():.3f} ± {taus.std(ddof=1):.3f} ({inside.mean():.0%})")
    print_table(["Table, training cells", *PREDICTORS], rows)


if __name__ == "__main__":
    main()
