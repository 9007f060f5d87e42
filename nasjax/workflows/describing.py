"""What `describe` prints."""

import contextlib
from typing import Any

import numpy as np

from nasjax.costs import footprint
from nasjax.costs.chip import prices
from nasjax.costs.chip.program import Program
from nasjax.costs.counting import count
from nasjax.costs.table import table_for
from nasjax.data.images import SignalSource
from nasjax.errors import InputError
from nasjax.export import metadata, timing
from nasjax.export.runtimes import MissingPackageError
from nasjax.families import FAMILIES, Domain, notation_of, recognise
from nasjax.graph.folding import fold
from nasjax.graph.front_end import front_end, whole_graph
from nasjax.settings.config import Config
from nasjax.workflows.chip import Chip

_MOST_MEASURED_BYTES, _MOST_MEASURED_MACS = 1e8, 2e9
_IMAGENET = {"channels": 48, "cells": 14, "classes": 1000, "input_shape": (224, 224, 3)}


def describe(text: str, file: Config, **sizes: Any) -> dict[str, Any]:
    """Facts about an architecture's network, with the published `Sizes` where none is given.

    `file` has the format and the chip.
    """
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
        **(_of_its_file(network, arch, file) if family.domain == Domain.IMAGES else {}),
    }


def _of_its_file(network: Any, arch: np.ndarray, file: Config) -> dict[str, Any]:
    """The latency is measured, unless the runtime is not installed or the network is very large."""
    footprint.check_format(deploy := file.deploy or ("c" if file.target else "onnx"))
    chip = Chip.of(file)
    is_signal = getattr(network.space, "signal", False)
    signal, channels = SignalSource(network.input_shape[1]) if is_signal else None, network.input_shape[2]
    macs = int(network.costs(arch).macs) + count(front_end(network, arch, signal)).macs
    if deploy == "c":
        program = Program(fold(whole_graph(network, arch, signal)), is_signal)
        return {"macs": macs, "deploy": deploy} | chip.costs(
            program, prices.text_bytes(["a class"] * network.classes, None)
        )
    described = metadata.most_bytes(network.classes, signal, channels * (is_signal and deploy == "tflite"))
    table = table_for(whole_graph(network, arch, signal))
    flash = footprint.flash(table, deploy, described + len(network.space.format(arch)))
    facts = {"macs": macs, "deploy": deploy, "flash": int(flash), "ram": int(footprint.ram(table, deploy))}
    if (
        max(flash, footprint.ram(table, deploy)) < _MOST_MEASURED_BYTES
        and network.costs(arch).macs < _MOST_MEASURED_MACS
    ):
        with contextlib.suppress(MissingPackageError):
            (facts["latency"],) = timing.measure_archs(network, [arch], signal, deploy)
    return facts
