"""The command line. Results go to standard output, and progress to standard error."""

import atexit
import contextlib
import errno
import gc
import os
import shlex
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any

import nasjax
from nasjax.cli.commands import COMMANDS, keywords_in
from nasjax.cli.heartbeat import heartbeat
from nasjax.commands import BEGAN
from nasjax.errors import DataWarning, InputError, unknown
from nasjax.importing import Late

_MISTAKE, _FAULT = 2, 1
#: Importing and tracing make many objects that live on. At Python's default, looking at them takes a tenth of the time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_BAD_PATH = (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_MEMORY_SETTINGS = "--size, --channels or --cells, or --set search.batch_size, final.batch_size or search.lanes"


def _overview() -> str:
    lines = [f"  {name:<14}{command.purpose}" for name, command in COMMANDS.items()]
    return "\n".join(["usage: nasjax COMMAND [--help]", "", (nasjax.__doc__ or "").splitlines()[0], "", *lines])


def _dispatch(words: list[str]) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # A last collection at the exit would take a tenth of a second.
    atexit.register(gc.freeze)
    length = 2 if words[:1] == ["table"] else 1
    name = " ".join(words[:length])
    if name.removeprefix("table").strip() in ("", "-h", "--help", "help", "--version"):
        print(nasjax.__version__ if name == "--version" else _overview())
        return
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    keywords = keywords_in(name, words[length:])
    # A time limit includes the import of JAX.
    began = BEGAN.set(time.monotonic())
    try:
        Late("nasjax.cli.printing").run_and_print(name, keywords)
    finally:
        BEGAN.reset(began)


def _show_data_warnings() -> None:
    """Show them as messages of the program, without a line of its source."""
    show_others = warnings.showwarning

    def show(message: Any, category: type[Warning], *others: Any, **options: Any) -> None:
        if category is DataWarning:
            print(f"nasjax: warning: {message}", file=sys.stderr)
        else:
            show_others(message, category, *others, **options)

    warnings.showwarning = show
    warnings.simplefilter("default", DataWarning)


def _out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(
        sign in str(error).lower() for sign in ("resource_exhausted", "out of memory")
    )


def _remedy(error: OSError) -> tuple[str, int]:
    if isinstance(error, _BAD_PATH) or error.errno in (errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP):
        return "Mend the path", _MISTAKE
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "Free some space", _FAULT
    return "Mend that or use a folder on another file system", _FAULT


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    again = f"nasjax {shlex.join(words)}"
    try:
        # A caller that gives the words has its own ways to show that it is at work.
        with warnings.catch_warnings(), heartbeat() if argv is None else contextlib.nullcontext():
            _show_data_warnings()
            _dispatch(words)
        return
    except InputError as error:
        message, code = f"error: {error}", _MISTAKE
    except KeyboardInterrupt as error:
        hint = "".join(getattr(error, "__notes__", [])) or again
        message, code = f"stopped. To resume: {hint}", 128 + getattr(error, "number", 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        remedy, code = _remedy(error)
        message = f"error: {error.strerror or error}{where}. Nothing saved is lost. {remedy}, and repeat the command."
    except (MemoryError, RuntimeError, ValueError) as error:
        if not _out_of_memory(error):
            raise
        message, code = f"error: out of memory. Lower {_MEMORY_SETTINGS}.", _FAULT
    print(f"nasjax: {message}", file=sys.stderr)
    raise SystemExit(code)
