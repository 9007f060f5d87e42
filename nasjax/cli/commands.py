"""The table of commands. Nothing here imports JAX, so that `--help` is quick."""

import contextvars
import pkgutil
from typing import NamedTuple

from nasjax.cli import arguments

#: When the command began, on the clock of `time.monotonic`. A time limit includes the import of JAX.
BEGAN: contextvars.ContextVar[float] = contextvars.ContextVar("began")


class Command(NamedTuple):
    """The class of its flags, and the `module:function` that takes them."""

    flags: type
    function: str

    @property
    def purpose(self) -> str:
        return (self.flags.__doc__ or "").splitlines()[0]

    def run(self, given: object) -> None:
        pkgutil.resolve_name(self.function)(given)


COMMANDS = {
    "search": Command(arguments.Search, "nasjax.cli.running:search"),
    "resume": Command(arguments.Resume, "nasjax.cli.running:resume"),
    "compare": Command(arguments.Compare, "nasjax.cli.running:compare"),
    "data": Command(arguments.Data, "nasjax.cli.data:data"),
    "describe": Command(arguments.Describe, "nasjax.cli.using:describe"),
    "train": Command(arguments.Train, "nasjax.cli.running:train"),
    "predict": Command(arguments.Predict, "nasjax.cli.using:predict"),
    "evaluate": Command(arguments.Evaluate, "nasjax.cli.checking:evaluate"),
    "export": Command(arguments.Export, "nasjax.cli.checking:export"),
    "report": Command(arguments.Report, "nasjax.cli.using:report"),
    "doctor": Command(arguments.Doctor, "nasjax.cli.doctor:doctor"),
    "table import": Command(arguments.TableImport, "nasjax.cli.using:table_import"),
    "table build": Command(arguments.TableBuild, "nasjax.cli.running:table_build"),
}
