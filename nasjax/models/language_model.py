"""A language model that was cut from a pretrained one, with its weights and its tokenizer."""

import dataclasses
import functools
import json
import math
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from nasjax.core.network import Parameters
from nasjax.display import in_lines
from nasjax.errors import InputError, require_not_negative
from nasjax.language import decoder
from nasjax.language.checkpoints import CONFIG, TOKENIZER, design_of, tokenizer_of
from nasjax.language.cuts import notation_of
from nasjax.language.decoder import ENDS, Arrays, Decoder, Design
from nasjax.language.pruning import CHUNK
from nasjax.models import intervals
from nasjax.storage.archives import LANGUAGE_MODEL, load_tree, save_tree

#: A prompt is padded to a power of two, at least this, so that few lengths are compiled.
_SHORTEST = 64
_run_sublayer = jax.jit(decoder.sublayer, static_argnums=0)


class Perplexity(NamedTuple):
    """A language model's score.

    Attributes:
        score: The perplexity.
        interval: Its 95% interval, from the spread over the pieces of text.
        examples: The tokens that were predicted.
    """

    score: float
    interval: intervals.Interval | None
    examples: int

    def __repr__(self) -> str:
        return f"Perplexity: {intervals.written('perplexity', *self)}"

    def summary(self) -> dict[str, Any]:
        """Give the figures as `--json` prints them.

        Returns:
            The `perplexity`, its `interval` and the `examples`.
        """
        return {"perplexity": self.score, "interval": self.interval, "examples": self.examples}


