"""What an exported file says about itself: its metadata, and its front end in words and formulas."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nasjax.data.dataset import SignalSource
from nasjax.graph import building
from nasjax.graph.front_end import first_in_integers
from nasjax.graph.graph import Graph
from nasjax.graph.spectra import FLOOR
from nasjax.kernels.kinds import Kind
from nasjax.models.model import Model
from nasjax.storage.writing import shortest

#: Room for the small entries, and for one number.
_OTHER_BYTES, _NUMBER_BYTES = 150, 16


def metadata_of(model: Model) -> dict[str, Any]:
    return {
        "classes": model.classes,
        "value_range": [float(end) for end in model.value_range],
        "arch": model.arch,
        "signal": model.signal and model.signal.as_json(),
        "regresses": model.regresses,
        "model": model.digest,
        **({"pretrained": model.pretrained} if model.pretrained else {}),
        **({} if model.threshold is None else {"threshold": model.threshold}),
        **{name: value for name in ("background", "familiar") if (value := getattr(model, name))},
    }


def front_end_of(model: Model) -> dict[str, Any]:
    """Describe the layers that a TFLite file leaves to its caller, with their weights by position."""
    graph, weights = model.folded
    count = first_in_integers(graph) + 1
    numbers = {
        at: {role: [shortest(value) for value in array] for role, array in weights[at].items()}
        for at in weights
        if at < count
    }
    return {"layers": building.as_json(graph[:count]), "weights": numbers}


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def bytes_of(metadata: Mapping[str, object]) -> int:
    return len(as_json(metadata).encode(errors="replace"))


def most_bytes(classes: Sequence[str], signal: SignalSource | None = None, scaled_channels: int = 0) -> int:
    """Bound the size of the metadata, without the architecture's text. `scaled_channels` may each get a scale."""
    names = bytes_of({"": classes})
    described = bytes_of(signal.as_json()) + 2 * _NUMBER_BYTES if signal else 0
    return _OTHER_BYTES + names + described + 2 * _NUMBER_BYTES * scaled_channels


def bytes_for_rejecting(background: Sequence[str], channels: int) -> int:
    """Bound the further size of a trained model of signals: its background, and each channel's familiar bounds."""
    return bytes_of({"background": background}) * bool(background) + _NUMBER_BYTES * (1 + 4 * channels)


def stated(front_end: Graph, prefix: str = "") -> list[str]:
    """Describe each layer of a front end in a line. Their outputs are x0, x1 and so on.

    `prefix` begins the names of the constants.
    """
    lines = []
    for position, layer in enumerate(front_end):
        (_, steps, channels), x = layer.shape, f"x{layer.inputs[0]}" if layer.inputs else ""
        before, (_, frame, hop, _) = front_end[layer.inputs[0]].shape if x else layer.shape, layer.window
        formulas = {
            Kind.INPUT: "the samples as they were recorded, and sound from -1 to 1",
            Kind.SCALE: f"({x} - {prefix}mean_{position}[channel]) / {prefix}std_{position}[channel]",
            Kind.RESAMPLE: (
                f"with r = {before[1]} / {steps}, step j is the mean of {x}'s steps i, weighted by"
                " max(0, 1 - |(j + 0.5) r - 0.5 - i| / max(r, 1))"
            ),
            Kind.DIFFERENCE: f"each step of {x} less the one before, and 0 at first",
            Kind.MAGNITUDE: f"the root of the sum of the squares of each {before[2] // channels} channels of {x}",
            Kind.CONCATENATION: f"the channels of {', then of '.join(f'x{source}' for source in layer.inputs)}",
            Kind.SPECTROGRAM: (
                f"frames of N = {frame} steps of {x}, {hop} apart from the first step on, each times"
                " (1 - cos(2 pi n / N)) / sqrt(1.5 N); the squared magnitudes of their discrete Fourier transforms;"
                " and for each"
                " channel in turn, band b's sum of those under a triangle that is 0, 1 and 0 at the bins"
                f" {prefix}edges[b], [b + 1] and [b + 2]"
            ),
            Kind.LOG: f"ln({x} + {FLOOR:g})",
            Kind.ROOT: f"({x} + {FLOOR:g}) to the power of 1/8",
        }
        lines.append(f"{steps} steps of {channels}: {formulas.get(layer.kind, f'{layer.kind.name.lower()} of {x}')}")
    return lines
