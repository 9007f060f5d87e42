"""The command that says what a source holds."""

from collections.abc import Iterator

import numpy as np

from nasjax.cli import arguments
from nasjax.cli.flags import overrides
from nasjax.cli.starting import stay_on_the_cpu
from nasjax.cli.summary import print_any
from nasjax.data.images import Images
from nasjax.data.splits import SPLIT_NAMES
from nasjax.data.text import Text
from nasjax.families import FAMILIES
from nasjax.settings.presets import resolve
from nasjax.workflows.domains import DOMAINS

_LISTED_CLASSES = 200


def _rows(data: Images | Text) -> Iterator[tuple[str, list[str]]]:
    """Each row's title, and its cell for each split."""
    splits = [getattr(data, name) for name in SPLIT_NAMES]
    yield "", list(SPLIT_NAMES)
    if isinstance(data, Text):
        yield "words", [f"{len(split):,}" for split in splits]
        yield "unknown", [f"{np.mean(split == 0):.1%}" for split in splits]
        return
    yield "all", [f"{len(split.labels):,}" for split in splits]
    for index, name in enumerate(data.classes[:_LISTED_CLASSES]):
        if data.label_scale is None:
            yield name, [f"{np.sum(split.labels == index):,}" for split in splits]
        else:
            yield (
                name,
                [f"{split.labels[:, index].min():.4g} to {split.labels[:, index].max():.4g}" for split in splits],
            )


def data(given: arguments.Data) -> None:
    stay_on_the_cpu()
    config = resolve(*overrides(given, "search"))
    handling = DOMAINS[FAMILIES[config.space or ""].domain]
    loaded = handling.load(config)
    rows = list(_rows(loaded))
    left, each = max(len(title) for title, _ in rows), 2 + max(len(cell) for _, cells in rows for cell in cells)
    table = [title.ljust(left) + "".join(cell.rjust(each) for cell in cells) for title, cells in rows]
    print_any("\n".join([*handling.overview(loaded), *table, ""]))
