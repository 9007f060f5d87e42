"""What `export` does: write the file, hold it to the run's limits, and run it."""

import importlib.util
from pathlib import Path

from nasjax.commands.earlier import Earlier
from nasjax.commands.limits import limits_of, target_of
from nasjax.costs import footprint
from nasjax.costs.table import table_for
from nasjax.data import loading
from nasjax.errors import InputError, warn
from nasjax.export import files
from nasjax.export.c import source as c
from nasjax.export.runtimes import compiler, open_file
from nasjax.importing import Late
from nasjax.models.evaluation import scores_of
from nasjax.models.model import measure_of, prepared_once
from nasjax.settings.flags import PathLike, as_path
from nasjax.settings.overrides import plan_in
from nasjax.settings.quantities import require_within, shown
from nasjax.storage.writing import Row


def _format(earlier: Earlier, out: Path | None, int8: bool) -> str:
    """Choose the kind of file. What the name and the flag leave open follows the run's `--deploy`."""
    planned = earlier.settings.get("deploy", "onnx")
    if (named := planned if out is None else out.suffix.lower().lstrip(".")) in ("tflite", "c"):
        return named
    return "onnx-int8" if int8 or planned == "onnx-int8" else "onnx"


def _hold_to_limits(earlier: Earlier, deploy: str, costs: Row) -> None:
    limits, planned = limits_of(earlier.settings), earlier.settings.get("deploy", "onnx")
    if deploy == planned:
        loose = plan_in(earlier.settings).loose_limits
        require_within({name: most for name, most in limits.items() if name not in loose}, costs)
    for name in (name for name in costs if costs[name] > limits.get(name, costs[name])):
        over = f"{shown(name, costs[name])}, over the run's limit of {shown(name, limits[name])}"
        reason = f"was for {planned}" if deploy != planned else "left out the front end and CMSIS-NN's scratch memory"
        warn(f"This file's {name} is {over}, which {reason}.")


def export(folder: PathLike, *, out: PathLike | None = None, int8: bool = False, data: PathLike | None = None) -> Row:
    """Write a trained model of images or signals as ONNX, TFLite or C, and score that file on the run's test split.

    A language model is written as a folder for `transformers`.

    Args:
        folder: The run's folder, or a `model.npz`.
        out: An `.onnx`, `.tflite` or `.c` file. By default the one that the run was for, in its folder.
        int8: ONNX with 8-bit integers, as TFLite and C always are.
        data: Calibrate the integers on this, and not as the training did.

    Returns:
        The `file`'s path, its costs, and its `score` if the test split is at hand.
    """
    source, out = as_path(folder), None if out is None else as_path(out)
    earlier = Earlier(source)
    if earlier.language_model:
        return Late("nasjax.commands.language_model_use").exported(earlier.language_model, earlier, out, int8)
    model, deploy = earlier.model, _format(earlier, out, int8)
    if out is None:
        out = (source if source.is_dir() else source.parent) / f"model{files.suffix_of(deploy)}"
        if out.exists() and b"nasjax" not in out.read_bytes():
            raise InputError(f"{out} exists, and nasjax did not write it. Name another file with --out.")
    if out.suffix.lower() not in (".onnx", ".tflite", ".c"):
        raise InputError(
            f"nasjax writes ONNX, TFLite and C, so --out must end in .onnx or .tflite, or in .c, not {out.name!r}."
        )
    built = files.built(model, deploy, None if data is None else loading.loaded(earlier.asked_for(data)))
    if deploy == "c":
        costs = target_of(earlier.config).costs_in_c(program := c.program_of(model), c.text_bytes(model))
        costs |= {"arena": program.arena} if program.is_sound else {}
    else:
        costs = {"flash": len(built.content), "ram": int(footprint.ram(table_for(model.graph), deploy))}
    _hold_to_limits(earlier, deploy, costs)
    out.parent.mkdir(parents=True, exist_ok=True)
    facts = files.write(model, deploy, built, out) | {"deploy": deploy, **costs, "fine_tuned": bool(built.why_tuned)}
    facts |= {"why_tuned": built.why_tuned} if built.why_tuned else {}
    # These need nothing that could run them to be written.
    if (deploy == "onnx" and not importlib.util.find_spec("onnxruntime")) or (deploy == "c" and not compiler()):
        return facts
    written = open_file(out)
    facts |= {} if deploy == "c" else {"latency": written.latency()}
    if earlier.tested:
        test, origin = earlier.tested
        groups, test = origin.groups_of(test.images), prepared_once(model, test)
        of_file, trained = (scores_of(runner, test, groups) for runner in (written, model))
        facts |= {"measure": measure_of(model), "examples": of_file.examples}
        facts |= {"score": of_file.score, "interval": of_file.interval, "float_score": trained.score}
    return facts
