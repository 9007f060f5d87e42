"""Reading many files, of which some may be damaged."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from nasjax.data.threads import in_threads_if_slow
from nasjax.errors import InputError, listed, warn

SKIPPING = ", or go on without them: --set input.skip_damaged=true"
_NAMED_DAMAGED = 100
_File = TypeVar("_File")
_Content = TypeVar("_Content")


class UnreadableError(InputError):
    """A file that cannot be decoded. The message gives its name and the cause."""


@contextlib.contextmanager
def blaming(file: object) -> Iterator[None]:
    """Turn a fault in what is read into an `UnreadableError` of this file."""
    try:
        yield
    except InputError as error:
        raise UnreadableError(f"{file} ({str(error).rstrip('.')})") from None


def read_each(read: Callable[[_File], _Content], files: Sequence[_File], damaged: list[str]) -> dict[int, _Content]:
    """Read the files in threads, and return the results by position. Unreadable files are added to `damaged`."""

    def attempt(file: _File) -> _Content | UnreadableError:
        try:
            return read(file)
        except UnreadableError as error:
            return error

    results = {}
    for place, result in enumerate(in_threads_if_slow(attempt, files)):
        if isinstance(result, UnreadableError):
            damaged.append(str(result))
        else:
            results[place] = result
    return results


def settle(damaged: Sequence[str], skip: bool, remedy: str = "") -> None:
    """Raise an error that names the damaged files, or only warn of them if they may be skipped."""
    if damaged:
        named = f"{len(damaged):,} {'file' if len(damaged) == 1 else 'files'}: {listed(damaged, _NAMED_DAMAGED)}."
        if not skip:
            raise InputError(f"Cannot read {named} Remove or replace them{remedy}.")
        warn(f"Going on without {named}")
