"""The command that counts an architecture."""

import contextlib
import dataclasses
import re
from typing import Any

import numpy as np

from nasjax.commands.latency import measured
from nasjax.commands.limits import target_of
from nasjax.data.dataset import Dataset, SignalSource, Split
from nasjax.errors import InputError
from nasjax.export.runtimes import MissingPackageError
from nasjax.families import FAMILIES, Domain
from nasjax.graph.front_end import chosen_by
from nasjax.settings.config import Config
from nasjax.settings.flags import settings_from, takes_flags
from nasjax.settings.overrides import updated
from nasjax.spaces.recognition import notation_of, recognise
from nasjax.strategies.problem import Problem, Target

_MOST_MEASURED_BYTES, _MOST_MEASURED_MACS = 1e8, 2e9
_SOUND_RATE = 16_000
_IMAGENET = {"channels": 48, "cells": 14, "classes": 1000, "input_shape": (224, 224, 3)}


@takes_flags("describe")
def describe(
    arch: str,
    *,
    channels: int | None = None,
    cells: int | None = None,
    classes: int | None = None,
    input: str | None = None,
    stem_stride: int = 1,
    stem: str = "cifar",
    **flags: Any,
) -> dict[str, Any]:
    """Give an architecture's parameters, multiply-adds, flash, RAM and latency, by default at its published size.

    Args:
        arch: In any space's notation.
        channels: The width of a network of cells, or the hidden size of a recurrent cell.
        cells: The depth of a network of cells.
        classes: The outputs, or the vocabulary of a recurrent cell.
        input: Height, width and channels, as in `32x32x3`.
        stem_stride: The stride of the first convolution.
        stem: With `imagenet`, NASNet's network for that.

    Returns:
        Each fact by its name.
    """
    sizes: dict[str, Any] = {"channels": channels, "hidden": channels, "cells": cells, "classes": classes}
    sizes = {name: size for name, size in sizes.items() if size is not None}
    sizes |= {"stem_stride": stem_stride, "stem": stem.lower()}
    if input is not None:
        if not re.fullmatch(r"\d{1,6}x\d{1,6}x\d{1,6}", str(input).lower()):
            raise InputError(f"--input reads HEIGHTxWIDTHxCHANNELS, such as 32x32x3, not {input!r}.")
        sizes["input_shape"] = tuple(map(int, input.lower().split("x")))
    return _facts(arch, target_of(updated(Config(), settings_from("describe", flags))), sizes)


def _facts(text: str, target: Target, sizes: dict[str, Any]) -> dict[str, Any]:
    name = notation_of(text)
    if name not in FAMILIES:
        raise InputError(
            f"{text[:80]!r} is not an architecture of {', '.join(FAMILIES)}, such as eight operation~input pairs."
        )
    family, space = FAMILIES[name], recognise([text])
    if sizes.get("stem", "cifar") != "cifar":
        if name != "nasnet":
            raise InputError(f"--stem is for the space nasnet, and this is an architecture of {name}.")
        sizes = _IMAGENET | sizes
    chosen, arch = family.published._replace(**sizes), space.parse(text)
    network = family.make_network(space, chosen)
    costs = network.costs(arch)
    return {
        "space": name,
        "arch": space.format(arch),
        **family.facts(network, arch),
        "classes": chosen.classes,
        "params": int(costs.params),
        "macs": int(costs.macs),
        **(_of_its_file(network, arch, target) if family.domain == Domain.IMAGES else {}),
    }


def _stand_in(network: Any, arch: np.ndarray) -> Dataset:
    """Make up data of this network's form, with names of a usual length. Mel bands are taken to be of sound."""
    shape, signal = network.input_shape, None
    if getattr(network.space, "signal", False):
        is_sound = chosen_by(network, arch).spacing == "mel"
        signal = SignalSource(shape[1], rate=_SOUND_RATE if is_sound else None, sound=is_sound)
    nothing, ones = Split(np.empty((0, *shape), np.uint8), np.empty(0, int)), np.ones(shape[2], np.float32)
    classes = tuple(f"class {number:7}" for number in range(network.classes))
    return Dataset(train=nothing, validation=nothing, test=None, mean=ones, std=ones, classes=classes, signal=signal)


def _of_its_file(network: Any, arch: np.ndarray, target: Target) -> dict[str, Any]:
    """Count the file, and measure its latency unless the runtime is not installed or the network is very large."""
    target = dataclasses.replace(target, file=target.file or ("c" if target.core else "onnx"))
    problem = Problem(_stand_in(network, arch), network, target=target)
    facts: dict[str, Any] = {"deploy": target.file} | problem.counted(arch)
    is_small = max(facts["flash"], facts["ram"]) < _MOST_MEASURED_BYTES and facts["macs"] < _MOST_MEASURED_MACS
    if problem.has_latency and (is_small or target.counts_latency):
        with contextlib.suppress(MissingPackageError):
            (facts["latency"],) = measured(problem, None, [arch])
    return facts | {name: int(facts[name]) for name in ("params", "macs")}
