"""A search of a pretrained language model beside simpler cuts, with the same repair and the same time."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import nasjax
from experiments.records import fresh_seeds, parser, print_table, remembered, searched, with_spread
from nasjax import language, searchers
from nasjax.identity import digest_of
from nasjax.language import Cuts, UniformCuts, load_checkpoint
from nasjax.language.descent import DAMPINGS, PIECES_A_STEP
from nasjax.models.language_model import LanguageModel
from nasjax.storage.result import load_result

_STUDENT_OF = {"openai-community/gpt2": "distilbert/distilgpt2"}
_TESTED_PIECES, _PRUNING_PIECES, _BATCH, _LENGTH = 192, 128, 16, 128


def whole(space: Cuts) -> str:
    return space.format(np.array(space.sizes) - 1)


def fewer_layers(space: Cuts, most: float) -> list[str]:
    """Keep as many whole layers as fit: evenly spaced, without the last or with it, or the first ones and the last."""
    layers, widest = np.arange(space.design.layers), np.array(space.sizes) - 1

    def keeping(kept: np.ndarray) -> np.ndarray:
        return widest * np.isin(layers, kept).repeat(2)

    count = max(count for count in layers + 1 if space.costs(keeping(layers[:count])).params <= most)
    spaced = np.arange(count) * len(layers) // count, np.linspace(0, layers[-1], count).round()
    return [space.format(keeping(kept)) for kept in (*spaced, np.append(layers[: count - 1], layers[-1]))]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The rows of one seed. Each is kept in `home`, so that the script resumes."""

    given: Any
    seed: int

    @functools.cached_property
    def home(self) -> Path:
        given = self.given
        return (
            given.out / "language" / f"{Path(given.model).name}-{given.max_params:.0f}-{given.deploy}-{given.seconds}"
        )

    @functools.cached_property
    def checkpoint(self) -> language.Checkpoint:
        return load_checkpoint(self.given.model)

    @functools.cached_property
    def corpus(self) -> Any:
        return nasjax.data.load_corpus(
            self.given.text, self.checkpoint.tokenizer, length=min(_LENGTH, self.checkpoint.design.context)
        )

    @functools.cached_property
    def pruned(self) -> language.Pruned:
        return language.prune(self.checkpoint, self.corpus.train[:_PRUNING_PIECES], self.corpus.validation)

    @functools.cached_property
    def space(self) -> Cuts:
        return (UniformCuts if self.given.deploy else Cuts)(self.checkpoint.design, max_params=self.given.max_params)

    def _of_this_seed(self, name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        return remembered(self.home, f"{name} {self.seed}", measure, *arguments)

    def _tested(self, model: LanguageModel) -> float:
        """Score every row on the same tokens. A run itself reads as many as its time allows."""
        return model.perplexity(self.corpus.test[:_TESTED_PIECES]).score

    def _run(self, command: str, name: str, model: str, *flags: object) -> dict[str, Any]:
        folder, given = self.home / f"{name}-{self.seed}", self.given
        common = "--data", given.text, "--pretrained", model, "--time-limit", given.seconds, "--seed", self.seed
        facts = searched(folder, *common, *flags, command=command)
        return facts | {"tested": self._tested(nasjax.load_model(folder)), "folder": str(folder)}

    def _untrained(self, arch: str) -> float:
        counts, checkpoint = self.space.counts(self.space.parse(arch)), self.checkpoint
        weights, length = self.pruned.cut(counts), self.corpus.test.shape[1] - 1
        return self._tested(LanguageModel(counts, weights, checkpoint.files, checkpoint.origin, length, np.zeros(0)))

    def _remembered_untrained(self, arch: str) -> float:
        return remembered(self.home, digest_of(self.space.parse(arch)), self._untrained, arch)

    def _found_at_random(self, trials: int) -> str:
        halved = searchers.halving(searchers.random(self.space, batch=_BATCH), reduction=4)
        search = nasjax.compose(halved, language.perplexity(self.space))
        best = nasjax.run(search, self.pruned, key=jax.random.key(self.seed), budget=trials).best
        assert best is not None
        return best.arch

    def perplexities(self) -> dict[str, float]:
        model, most, deploy = self.given.model, self.given.max_params, self.given.deploy
        limits = "--max-params", round(most), *(("--deploy", deploy) if deploy else ())
        search = self._of_this_seed("search", self._run, "search", "search", model, *limits)
        runs = {"the search, distilled": search}
        to_train = {"the first template, distilled": ("template", model, search["template"]["arch"])}
        if (student := _STUDENT_OF.get(model)) and not deploy:
            to_train[f"{student}, tuned"] = "student", student, whole(Cuts(load_checkpoint(student).design))
        for title, (name, source, arch) in to_train.items():
            runs[title] = self._of_this_seed(name, self._run, "train", name, source, "--arch", arch)

        even, by_importance = (trial.arch for trial in load_result(search["folder"]).trials[:2])
        # A step of the descent takes about as long as one trial for each piece that it reads.
        descent = 0 if deploy else len(DAMPINGS) * PIECES_A_STEP
        cuts = {
            "the whole model": whole(self.space),
            "the even cut": even,
            "the cut by importance": by_importance,
            "random search": self._of_this_seed("random", self._found_at_random, search["trials"] + descent),
            "the search": search["best"]["arch"],
        }
        untrained = {name: self._remembered_untrained(arch) for name, arch in cuts.items()}
        untrained["fewer layers"] = min(map(self._remembered_untrained, fewer_layers(self.space, most)))
        return untrained | {title: run["tested"] for title, run in runs.items()}


def main() -> None:
    arguments = parser(__doc__, seeds=3)
    arguments.add_argument("text", help="such as a folder with Penn Treebank's three files")
    arguments.add_argument("--model", default="openai-community/gpt2")
    arguments.add_argument("--max-params", type=float, default=82e6)
    arguments.add_argument("--deploy", choices=["transformers"])
    arguments.add_argument("--seconds", type=int, default=1200)
    given = arguments.parse_args()
    runs = [Comparison(given, seed).perplexities() for seed in fresh_seeds(given.seeds)]
    print_table(["", "Test perplexity"], [[name, with_spread([run[name] for run in runs], 1)] for name in runs[0]])


if __name__ == "__main__":
    main()
