"""The default search on sound and sensors, beside its first template and a peer. Run it on two idle cores."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from experiments.records import parser, print_table, printed, remembered, searched, with_spread
from nasjax.data import load_images

_CHEST: dict[str, Any] = {"columns": ["-", "x", "y", "z", "label"], "rate": 52}
_SERIES = ("OSULeaf", "ArrowHead", "ACSF1", "ItalyPowerDemand")
#: The file, the most parameters, the seconds, and further flags.
ROWS = {
    "keywords": ("keywords.zip", 8000, 300),
    "chest": ("chest_logs.zip", 20_000, 300, "--signal", "--columns=-,x,y,z,label", "--rate=52"),
    **{name: (name, 20_000, 120) for name in _SERIES},
}
METHODS = {"search": [], "template": ["--budget", 1, "--confirm", 0], "peer": []}


def _minirocket(source: Path, seed: int, out: Path, python: str) -> dict[str, Any]:
    """On the middle two seconds of the search's own windows."""
    data, arrays = load_images(source, signal=True, **_CHEST), dict[str, Any]()
    steps = 2 * _CHEST["rate"]
    for prefix, splits in (("", (data.train, data.validation)), ("test_", (data.test,))):
        signals, arrays[f"{prefix}y"] = map(np.concatenate, zip(*filter(None, splits), strict=True))
        arrays[f"{prefix}x"] = signals[:, 0, (data.shape[1] - steps) // 2 :][:, :steps].transpose(0, 2, 1)
    np.savez(out / "chest.npz", **arrays)
    return printed(python, Path(__file__).with_name("minirocket.py"), out / "chest.npz", seed)


def _measured(name: str, method: str, seed: int, given: Any, folder: Path) -> dict[str, Any]:
    file, most, seconds, *flags = ROWS[name]
    source = (given.series if name in _SERIES else given.tables) / file
    if method != "peer":
        limits = "--max-params", most, "--time-limit", seconds
        return searched(folder, "--data", source, *limits, "--seed", seed, *flags, *METHODS[method])
    if name == "chest":
        return _minirocket(source, seed, folder.parent, given.aeon_python)
    return printed(sys.executable, given.sound_peer, source, seconds, seed)


def main() -> None:
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("tables", type=Path, help="the folder with the data")
    arguments.add_argument("series", type=Path, help="the folder with UCR's sets, such as aeon's datasets/data")
    arguments.add_argument(
        "--sound-peer", help="a script that takes DATA SECONDS SEED, and prints its accuracy as JSON"
    )
    arguments.add_argument("--aeon-python", default=sys.executable, help="a Python that has aeon")
    arguments.add_argument("--first-seed", type=int, default=2, help="the defaults were tuned with seed 0")
    arguments.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    given = arguments.parse_args()
    out, table = given.out / "recordings", []
    for name in given.rows:
        has_peer = name == "chest" or (name == "keywords" and given.sound_peer)
        for method in (each for each in given.methods if has_peer or each != "peer"):
            titles = {
                seed: f"{name}-{method}-{seed}" for seed in range(given.first_seed, given.first_seed + given.seeds)
            }
            runs = [
                remembered(out, title, _measured, name, method, seed, given, out / title)
                for seed, title in titles.items()
            ]
            key = next(each for each in ("test_balanced_accuracy", "test_accuracy", "accuracy") if each in runs[0])
            table.append([name, method, with_spread([100 * run[key] for run in runs], 1), runs[0].get("params", "")])
    print_table(["Data", "Method", "Test accuracy, balanced if the classes are not, %", "Parameters"], table)


if __name__ == "__main__":
    main()
