"""What an exported file says about itself."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from nasjax.models.model import Model

#: Room for an architecture's text and the small entries, and for a class whose name is not known yet.
_OTHER_BYTES, _NAME_BYTES, _NUMBER_BYTES = 150, 16, 16


def metadata_of(model: Model) -> dict[str, Any]:
    return {
        "classes": model.classes,
        "value_range": [float(end) for end in model.value_range],
        "arch": model.arch,
        "signal": model.signal and model.signal._asdict(),
        "regresses": model.regresses,
        "model": model.digest,
    }


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def bytes_of(metadata: Mapping[str, Any]) -> int:
    return len(as_json(metadata).encode(errors="replace"))


def most_bytes(classes: int | Sequence[str], signal: Any = None, scaled_channels: int = 0) -> int:
    """Of the metadata, but for the architecture's text. `scaled_channels` may each get a scale of their own."""
    names = classes * _NAME_BYTES if isinstance(classes, int) else bytes_of({"": classes})
    described = bytes_of(signal._asdict()) if signal else 0
    return _OTHER_BYTES + names + described + 2 * _NUMBER_BYTES * scaled_channels
