"""The table of commands, and the parser of each. Nothing here imports JAX, so that `--help` is quick.

A command's flags for settings are declared in `settings/config.py`. Its other arguments are here.
"""

import argparse
from typing import Any, NamedTuple, NoReturn

from nasjax.errors import InputError, unknown
from nasjax.settings.flags import flags_of

#: By its name on the command line: the options of `add_argument`.
Arguments = dict[str, dict[str, Any]]


class Command(NamedTuple):
    """A command's purpose, and its arguments that are not settings."""

    purpose: str
    arguments: Arguments = {}  # noqa: RUF012


_RUN: Arguments = {"folder": {"help": "The run's folder."}}
_MODEL: Arguments = {"folder": {"help": "The run's folder, or a model.npz."}}
_JSON: Arguments = {"--json": {"action": "store_true", "help": "Print JSON."}}
_SET = {"action": "append", "metavar": "KEY=VALUE"}
_SETTINGS: Arguments = {
    "--config": {"metavar": "FILE", "help": "A TOML file of settings, such as a run's config.toml. Flags override it."},
    "--set": _SET | {"help": "Any setting of config.toml, such as final.steps=2000. May be repeated."},
}
_IN_A_FOLDER = _SETTINGS | {"--out": {"help": "The folder for the run. The same command resumes it."}}

