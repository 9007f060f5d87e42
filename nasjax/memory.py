"""Giving freed memory back to the system."""

import contextlib
import ctypes


def release_memory() -> None:
    """The GNU C library would hold on to what is freed, of which arrays of other sizes can use little."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
