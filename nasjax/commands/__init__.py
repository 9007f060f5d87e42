"""Each command as a function, with its flags as keywords."""

import contextvars
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nasjax.commands.benchmarks import benchmark
    from nasjax.commands.comparing import compare
    from nasjax.commands.data_overview import data
    from nasjax.commands.describing import describe
    from nasjax.commands.evaluating import evaluate
    from nasjax.commands.exporting import export
    from nasjax.commands.inspecting import doctor, report
    from nasjax.commands.predicting import predict
    from nasjax.commands.requests import resume, search, table_build, train
    from nasjax.commands.table_building import table_import

__all__ = [
    "benchmark",
    "compare",
    "data",
    "describe",
    "doctor",
    "evaluate",
    "export",
    "predict",
    "report",
    "resume",
    "search",
    "table_build",
    "table_import",
    "train",
]
#: When a time limit starts, on the clock of `time.monotonic`, if that was before the call.
BEGAN: contextvars.ContextVar[float] = contextvars.ContextVar("began")
_HOMES = {
    **dict.fromkeys(("search", "resume", "train", "table_build"), "requests"),
    **dict.fromkeys(("doctor", "report"), "inspecting"),
    "benchmark": "benchmarks",
    "compare": "comparing",
    "data": "data_overview",
    "describe": "describing",
    "evaluate": "evaluating",
    "export": "exporting",
    "predict": "predicting",
    "table_import": "table_building",
}


def __getattr__(name: str) -> Any:
    """Import a command on first use, so that none waits for the others' libraries."""
    if name not in _HOMES:
        raise AttributeError(f"module 'nasjax.commands' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nasjax.commands.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