@functools.partial(jax.jit, static_argnums=0)
def _losses(design: Design, ends: Arrays, x: Array, targets: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(decoder.logits_of(design, ends, x), targets).mean(axis=1)


@functools.partial(jax.jit, static_argnums=0)
def _next_token(design: Design, ends: Arrays, x: Array, last: Array, key: Array, temperature: Array) -> Array:
    logits = decoder.logits_of(design, ends, x[:, last][:, None])[0, 0]
    return (logits + temperature * jax.random.gumbel(key, logits.shape)).argmax()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LanguageModel:
    """What a search of a pretrained language model gives. `nasjax.load_model` reads one.

    Attributes:
        counts: The heads and the hidden units of each layer in turn.
        weights: By the sublayer's name.
        files: The whole model's configuration and tokenizer, as text by the files' names.
        pretrained: The source and the terms of the weights that it began from.
        length: The tokens in a piece of the text that it was trained and scored on.
        seen: Hashes of some passages of that text.
        validation_score: Its perplexity on the validation split.
        test_score: The same on the test split.
    """

    counts: tuple[int, ...]
    weights: Parameters
    files: dict[str, str]
    pretrained: str
    length: int
    seen: np.ndarray
    validation_score: float = math.nan
    test_score: float = math.nan

    def __repr__(self) -> str:
        facts = {"architecture": self.arch, "parameters": f"{self.params:,}", "from": self.pretrained}
        return in_lines("LanguageModel", facts | {"test perplexity": f"{self.test_score:.4g}"})

    @functools.cached_property
    def design(self) -> Design:
        """The sizes of the whole model."""
        return design_of(json.loads(self.files[CONFIG]))

    @property
    def arch(self) -> str:
        """Each layer's heads and hidden units, as text."""
        return notation_of(self.counts)

    @property
    def params(self) -> int:
        """The number of its parameters."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.weights))

    @property
    def module(self) -> Decoder:
        """The Flax module, from tokens to logits."""
        return Decoder(self.design, self.counts)

    @functools.cached_property
    def variables(self) -> dict[str, Parameters]:
        """What the module's `apply` takes."""
        return {"params": jax.device_put(self.weights)}

    @property
    def tokenizer(self) -> Any:
        """The pretrained model's `tokenizers.Tokenizer`."""
        return tokenizer_of(self.files[TOKENIZER])

    def _through_the_layers(self, tokens: np.ndarray) -> Array:
        """Run each sublayer by itself, so that only the distinct widths are compiled."""
        weights = self.variables["params"]
        x = decoder.embedded(weights[ENDS], jnp.asarray(tokens))
        for position in range(len(self.counts)):
            x = _run_sublayer(self.design, weights.get(decoder.name_of(position), {}), x)
        return x

    def perplexity(
        self, pieces: np.ndarray, after_each: Callable[[float], Any] = float, *, seconds: float = math.inf
    ) -> Perplexity:
        """Score every token of some pieces but the first, with the whole vocabulary.

        Args:
            pieces: (pieces, length + 1) tokens, as in a `Corpus`.
            after_each: Called now and then with the share of the work that is done.
            seconds: After so long it reads no further pieces, and scores those that it has read.

        Returns:
            The perplexity, with its interval.
        """
        ends, means, began = self.variables["params"][ENDS], list[float](), time.monotonic()
        for first in range(0, len(pieces), CHUNK):
            chunk = pieces[np.arange(first, first + CHUNK) % len(pieces)]
            means += _losses(self.design, ends, self._through_the_layers(chunk[:, :-1]), chunk[:, 1:]).tolist()
            late = (spent := time.monotonic() - began) >= seconds
            after_each(1 if late else min(max(len(means) / len(pieces), spent / seconds), 1))
            if late:
                break
        losses = np.array(means[: len(pieces)])
        score, has_spread = float(np.exp(losses.mean())), len(losses) > 1 and np.isfinite(losses).all()
        interval = intervals.of_perplexity(score, losses.std(ddof=1) / math.sqrt(len(losses))) if has_spread else None
        return Perplexity(score, interval, pieces[: len(losses), 1:].size)

    def predict(
        self, prompts: str | Sequence[str], *, tokens: int = 40, temperature: float = 0.0, seed: int = 0
    ) -> list[str]:
        """Continue prompts. Of one that is longer than the model's context, it reads the end.

        Args:
            prompts: One text, or several.
            tokens: The most that are added to each. The model's own end of text stops it sooner.
            temperature: With zero, each token is the likeliest.
            seed: Decides the draws at any other temperature.

        Returns:
            What follows each prompt.
        """
        require_not_negative(tokens=tokens, temperature=temperature)
        endings = np.ravel(json.loads(self.files[CONFIG]).get("eos_token_id")).tolist()

        def continued(prompt: str) -> str:
            if not (given := len(ids := self.tokenizer.encode(prompt).ids)):
                raise InputError("A prompt is empty. Give the text to continue.")
            padded = min(max(_SHORTEST, 2 ** math.ceil(math.log2(given + tokens))), self.design.context)
            for key in jax.random.split(jax.random.key(seed), tokens):
                x = self._through_the_layers(np.resize(read := ids[-padded:], (1, padded)))
                ends = self.variables["params"][ENDS]
                if (token := int(_next_token(self.design, ends, x, len(read) - 1, key, temperature))) in endings:
                    break
                ids.append(token)
            # Some tokenizers drop the space before a first word, so the whole is decoded.
            return self.tokenizer.decode(ids)[len(self.tokenizer.decode(ids[:given])) :]

        return list(map(continued, [prompts] if isinstance(prompts, str) else prompts))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one file, which holds no code.

        Args:
            path: Of an `.npz` file.
        """
        plain = {name: value for name, value in vars(self).items() if name in _PLAIN_FIELDS}
        save_tree(
            Path(path), {"kind": LANGUAGE_MODEL, **plain}, {"weights": self.weights, "seen": self.seen}, compress=False
        )


_PLAIN_FIELDS = ("counts", "files", "pretrained", "length", "validation_score", "test_score")


def read_language_model(file: Path) -> LanguageModel:
    header, tree = load_tree(file, [LANGUAGE_MODEL], "a language model")
    try:
        plain: Any = {name: header[name] for name in _PLAIN_FIELDS} | {"counts": tuple(header["counts"])}
        return LanguageModel(**plain, **tree)
    except (KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged, or needs a newer nasjax: {error!r}") from None
