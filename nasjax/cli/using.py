"""The commands that read a cell, a model, a run or an archive."""

import json
import re
import tarfile
from typing import Any

from nasjax.calling import share_the_gpu
from nasjax.cli import arguments
from nasjax.cli.starting import stay_on_the_cpu
from nasjax.cli.summary import print_any
from nasjax.data.nats_archive import read_nats
from nasjax.data.nb101_records import read_nb101
from nasjax.errors import InputError
from nasjax.runs.compilation import use_persistent_cache
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.settings.quantities import shown
from nasjax.storage.writing import as_csv, write_csv
from nasjax.workflows import describing, predicting
from nasjax.workflows.earlier import load_model


def describe(given: arguments.Describe) -> None:
    stay_on_the_cpu()
    sizes: dict[str, Any] = {"channels": given.channels, "hidden": given.channels, "cells": given.cells}
    sizes |= {"classes": given.classes, "stem_stride": given.stem_stride, "stem": given.stem.lower()}
    if given.input is not None:
        if not re.fullmatch(r"\d{1,6}x\d{1,6}x\d{1,6}", given.input.lower()):
            raise InputError(f"--input reads HEIGHTxWIDTHxCHANNELS, such as 32x32x3, not {given.input!r}.")
        sizes["input_shape"] = tuple(map(int, given.input.lower().split("x")))
    file = updated(Config(), {"deploy": given.deploy, "target": given.target, "clock": given.clock})
    facts = describing.describe(given.arch, file, **{name: value for name, value in sizes.items() if value is not None})
    lines = (
        f"{key:<9} {shown(key, value) if isinstance(value, int | float) else value}" for key, value in facts.items()
    )
    print(json.dumps(facts) if given.json else "\n".join(lines))


def predict(given: arguments.Predict) -> None:
    share_the_gpu()
    use_persistent_cache()
    model = load_model(given.folder)
    if not given.images:
        raise InputError("Give the images to classify, after the run's folder.")
    print_any(as_csv(predicting.rows_for(model, given.images)))


def report(given: arguments.Report) -> None:
    from nasjax.report import write_report

    stay_on_the_cpu()
    print(write_report(given.folder))


def table_import(given: arguments.TableImport) -> None:
    stay_on_the_cpu()
    if not given.source.exists():
        raise InputError(f"{given.source} does not exist.")
    if not given.out.name.lower().endswith((".csv", ".csv.gz")):
        raise InputError(f"--out must end in .csv or .csv.gz, not {given.out}.")
    given.out.parent.mkdir(parents=True, exist_ok=True)
    archive = given.source.is_dir() or ".tar" in given.source.suffixes or tarfile.is_tarfile(given.source)
    rows = (read_nats if archive else read_nb101)(given.source)
    write_csv(given.out, rows, ["arch"])
    print(f"{len(rows)} cells in {given.out}")
