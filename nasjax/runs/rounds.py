"""What the host loop needs from any kind of search."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol


class Rounds(Protocol):
    """A search bound to its data and its budget. Its state is a pytree, and its record is JSON.

    Attributes:
        budget: The number of trials.
        total: The pieces of work that they take, for the progress bar.
        minimize: Whether a lower score is better.
        init: A pure function from a key to the first state.
    """

    budget: int
    total: int
    minimize: bool
    init: Any

    def working(self, directory: Path | None) -> AbstractContextManager[None]:
        """Around the loop. It holds any workers."""

    def blank_record(self) -> dict[str, Any]:
        """It has at least the lists `trials` and `references`."""

    def advance(self, state: Any, record: dict[str, Any]) -> Any | None:
        """The state after a bounded piece of work, or None if nothing is left to try. A round's end adds trials."""

    def done(self, state: Any, record: dict[str, Any]) -> int:
        """How many of the `total` pieces lie behind this state."""

    def worth_saving_after_error(self, state: Any) -> bool:
        """Whether the state that `advance` failed on is still whole, and holds work that no checkpoint has."""

    def cut_short(self, state: Any, record: dict[str, Any]) -> None:
        """When the time is up and there is no trial yet, it may make one at once. No checkpoint keeps that."""
        return
