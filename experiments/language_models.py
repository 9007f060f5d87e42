"""A search of a pretrained language model beside simpler cuts, with the same repair and the same time."""

from pathlib import Path
from typing import Any

import numpy as np

import nasjax
from experiments.records import fresh_seeds, parser, print_table, remembered, with_spread
from nasjax.language import Cuts, load_checkpoint
from nasjax.storage.result import load_result

_STUDENT_OF = {"openai-community/gpt2": "distilbert/distilgpt2"}
_TESTED_PIECES = 192
_UNTRAINED = {"train": False}


def whole(name: str) -> str:
    space = Cuts(load_checkpoint(name).design)
    return space.format(np.array(space.sizes) - 1)


def fewer_layers(name: str, most: float) -> str:
    """Keep as many whole layers as fit, evenly spaced from the first."""
    space = Cuts(load_checkpoint(name).design)
    layers, widest = space.design.layers, np.array(space.sizes) - 1
    kept = (np.isin(np.arange(layers), np.arange(count) * layers // count) for count in range(layers, 0, -1))
    return next(space.format(arch) for mask in kept if space.costs(arch := widest * mask.repeat(2)).params <= most)


def perplexities(given: Any, seed: int) -> dict[str, float]:
    """Give each row's test perplexity. Every run has a folder, and so resumes."""
    home = (
        given.out
        / "language"
        / f"{Path(given.model).name}-{given.max_params:.0f}-{given.deploy}-{given.seconds}-{seed}"
    )
    common = {"data": given.text, "pretrained": given.model, "time_limit": given.seconds, "seed": seed}
    limited = common | {"max_params": given.max_params} | ({"deploy": given.deploy} if given.deploy else {})

    def cut(name: str, arch: str, settings: dict[str, Any] | None = None, **flags: Any) -> Path:
        return nasjax.commands.train(arch=arch, set=settings, out=home / name, **common | flags).directory

    searched = nasjax.search(**limited, out=home / "search")
    even, by_importance = (trial.arch for trial in load_result(home / "search").trials[:2])
    simple = {
        "the whole model": whole(given.model),
        "fewer layers": fewer_layers(given.model, given.max_params),
        "the even cut": even,
        "the cut by importance": by_importance,
    }
    folders = {name: cut(name, arch, _UNTRAINED) for name, arch in simple.items()}
    folders["random search"] = nasjax.search(**limited, searcher="random", train=False, out=home / "random").directory
    folders["the search"] = nasjax.search(**limited, train=False, out=home / "untrained").directory
    folders["the first template, distilled"] = cut("template", searched.facts["template"]["arch"])
    folders["the search, distilled"] = searched.directory
    if student := _STUDENT_OF.get(given.model):
        folders[f"{student}, tuned"] = cut("student", whole(student), pretrained=student)
    return {name: remembered(home, folder.name, _tested, folder, given.text) for name, folder in folders.items()}


def _tested(folder: Path, text: str) -> float:
    """Score every row on the same tokens. A run itself reads as many as its time allows."""
    model = nasjax.load_model(folder)
    return model.perplexity(nasjax.data.load_corpus(text, model.tokenizer).test[:_TESTED_PIECES]).score


def main() -> None:
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("text", help="such as a folder with Penn Treebank's three files")
    arguments.add_argument("--model", default="openai-community/gpt2")
    arguments.add_argument("--max-params", type=float, default=82e6)
    arguments.add_argument("--deploy", choices=["transformers"])
    arguments.add_argument("--seconds", type=int, default=1200)
    given = arguments.parse_args()
    title = f"{given.model} {given.max_params:.0f} {given.deploy} {given.seconds}"
    runs = [
        remembered(given.out / "language", f"{title} {s}", perplexities, given, s) for s in fresh_seeds(given.seeds)
    ]
    print_table(["", "Test perplexity"], [[name, with_spread([run[name] for run in runs], 1)] for name in runs[0]])


if __name__ == "__main__":
    main()
