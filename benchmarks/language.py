"""Scoring cuts of a model of GPT-2's size, beside eager PyTorch. The weights are made up, which changes no time."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

from nasjax.benchmarking.setups import lowering
from nasjax.benchmarking.timing import Row, interleaved, row
from nasjax.benchmarking.torch_setup import PEER_DEVICE, peer_precision, require_same
from nasjax.core.space import fixed_archs
from nasjax.language import words
from nasjax.language.cuts import Cuts
from nasjax.language.decoder import ENDS, KINDS, Design, name_of
from nasjax.language.pruning import Pruned
from nasjax.language.scoring import at_true_size
from nasjax.strategies.language_models import PIECES

GPT2 = Design("gpt2", 50_257, 1024, 768, 12, 12, 64, 1, 3072, "gelu_new", 1e-5)
_LENGTH, _CUTS = 128, 2


def _made_up(design: Design) -> Pruned:
    """Make a model whose units are uncorrelated, so that no repair changes a weight."""
    rng, layers = np.random.default_rng(0), design.layers

    def drawn(shapes: dict[str, tuple[int, ...]], *first: int) -> dict[str, Any]:
        return {
            name: 0.02 * rng.standard_normal((*first, *shape), "f") + (name == "scale")
            for name, shape in shapes.items()
        }

    weights = {kind: drawn(design._shapes(kind, design.options(kind)[-1]), layers) for kind in KINDS}
    factors = {
        kind: {
            "inverse": np.tile(np.eye(rows := arrays["out"].shape[1], dtype="f"), (layers, 1, 1)),
            "whitened": arrays["out"],
            "mean": np.zeros((layers, rows), "f"),
        }
        for kind, arrays in weights.items()
    }
    chances, text = (
        words.chances_for(np.ones(design.vocabulary)),
        rng.integers(design.vocabulary, size=(PIECES, _LENGTH + 1)),
    )
    return jax.device_put(Pruned(design, weights | {ENDS: drawn(design._of_the_ends)}, factors, {}, chances, text))  # type: ignore[arg-type]


@torch.inference_mode()
def torch_loss(design: Design, weights: dict[str, Any], pieces: torch.Tensor, sample: Any) -> torch.Tensor:
    """Compute a cut's loss with the same sampled softmax. It is given the weights already cut and repaired."""
    ends, (ids, log_weights) = weights[ENDS], sample
    x = ends["tokens"][pieces[:, :-1]] + ends["positions"][:_LENGTH]
    for layer in (weights[name_of(position)] for position in range(2 * design.layers)):
        if "out" not in layer:
            x = x + layer["out_bias"]
            continue
        read = functional.layer_norm(x, (design.width,), layer["scale"], layer["offset"], design.epsilon)
        if "up" in layer:
            units = functional.gelu(functional.linear(read, layer["up"], layer["up_bias"]), approximate="tanh")
        else:
            projected = (
                functional.linear(read, layer[name], layer[f"{name}_bias"]) for name in ("query", "key", "value")
            )
            queries, keys, values = (each.unflatten(2, (-1, design.head_size)).transpose(1, 2) for each in projected)
            units = (
                functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
                .transpose(1, 2)
                .flatten(2)
            )
        x = x + functional.linear(units, layer["out"].T, layer["out_bias"])
    x, targets = functional.layer_norm(x, (design.width,), ends["scale"], ends["offset"], design.epsilon), pieces[:, 1:]
    others = functional.linear(x, ends["tokens"][ids], log_weights).masked_fill(ids == targets[..., None], -math.inf)
    true = (x * ends["tokens"][targets]).sum(2, keepdim=True)
    return -torch.cat([true, others], 2).log_softmax(2)[..., 0].mean()


def scoring() -> Iterator[Row]:
    """Time one chunk of text through cuts of 82 million parameters. No candidate shares another's work here."""
    model, space = _made_up(GPT2), Cuts(GPT2, max_params=82e6)
    cuts = [space.counts(arch) for arch in fixed_archs(space, _CUTS)]
    tensors = functools.partial(jax.tree.map, lambda array: torch.from_numpy(np.array(array)).to(PEER_DEVICE))
    pieces, sample = tensors((model.validation, tuple(words.drawn(jax.random.key(0), model.chances))))
    precision = lowering().precision

    def for_the_peer(cut: tuple[int, ...]) -> dict[str, Any]:
        """Its matrices are rounded beforehand, as ours are."""
        weights = tensors(model.cut(cut))
        layers = jax.tree.map(lambda array: array.to(getattr(torch, precision)) if array.ndim == 2 else array, weights)
        return layers | {ENDS: weights[ENDS]}

    peers = [
        functools.partial(peer_precision()(torch_loss), GPT2, for_the_peer(cut), pieces.long(), sample) for cut in cuts
    ]
    kept = at_true_size(model, PIECES, precision)
    require_same("language", np.float32(kept(cuts[0], 0)), peers[0](), 1e-4 if precision == "float32" else 1e-3)
    # Every chunk is the same text, and a new number makes it new to the caches.
    chunks = iter(range(1, 10**6))
    contenders = {
        "ours": lambda: [kept(cut, next(chunks)) for cut in cuts],
        "torch": lambda: [peer().item() for peer in peers],
    }
    yield row(
        "language",
        interleaved(contenders, _CUTS),
        PIECES * _LENGTH * (82e6 - (GPT2.vocabulary - words.SAMPLED_WORDS) * GPT2.width),
    )
