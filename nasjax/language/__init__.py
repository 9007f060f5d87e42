"""Pretrained language models of the GPT-2 and Llama families, and their sub-networks."""

from nasjax.language.checkpoints import Checkpoint, load_checkpoint
from nasjax.language.cuts import Cuts, UniformCuts
from nasjax.language.decoder import Decoder, Design, as_supernet
from nasjax.language.descent import descend
from nasjax.language.pruning import Pruned, prune
from nasjax.language.scoring import perplexity

__all__ = [
    "Checkpoint",
    "Cuts",
    "Decoder",
    "Design",
    "Pruned",
    "UniformCuts",
    "as_supernet",
    "descend",
    "load_checkpoint",
    "perplexity",
    "prune",
]
