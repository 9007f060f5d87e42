"""Telling a space from the way its architectures are written."""

import re
from collections.abc import Iterable, Sequence

from nasjax.errors import InputError, unknown
from nasjax.spaces import nasnet, nb101, nb201, recurrent
from nasjax.spaces.choices import Choices
from nasjax.spaces.space import Space

NAMES = ("nasnet", "nb201", "nb101", "recurrent", "choices")
_MOST_NODES = 64


def notation_of(text: str) -> str:
    """The name of the space whose notation this is."""
    text = text.strip()
    first = (text.split() or [""])[0]
    if text.startswith("|"):
        return "nb201"
    if "Genotype" in text or ("~" in first and ":" not in text):
        return "nasnet"
    if re.fullmatch(r"[01]+(/[01]+)+", first):
        return "nb101"
    return "recurrent" if "~" in text and ":" not in text else "choices"


def recognise(texts: Sequence[str], name: str | None = None) -> Space:
    """The space that these architectures belong to, with any operations that it does not usually have."""
    name = name or notation_of(texts[0])
    if name == "choices":
        return Choices.covering(texts)
    if name == "nb101":
        return nb101.NB101(_extended(nb101.OPERATIONS, (word for text in texts for word in text.split()[2:-1])))
    if name == "recurrent":
        sizes = [max(len(text.split()), 1) for text in texts]
        if max(sizes) > _MOST_NODES:
            raise InputError(f"A recurrent cell may have at most {_MOST_NODES} nodes, not {max(sizes)}.")
        return recurrent.Recurrent(max(sizes), min(sizes), _extended(recurrent.ACTIVATIONS, _operations(texts)))
    if name == "nb201":
        return nb201.NB201(_extended(nb201.OPERATIONS, _operations(texts)))
    if name != "nasnet":
        raise unknown("space", name, NAMES)
    cells = [nasnet.split_cells(text) for text in texts]
    operations = _operations(" ".join(cell) for pair in cells for cell in pair)
    return nasnet.NASNet(_extended(nasnet.OPERATIONS, operations), any(pair[0] != pair[-1] for pair in cells))


def _operations(texts: Iterable[str]) -> Iterable[str]:
    return (token.partition("~")[0] for text in texts for token in re.split(r"[\s|]+", text) if "~" in token)


def _extended(usual: tuple[str, ...], found: Iterable[str]) -> tuple[str, ...]:
    return (*usual, *sorted(set(found) - {"", *usual}))
