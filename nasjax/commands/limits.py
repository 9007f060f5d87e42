"""What the settings ask of a deployed model."""

from collections.abc import Mapping
from typing import Any

from nasjax.settings.config import Config
from nasjax.strategies.problem import COSTS, Target


def limits_of(settings: Mapping[str, Any]) -> dict[str, float]:
    """Give the limits that are set, by the name of their cost."""
    return {name: most for name in COSTS if (most := settings.get(f"max_{name}")) is not None}


def target_of(config: Config) -> Target:
    return Target(config.deploy, config.target, config.clock, config.latency_function is not None)
