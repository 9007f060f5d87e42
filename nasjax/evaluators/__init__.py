"""How good an architecture is."""

from nasjax.evaluators.direct import table
from nasjax.evaluators.evaluator import Evaluator
from nasjax.evaluators.function import function
from nasjax.evaluators.trained import alone, shared

__all__ = ["Evaluator", "alone", "function", "shared", "table"]
