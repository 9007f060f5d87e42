"""Which parts a run on data gets, with its plan for the devices."""

from pathlib import Path

from nasjax.families import FAMILIES
from nasjax.settings.config import Config
from nasjax.workflows.assembly import Assembly
from nasjax.workflows.auto import AutoAssembly
from nasjax.workflows.auto_masked import MaskedAssembly


def assemble(config: Config, out: Path) -> Assembly:
    kind: type[Assembly] = Assembly
    if config.space in FAMILIES and FAMILIES[config.space].whole_networks:
        side_by_side = config.command == "search" and (config.plan.lanes is not None or config.search.lanes > 1)
        kind = MaskedAssembly if side_by_side else AutoAssembly
    parts = kind.load(config, out)
    return (parts.with_latency_prices() if isinstance(parts, AutoAssembly) else parts).fitted_to_devices()
