"""The commands that look at a run or at the machine."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nasjax.importing import Late
from nasjax.settings.flags import PathLike

if TYPE_CHECKING:
    from nasjax.doctor import Finding


def report(folder: PathLike) -> Path:
    """Write `report.html` in a run's folder, also while it runs.

    Args:
        folder: The run's folder.

    Returns:
        The file, which a notebook shows.
    """
    return Late("nasjax.report").write_report(folder)


def doctor() -> Iterator["Finding"]:
    """Check this machine: its devices, and whether they compute the right numbers.

    Returns:
        Each check's `name` and `detail` as it ends, with a `remedy` if it failed.
    """
    return Late("nasjax.doctor").findings()