COMMANDS = {
    "search": Command("Search data or a table. With neither, the embedded handwritten digits.", _IN_A_FOLDER),
    "resume": Command("Carry on a run from its last checkpoint, with a larger budget or moved data if you like.", _RUN),
    "compare": Command(
        "Run searchers side by side on a table.",
        {
            **_IN_A_FOLDER,
            "--searchers": {"help": "Names joined by commas. By default bonas-plus,local,evolution,random."},
            "--seeds": {"type": int, "help": "Runs of each. By default 20."},
            "--report": {"help": "Another column, such as the test score, to give for each search's last row."},
        },
    ),
    "data": Command(
        "Say what a search would read from a source: its splits, classes, counts, columns and warnings.",
        {
            "source": {"help": "Anything that --data takes."},
            "--manifest": {
                "metavar": "FILE.csv",
                "help": "Write each example's file, times, label, group and split. --labels takes that file back.",
            },
            **_SETTINGS,
            **_JSON,
        },
    ),
    "describe": Command(
        "Give an architecture's parameters, multiply-adds, flash, RAM and latency.",
        {
            "arch": {"help": "In any space's notation."},
            "--channels": {"type": int, "help": "By default 36, or 16 for nb201. A recurrent cell's hidden size, 850."},
            "--cells": {"type": int, "help": "By default 20, or 5 in each stage for nb201."},
            "--classes": {"type": int, "help": "By default 10. A recurrent cell's vocabulary, 10,000."},
            "--input": {"help": "Height, width and channels. By default 32x32x3, or a convnet's own side."},
            "--stem-stride": {"type": int, "help": "The stride of the first convolution."},
            "--stem": {"help": "With imagenet, NASNet's network for that: 48 channels, 14 cells and 1,000 classes."},
            **_JSON,
        },
    ),
    "train": Command(
        "Train a search's winner again, or any architecture, and test it.",
        {"folder": {"nargs": "?", "help": "A search's folder."}, **_IN_A_FOLDER},
    ),
    "predict": Command(
        "Classify images or signals with a trained model, predict their numbers, or continue prompts, as CSV.",
        {
            **_MODEL,
            "examples": {"nargs": "*", "help": "Files, folders or .zip files of them, an .npy or .npz, or prompts."},
        },
    ),
    "evaluate": Command(
        "Score a trained model or an exported file: accuracy, each class's figures and the confusion matrix.",
        {
            "model": {"help": "The run's folder, a model.npz, or an .onnx, .tflite or .c file."},
            "--data": {"help": "Labelled examples. By default the run's test split."},
            "--split": {"help": "train, validation, test or all. By default the test split, or all that is unseen."},
            "--labels": {"help": "A CSV file with each file's name and label."},
            "--groups": {"metavar": "COLUMN|PATTERN", "help": "What names each example's person or object, or none."},
            "--set": _SET | {"help": "input.label_columns or input.skip_damaged. By default the run's."},
            **_JSON,
        },
    ),
    "export": Command(
        "Write a trained model as ONNX, TFLite or C and run it, or a language model for transformers.",
        {
            **_MODEL,
            "--out": {"help": "An .onnx, .tflite or .c file. By default the one that the run was for, in its folder."},
            "--int8": {"action": "store_true", "help": "ONNX with 8-bit integers, as TFLite and C always are."},
            "--data": {"help": "Calibrate the integers on this, and not as the training did."},
            **_JSON,
        },
    ),
    "report": Command("Write report.html in a run's folder, also while it runs.", _RUN),
    "doctor": Command("Check this machine: its devices, and whether they compute the right numbers."),
    "benchmark": Command(
        "Time the core on this machine, beside PyTorch if that is installed.",
        {
            "cases": {"nargs": "*", "help": "step, nasnet, nb201, gcn, regression, searchers or task."},
            "--lanes": {"help": "The values of K for the supernet's step, joined by commas. By default 1,4,16."},
            "--data": {"help": "For the case task: time the step that a default search of this takes."},
            "--json": {"metavar": "FILE", "help": "Also write the rows here, with every contender's time."},
        },
    ),
    "table import": Command(
        "Convert the official NATS-Bench archive or NAS-Bench-101 TFRecord to a table.",
        {
            "source": {"help": "The .tar, its unpacked folder, or the .tfrecord."},
            "--out": {"required": True, "help": "The .csv or .csv.gz to write."},
        },
    ),
    "table build": Command("Train a sample of cells alone, and write table.csv.", _IN_A_FOLDER),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See: {self.prog} --help")


def keywords_in(name: str, words: list[str]) -> dict[str, Any]:
    """Parse a command's words into the keywords of its function. It has only those that were given."""
    purpose, arguments = COMMANDS[name]
    for keyword, (flag, _, is_switch) in flags_of(name).items():
        form: dict[str, Any] = (
            {"action": argparse.BooleanOptionalAction} if is_switch else {"metavar": flag.metavar or keyword.upper()}
        )
        form |= {"action": "append"} if flag.is_repeated else {}
        spelled = "--from" if keyword == "start_from" else f"--{keyword.replace('_', '-')}"
        arguments = arguments | {spelled: form | {"dest": keyword, "help": flag.help}}
    parser = _Parser(f"nasjax {name}", f"nasjax {name} {_usage(arguments)}", purpose, allow_abbrev=False)
    for spelled, options in arguments.items():
        parser.add_argument(spelled, **options)
    given, others = parser.parse_known_intermixed_args(_spelled_out(words, arguments))
    for word in others:
        flag_name = word.partition("=")[0]
        raise (
            unknown("flag", flag_name, arguments, listed=False)
            if word.startswith("-")
            else InputError(f"{name} does not take {word!r}. See: nasjax {name} --help")
        )
    return {keyword: value for keyword, value in vars(given).items() if value is not None}


def _usage(arguments: Arguments) -> str:
    return " ".join([*(name.upper() for name in arguments if not name.startswith("-")), "[FLAGS]"])


def _spelled_out(words: list[str], arguments: Arguments) -> list[str]:
    """Take underscores for a flag's hyphens, and join `--columns` to its value, which may begin with one."""
    flags = [
        word.replace("_", "-")
        if word.replace("_", "-").replace("--no-", "--") in arguments and word.startswith("--")
        else word
        for word in words
    ]
    if "--columns" not in flags[:-1]:
        return flags
    place = flags.index("--columns")
    return [*flags[:place], f"--columns={flags[place + 1]}", *flags[place + 2 :]]
