"""The command line. Results go to standard output, and progress to standard error."""

import importlib
import os
import shlex
import sys
import time
from collections.abc import Sequence
from typing import Any

import tyro

import nasjax
from nasjax.cli.arguments import COMMANDS
from nasjax.errors import InputError, unknown

_MISTAKE, _FAULT = 2, 1
_BAD_PATH = (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_MEMORY_SETTINGS = "--size, --channels or --cells, or --set search.batch_size, final.batch_size or search.lanes"
_RUNNING = ("search", "resume", "train", "compare", "table build")


def _overview() -> str:
    lines = [f"  {name:<14}{(flags.__doc__ or '').splitlines()[0]}" for name, flags in COMMANDS.items()]
    return "\n".join(["usage: nasjax COMMAND [--help]", "", (nasjax.__doc__ or "").splitlines()[0], "", *lines])


def _dispatch(words: list[str]) -> None:
    began, length = time.monotonic(), 2 if words[:1] == ["table"] else 1
    name = " ".join(words[:length])
    if name.removeprefix("table").strip() in ("", "-h", "--help", "help", "--version"):
        print(nasjax.__version__ if name == "--version" else _overview())
        return
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    options: Any = tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone
    arguments: Any = tyro.cli(COMMANDS[name], prog=f"nasjax {name}", args=words[length:], config=options)
    commands = importlib.import_module("nasjax.cli.running" if name in _RUNNING else "nasjax.cli.using")
    getattr(commands, name.replace(" ", "_"))(arguments, *[began] * (name in _RUNNING))


def _out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(
        sign in str(error).lower() for sign in ("resource_exhausted", "out of memory")
    )


def main(argv: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if argv is None else argv)
    again = f"nasjax {shlex.join(words)}"
    try:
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
        remedy, code = ("Mend the path", _MISTAKE) if isinstance(error, _BAD_PATH) else ("Free some space", _FAULT)
        message = f"error: {error.strerror or error}{where}. Nothing saved is lost. {remedy}, and repeat the command."
    except (MemoryError, RuntimeError, ValueError) as error:
        if not _out_of_memory(error):
            raise
        message, code = f"error: out of memory. Lower {_MEMORY_SETTINGS}.", _FAULT
    print(f"nasjax: {message}", file=sys.stderr)
    raise SystemExit(code)
