"""A run's core and clock, and what a graph's C costs there."""

from typing import NamedTuple

from nasjax.costs.chip import prices
from nasjax.costs.chip.program import Program
from nasjax.errors import InputError
from nasjax.settings.config import Config
from nasjax.storage.writing import Row

_SLOWEST = 1e4


class Chip(NamedTuple):
    """Without a `target`, flash and RAM are those on a Cortex-M4."""

    target: str | None = None
    clock: float | None = None

    @classmethod
    def of(cls, config: Config) -> "Chip":
        prices.target_named(config.target)
        if config.target and config.deploy not in (None, "c"):
            raise InputError(f"--target prices standalone C, and not {config.deploy}. Use --deploy c.")
        if config.clock and not config.target:
            raise InputError("--clock needs the --target that it is of, such as cortex-m4.")
        if config.clock and config.clock < _SLOWEST:
            raise InputError(f"--clock is in hertz, and {config.clock:g} is too slow for a core. Write it as in 80MHz.")
        return cls(config.target, config.clock)

    def costs(self, program: Program, text_bytes: int) -> Row:
        """With the `instructions` if it has a target, and the `latency` if it has a clock."""
        flash, ram, instructions = prices.costs_of(program, self.target, text_bytes)
        costs: Row = {"flash": flash, "ram": ram} | ({"instructions": instructions} if self.target else {})
        cycles = instructions * prices.target_named(self.target).cycles
        return costs | ({"latency": float(f"{cycles / self.clock:.4g}")} if self.clock else {})


def require_a_true_latency(config: Config) -> None:
    """This machine is hundreds of times faster than a microcontroller."""
    is_limited = config.max_latency or config.pareto == "latency"
    if is_limited and config.deploy in ("tflite", "c") and not (config.clock or config.latency_function):
        raise InputError(
            "A microcontroller's latency cannot be timed on this machine. Add --deploy c --target cortex-m4 --clock"
            " 80MHz,"
            " with your own core and clock, or measure on the board with --latency-function."
        )
