"""What to try next."""

from nasjax.searchers.baselines import evolution, local, random
from nasjax.searchers.bonas import bonas
from nasjax.searchers.bonas_plus import bonas_plus
from nasjax.searchers.searcher import Batch, Searcher

__all__ = ["Batch", "Searcher", "bonas", "bonas_plus", "evolution", "local", "random"]
