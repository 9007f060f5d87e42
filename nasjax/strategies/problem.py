"""What a strategy is to solve, and what a network will cost once it is deployed."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from nasjax.costs import count, footprint, latency
from nasjax.costs.chip import prices
from nasjax.costs.chip.program import Program
from nasjax.costs.table import Table, table_for
from nasjax.data.dataset import Dataset
from nasjax.errors import InputError, unknown
from nasjax.export import metadata
from nasjax.graph.folding import fold
from nasjax.graph.front_end import front_end, whole_graph
from nasjax.networks.network import look_up
from nasjax.networks.whole import WholeNetwork
from nasjax.pretrained.network import SubNetwork
from nasjax.spaces.subsets import Cost, Limit
from nasjax.storage.writing import Row

FILE_COSTS = ("flash", "ram", "latency")
COSTS = ("params", "macs", *FILE_COSTS)
#: The shares of a limit on latency at which a model of timings aims, and a count of instructions.
LATENCY_AIM, _COUNTED_AIM = 0.87, 0.95
_SLOWEST_CLOCK = 1e4


@dataclasses.dataclass(frozen=True)
class Target:
    """Where the model will run.

    Attributes:
        file: The kind of file, if one was asked for.
        core: That its C runs on. Without one, flash and RAM are those on a Cortex-M4.
        clock: That core's, in hertz.
        is_measured_by_user: Whether a user's function measures the latency.
    """

    file: str | None = None
    core: str | None = None
    clock: float | None = None
    is_measured_by_user: bool = False

    @property
    def format(self) -> str:
        return self.file or "onnx"

    @property
    def counts_latency(self) -> bool:
        """Whether the latency follows from the instructions, and is not measured."""
        return bool(self.clock) and not self.is_measured_by_user

    def check(self) -> None:
        footprint.check_format(self.format)
        prices.target_named(self.core)
        if self.core and self.file not in (None, "c"):
            raise InputError(f"--target prices standalone C, and not {self.file}. Use --deploy c.")
        if self.clock and not self.core:
            raise InputError("--clock needs the --target that it is of, such as cortex-m4.")
        if self.clock and self.clock < _SLOWEST_CLOCK:
            raise InputError(f"--clock is in hertz, and {self.clock:g} is too slow for a core. Write it as in 80MHz.")

    def costs_in_c(self, program: Program, text_bytes: int) -> Row:
        """Count the flash and the RAM, the `instructions` if there is a core, and the `latency` if that is counted."""
        flash, ram, instructions = prices.costs_of(program, self.core, text_bytes)
        costs: Row = {"flash": flash, "ram": ram} | ({"instructions": instructions} if self.core else {})
        if self.clock and self.counts_latency:
            costs["latency"] = float(f"{instructions * prices.target_named(self.core).cycles / self.clock:.4g}")
        return costs


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """The data, the limits and the target.

    Attributes:
        network: The one that is deployed, with its whole space.
        limits: The most of each of `COSTS` that is limited.
        pareto: The cost against which a front is wanted.
        latency_prices: Of the model that predicts a measured latency.
        background: The classes that are no event.
        is_quick_enough: Whether a measurement finds an architecture within the limit on latency.
    """

    data: Any
    network: Any
    limits: Mapping[str, float] = dataclasses.field(default_factory=dict)
    target: Target = Target()
    pareto: str | None = None
    latency_prices: tuple[float, ...] | None = None
    background: tuple[str, ...] = ()
    is_quick_enough: Callable[[np.ndarray], bool] = lambda arch: True

    def __post_init__(self) -> None:
        self.target.check()
        if self.is_for_a_file and not isinstance(self.data, Dataset):
            raise InputError("A language model has no exported file, and so no flash, RAM or latency.")

    @property
    def needs_file_costs(self) -> bool:
        return not {*self.limits, self.pareto}.isdisjoint(FILE_COSTS)

    @property
    def is_for_a_file(self) -> bool:
        return bool(self.needs_file_costs or self.target.file or self.target.is_measured_by_user)

    @property
    def has_latency(self) -> bool:
        """Whether a latency is worth giving. That of C on this machine would say nothing of a chip's."""
        target = self.target
        return self.is_for_a_file and (target.format != "c" or bool(target.clock or target.is_measured_by_user))

    def table(self, arch: np.ndarray) -> Table:
        return table_for(whole_graph(self.network, arch, self.data.signal))

    def _front_end_macs(self, arch: Any) -> int:
        return count(front_end(self.network, arch, self.data.signal)).macs

    def _metadata_bytes(self) -> int:
        data, origin = self.data, getattr(self.network, "origin", "")
        scaled = data.shape[2] * (data.signal is not None) + len(data.classes) * (data.label_scale is not None)
        further = metadata.bytes_of({"pretrained": origin}) if origin else 0
        further += metadata.bytes_for_rejecting(self.background, data.shape[2]) if data.signal else 0
        return further + metadata.most_bytes(data.classes, data.signal, 0 if self.target.format == "onnx" else scaled)

    def file_costs(self, arch: np.ndarray) -> Row:
        """Count an architecture's file. It has a `latency` if that is counted, or can be predicted."""
        data, deploy, costs = self.data, self.target.format, dict[str, Any]()
        if deploy == "c":
            text_bytes = prices.text_bytes(data.classes, data.signal, data.label_scale is not None)
            program = Program(fold(whole_graph(self.network, arch, data.signal)), data.signal)
            costs = self.target.costs_in_c(program, text_bytes)
        else:
            table, text_bytes = self.table(arch), self._metadata_bytes() + len(self.network.space.format(arch))
            costs = {"flash": int(footprint.flash(table, deploy, text_bytes)), "ram": int(footprint.ram(table, deploy))}
        if self.latency_prices and "latency" not in costs:
            costs["latency"] = latency.latency(self.table(arch), self.latency_prices)
        return costs

    def counted(self, arch: np.ndarray) -> Row:
        """Count all of an architecture's costs but its latency."""
        if not isinstance(self.data, Dataset):
            return self.network.costs(arch)._asdict()
        params, macs = self.network.costs(arch)
        of_file = {name: amount for name, amount in self.file_costs(arch).items() if name != "latency"}
        return {"params": params, "macs": macs + self._front_end_macs(arch)} | of_file

    def cost_functions(self, *names: str) -> list[Cost]:
        """Give costs as functions of an architecture. Those of a file, and a sub-network's, count on the host."""
        # Each limit asks for the same architecture in turn, and filling asks for it several times.
        of_file = functools.lru_cache(maxsize=4096)(lambda choices: self.file_costs(np.array(choices, np.int32)))

        def function(name: str) -> Cost:
            if name not in COSTS:
                raise unknown("cost of a network", name, COSTS)
            if name in FILE_COSTS and not isinstance(self.network, WholeNetwork):
                raise InputError(
                    f"A search by {name} needs the space convnet. Leave out the settings that are for cells."
                )
            if name in FILE_COSTS:
                return _called_back(lambda arch: of_file(tuple(np.asarray(arch).tolist())).get(name, 0.0))
            if name == "macs" and getattr(self.data, "signal", None):
                extra = np.array([self._front_end_macs([first]) for first in range(self.network.space.sizes[0])])
                return lambda arch: self.network.costs(arch).macs + look_up(extra, arch[0])
            return lambda arch: getattr(self.network.costs(arch), name)

        return list(map(function, names))

    def bounds(self) -> list[Limit]:
        """Give the limits that candidates must keep. They leave room for the error of a predicted latency."""
        aims = {"latency": _COUNTED_AIM if self.target.counts_latency else LATENCY_AIM}
        return [
            Limit(name, _divided(cost, aims[name]) if name in aims else cost, most, peak=name == "ram")
            for (name, most), cost in zip(self.limits.items(), self.cost_functions(*self.limits), strict=True)
        ]

    @property
    def counts_on_the_host(self) -> bool:
        """Whether a cost is too slow to count for more than a short list of candidates."""
        return self.needs_file_costs or isinstance(self.network, SubNetwork)


def _divided(cost: Cost, divisor: float) -> Cost:
    return lambda arch: cost(arch) / divisor


def _called_back(cost: Callable[[np.ndarray], float]) -> Cost:
    """Let traced code call a count on the host. That serves to fill widths, and never enters a searcher."""

    def traceable(arch: np.ndarray | Array) -> float | Array:
        if not isinstance(arch, jax.core.Tracer):
            return cost(np.asarray(arch))
        number = jax.ShapeDtypeStruct((), np.float32)
        return jax.pure_callback(lambda arch: np.float32(cost(arch)), number, arch, vmap_method="sequential")

    return traceable
