"""The default search on photographs, beside fine-tuning and simpler uses of its time. Run it on two idle cores."""

import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from experiments.records import parser, print_table, printed, remembered, searched, with_spread
from nasjax.graph.folding import Folded
from nasjax.pretrained import checkpoints
from nasjax.spaces.blueprints import BLUEPRINTS

#: The training photographs, of which None is all, and the most parameters.
ROWS: dict[str, tuple[int | None, int]] = {"100k": (None, 100_000), "20k": (None, 20_000), "few": (300, 100_000)}
METHODS: dict[str, list[Any]] = {
    "search": [],
    "template": ["--budget", 1, "--confirm", 0],
    "random": ["--searcher", "random"],
    "scratch": ["--pretrained", "none"],
    "peer": [],
}
_SECONDS = 300


def beside_timm() -> None:
    """The tests hold the first 20 logits of the narrower MobileNet."""
    import timm
    import torch

    images, rows = np.random.RandomState(0).randint(0, 256, (2, 64, 80, 3)).astype(np.uint8), []
    for name, own in BLUEPRINTS.items():
        twin = timm.create_model(own.repository.removeprefix("timm/"), pretrained=True).eval()
        scaled = (images / 255 - twin.pretrained_cfg["mean"]) / twin.pretrained_cfg["std"]  # type: ignore[index]
        wanted = twin(torch.tensor(scaled).float().permute(0, 3, 1, 2)).detach().numpy()
        found = checkpoints.load(name).folded(images.shape[1:]).compiled(Folded.run)(images)
        rows.append([name, f"{np.abs(found - wanted).max():.1e}", np.round(wanted[:, :20].astype(float), 5).tolist()])
    print_table(["Network", "Largest difference", "timm's first logits"], rows)


def _with_few(source: Path, count: int, path: Path) -> Path:
    with zipfile.ZipFile(source) as whole, zipfile.ZipFile(path, "w") as part:
        trained = [name for name in whole.namelist() if name.startswith("train/")]
        for name in (*trained[:count], *(name for name in whole.namelist() if name.startswith("test/"))):
            part.writestr(name, whole.read(name))
    return path


def _measured(name: str, method: str, seed: int, given: Any, folder: Path) -> dict[str, Any]:
    count, most = ROWS[name]
    source = given.source if count is None else _with_few(given.source, count, folder.with_name("few.zip"))
    if method == "peer":
        return printed(sys.executable, given.peer, source, most, _SECONDS, "flip", seed)
    return searched(
        folder, "--data", source, "--max-params", most, "--time-limit", _SECONDS, "--seed", seed, *METHODS[method]
    )


def main() -> None:
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument(
        "source", type=Path, nargs="?", help="a zip of train/CLASS and test/CLASS; without, compare with timm"
    )
    arguments.add_argument(
        "--peer", help="a script that takes DATA PARAMS SECONDS flip SEED, and prints its accuracy as JSON"
    )
    arguments.add_argument("--first-seed", type=int, default=5, help="earlier seeds had a part in the defaults")
    arguments.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments.add_argument("--methods", nargs="+", choices=METHODS, default=["search"])
    given = arguments.parse_args()
    if given.source is None:
        return beside_timm()
    out, table = given.out / "photographs", []
    for name in given.rows:
        for method in given.methods:
            titles = {
                seed: f"{name}-{method}-{seed}" for seed in range(given.first_seed, given.first_seed + given.seeds)
            }
            runs = [
                remembered(out, title, _measured, name, method, seed, given, out / title)
                for seed, title in titles.items()
            ]
            accuracy = with_spread([100 * run.get("test_accuracy", run.get("accuracy")) for run in runs], 1)
            table.append(
                [name, method, accuracy, runs[0]["params"], f"{max(run.get('gigabytes', 0) for run in runs):.1f}"]
            )
    print_table(["Row", "Method", "Test accuracy, %", "Parameters", "GB"], table)


if __name__ == "__main__":
    main()
