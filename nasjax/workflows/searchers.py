"""The searchers that the commands offer."""

import inspect
from collections.abc import Callable
from typing import Any

from nasjax import searchers
from nasjax.errors import InputError, unknown
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.spaces import Space
from nasjax.spaces.subsets import Cost

SEARCHERS: dict[str, Callable[..., searchers.Searcher]] = {
    "bonas-plus": searchers.bonas_plus,
    "bonas": searchers.bonas,
    "local": searchers.local,
    "evolution": searchers.evolution,
    "random": searchers.random,
}


def with_searcher_defaults(config: Config) -> Config:
    """Every option of the searcher spelled out, so that `config.toml` is complete."""
    if config.searcher not in (*SEARCHERS, "e2nas"):
        raise unknown("searcher", config.searcher, [*SEARCHERS, "e2nas"])
    accepted = inspect.signature(SEARCHERS[config.searcher]).parameters if config.searcher in SEARCHERS else {}
    if config.pareto and config.searcher == "e2nas":
        raise InputError("e2nas has no Pareto mode. Use bonas-plus.")
    for name, value in vars(config.proposal).items():
        if value is not None and name not in accepted:
            raise InputError(f"proposal.{name} is not an option of the searcher {config.searcher}. Remove it.")
    unset = [name for name, value in vars(config.proposal).items() if value is None and name in accepted]
    return updated(config, {"proposal": {name: accepted[name].default for name in unset}})


def make_searcher(config: Config, space: Space, cost: Cost | None = None, **overrides: Any) -> searchers.Searcher:
    """With a `cost`, the run reports a front, which `bonas-plus` also searches for."""
    options = {name: value for name, value in vars(config.proposal).items() if value is not None} | overrides
    if cost is not None and config.searcher == "bonas-plus":
        options["pareto"] = cost
    return SEARCHERS[config.searcher](space, batch=config.batch, **options)
