"""Ways to estimate how cells rank, at equal cost: what the default evaluator was chosen from."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from experiments import alike
from experiments.ranking import load_truth, tau_with_interval
from experiments.records import parser, print_table, remembered
from experiments.sharing_bench import Bench, signals

VARIANTS: dict[str, Callable[..., np.ndarray]] = {
    "each cell alone": functools.partial(Bench.rounds, size=48, tuned=1),
    "rounds of 16": functools.partial(Bench.rounds, size=16, tuned=0),
    "rounds of 16, a third in fine-tuning": functools.partial(Bench.rounds, size=16, tuned=1 / 3),
    "rounds of 16, two thirds in fine-tuning": functools.partial(Bench.rounds, size=16, tuned=2 / 3),
    "rounds of 48": functools.partial(Bench.rounds, size=48, tuned=0),
    "rounds of 16, two thirds in fine-tuning, weights carried": functools.partial(
        Bench.rounds, size=16, tuned=2 / 3, carried=True
    ),
    "rounds of 16, two thirds in fine-tuning, halving": functools.partial(Bench.halving, size=16, tuned=2 / 3),
}


def main() -> None:
    arguments = parser(__doc__, seeds=1)
    arguments.add_argument("--data", default="fashion-mnist")
    arguments.add_argument("--steps", type=int, default=160, help="for each cell")
    given = arguments.parse_args()
    (cells, columns), bench, rows = load_truth(), Bench(alike.load("fashion14", given.data)), []
    for name, method in VARIANTS.items():
        arguments_of = [
            (f"{name} {given.steps} {seed}", method, bench, jax.random.key(seed), cells, given.steps)
            for seed in range(given.seeds)
        ]
        measured = np.array([remembered(given.out / "variants", *each) for each in arguments_of])
        rows.append([name, *(tau_with_interval(each, columns["val_accuracy"]) for each in signals(measured).values())])
    print_table(["Sharing among", "By loss", "By accuracy", "By a mix", "By loss on a quarter of the images"], rows)


if __name__ == "__main__":
    main()
