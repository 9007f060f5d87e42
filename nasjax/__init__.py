"""Neural architecture search as pure JAX functions.

The public API is the names below and those in each listed package's `__all__`.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nasjax import (
        commands,
        data,
        e2nas,
        evaluators,
        export,
        language,
        modules,
        networks,
        proxies,
        report,
        searchers,
        spaces,
        surrogates,
        training,
    )
    from nasjax.commands import benchmark, describe, predict, resume, search
    from nasjax.commands.comparing import Comparison
    from nasjax.commands.comparing import compare_searchers as compare
    from nasjax.commands.earlier import load_model
    from nasjax.commands.evaluating import evaluate
    from nasjax.core.one_shot import OneShotSearch
    from nasjax.core.search import compose
    from nasjax.differentiable import darts
    from nasjax.errors import InputError
    from nasjax.evaluators.supernet import Supernet
    from nasjax.models.evaluation import Evaluation
    from nasjax.models.language_model import LanguageModel
    from nasjax.models.model import Model
    from nasjax.models.weight_files import load_module, load_supernet, load_vae, save_module, save_supernet
    from nasjax.runs.running import run
    from nasjax.runs.supernets import train_supernet
    from nasjax.runs.training import train
    from nasjax.storage.result import Result

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "Evaluation",
    "InputError",
    "LanguageModel",
    "Model",
    "OneShotSearch",
    "Result",
    "Supernet",
    "benchmark",
    "commands",
    "compare",
    "compose",
    "darts",
    "data",
    "describe",
    "e2nas",
    "evaluate",
    "evaluators",
    "export",
    "language",
    "load_model",
    "load_module",
    "load_supernet",
    "load_vae",
    "modules",
    "networks",
    "predict",
    "proxies",
    "report",
    "resume",
    "run",
    "save_module",
    "save_supernet",
    "search",
    "searchers",
    "spaces",
    "surrogates",
    "train",
    "train_supernet",
    "training",
]
#: Where each name is defined, as `module:attribute`. The others are packages.
_HOMES = {
    "Comparison": "commands.comparing:Comparison",
    "Evaluation": "models.evaluation:Evaluation",
    "InputError": "errors:InputError",
    "LanguageModel": "models.language_model:LanguageModel",
    "Model": "models.model:Model",
    "Result": "storage.result:Result",
    "OneShotSearch": "core.one_shot:OneShotSearch",
    "Supernet": "evaluators.supernet:Supernet",
    "darts": "differentiable:darts",
    "train_supernet": "runs.supernets:train_supernet",
    "compare": "commands.comparing:compare_searchers",
    "compose": "core.search:compose",
    "load_model": "commands.earlier:load_model",
    "run": "runs.running:run",
    **{
        name: f"models.weight_files:{name}"
        for name in ("load_module", "load_supernet", "load_vae", "save_module", "save_supernet")
    },
    "train": "runs.training:train",
    **{name: f"commands:{name}" for name in ("benchmark", "describe", "evaluate", "predict", "resume", "search")},
}


def __getattr__(name: str) -> Any:
    """Import a name on first use, so that `nasjax --help` does not wait for JAX."""
    if name not in __all__:
        raise AttributeError(f"module 'nasjax' has no attribute {name!r}")
    return pkgutil.resolve_name(f"nasjax.{_HOMES.get(name, name + ':')}")


def __dir__() -> list[str]:
    return __all__
