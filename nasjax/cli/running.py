"""The commands that search or train."""

import contextlib
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from nasjax.cli import arguments
from nasjax.cli.commands import BEGAN
from nasjax.cli.flags import overrides, require_no_code
from nasjax.cli.starting import start_jax
from nasjax.cli.summary import summary_lines
from nasjax.errors import InputError, LimitError
from nasjax.runs.compilation import use_persistent_cache
from nasjax.settings.config import OF_THE_SOURCE, Config
from nasjax.settings.overrides import as_stored, flatten, updated
from nasjax.settings.plan import Request
from nasjax.settings.presets import resolve
from nasjax.storage import folder
from nasjax.storage.configuration import holds_run, read_settings, read_unedited
from nasjax.storage.result import read_summary
from nasjax.workflows import comparison, searching, table_building, training
from nasjax.workflows.deployment import COSTS
from nasjax.workflows.earlier import load_model, model_file
from nasjax.workflows.opening import absolute, absolute_function

_COMPARED, _SEEDS = ["bonas-plus", "local", "evolution", "random"], 20
#: Weights that have learned need a third of a search's time.
_GOING_ON = {"auto.seconds": 100}


@contextlib.contextmanager
def _resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as error:
        if holds_run(out):
            error.add_note(f"nasjax resume {shlex.quote(str(out))}")
        raise


@contextlib.contextmanager
def _advising_a_window(config: Config) -> Iterator[None]:
    """The samples of a long take may by themselves be over a limit, whatever the network."""
    try:
        yield
    except LimitError as error:
        if not config.input.signal or " param" in str(error).partition(" of ")[0]:
            raise
        raise LimitError(f"{error} Shorter examples cost less too: cut the recordings with --window.") from None


def _new_folder(command: str) -> Path:
    if jax.process_count() > 1:
        raise InputError("On several processes, name the folder with --out.")
    return Path("runs") / f"{command}-{time.strftime('%Y%m%d-%H%M%S')}"


def _execute(request: Request, out: Path) -> None:
    with _resumable(out), _advising_a_window(request.config):
        if request.config.command == "table build":
            lines = [f"{len(table_building.build(request, out, True))} cells in {out / 'table.csv'}"]
        else:
            work = training.train if request.config.command == "train" else searching.search
            lines = [*summary_lines(request.config, work(request, out, True, BEGAN.get())), f"Folder: {out}"]
    if folder.is_writer():
        print("\n".join(lines))


def _names_code(asked: list[dict[str, Any]]) -> bool:
    return any("latency_function" in flatten(each) for each in asked[1:])


def _resolved(given: arguments.Common, command: str) -> Request:
    """A folder that was begun on another platform keeps that one's defaults."""
    asked = overrides(given, command)
    if given.out is None or not holds_run(given.out):
        return resolve(*asked, accelerated=jax.default_backend() != "cpu")
    stored = read_unedited(given.out)
    if not _names_code(asked):
        require_no_code(stored, given.out)
    return resolve(*asked, accelerated="lanes" in stored.get("plan", {}))


def search(given: arguments.Search) -> None:
    start_jax()
    if given.start_from is not None:
        return _go_on(given, given.start_from)
    _execute(_resolved(given, "search"), given.out or _new_folder("search"))


def table_build(given: arguments.TableBuild) -> None:
    start_jax()
    _execute(_resolved(given, "table build"), given.out or _new_folder("table"))


def _stored(directory: Path) -> dict[str, Any]:
    settings = read_settings(directory)
    if settings.get("command") not in ("search", "train", "table build"):
        raise InputError(f"{directory} was not written by search, train or table build. Repeat the call that made it.")
    return settings


def resume(given: arguments.Resume) -> None:
    start_jax()
    config, _ = as_stored(stored := _stored(given.folder))
    if given.latency_function is None:
        require_no_code(stored, given.folder)
    changes = {"budget": given.budget, "data" if config.table is None else "table": given.data}
    changes["latency_function"] = given.latency_function
    _execute(
        Request(updated(config, {name: value for name, value in changes.items() if value is not None})), given.folder
    )


def _keeps_latency_limit(stored: dict[str, Any], asked: list[dict[str, Any]]) -> bool:
    limits = [own["max_latency"] for own in map(flatten, [stored, *asked]) if "max_latency" in own]
    return bool(limits) and updated(Config(), {"max_latency": limits[-1]}).max_latency is not None


def _inherited(folder: Path, given: arguments.Train | arguments.Search) -> dict[str, Any]:
    """The settings that a training takes over from the run that found its architecture."""
    stored, arch = _stored(folder), getattr(given, "arch", None)
    if "table" in stored:
        if given.data is None:
            raise InputError(f"{folder} searched a table. Say what to train on with --data.")
        return {}
    # A whole network's notation tells whether it is cut from a pretrained one.
    kept = [
        "data",
        "deploy",
        "target",
        "clock",
        *(f"max_{name}" for name in COSTS),
        *["space"] * (stored["preset"] != "auto"),
    ]
    if given.preset is None:
        kept += ["preset", "seed", "precision", "input", "final", "auto"]
    if arch is None:
        kept += ["cell", "pretrained"] + ["unlabelled"] * (given.start_from is None)
    asked = overrides(given, "train")
    if _keeps_latency_limit(stored, asked) and not _names_code(asked):
        require_no_code(stored, folder)
    changed = {name for settings in asked for name in settings}
    is_same_measure = stored.get("latency_function") == absolute_function(given.latency_function)
    earlier = {name: stored[name] for name in kept if name in stored}
    if arch is None and is_same_measure and not {"max_latency", "deploy"} & changed:
        earlier["plan"] = {"latency_prices": stored["plan"].get("latency_prices")}
    of_the_source = {name: value for name, value in stored["input"].items() if name in OF_THE_SOURCE}
    is_same_source = given.data is None or absolute(given.data) == stored["data"]
    earlier["input"] = earlier.get("input", of_the_source) | ({} if is_same_source else {"labels": None, "groups": ""})
    return earlier


def _go_on(given: arguments.Train | arguments.Search, folder: Path) -> None:
    """`--from` tries no other network, so a search with it is a training too."""
    file = model_file(folder.expanduser())
    arch, earlier = load_model(folder).arch, _inherited(file.parent, given)
    request = resolve(earlier, _GOING_ON, {"arch": arch, "start_from": str(folder)}, *overrides(given, "train"))
    if request.config.arch != arch or any(
        size is not None for size in (given.channels, given.cells, given.size, given.stem)
    ):
        raise InputError("--from keeps that run's network. Leave out --arch, --channels, --cells, --size and --stem.")
    _execute(request, given.out or _new_folder("train"))


def train(given: arguments.Train) -> None:
    start_jax()
    if given.start_from is not None:
        return _go_on(given, given.start_from)
    earlier: dict[str, Any] = {}
    if given.folder is not None:
        earlier, best = _inherited(given.folder, given), read_summary(given.folder).get("best")
        if not best:
            raise InputError(f"{given.folder} has no successful trial yet. Carry on with: nasjax resume {given.folder}")
        earlier["arch"] = best["arch"]
    out = given.out or (_new_folder("train") if given.folder is None else given.folder / "trained")
    _execute(resolve(earlier, *overrides(given, "train")), out)


def compare(given: arguments.Compare) -> None:
    from nasjax.report.plots import plot_regret

    use_persistent_cache()
    filed, *flagged = overrides(given, "compare")
    listed, seeds = filed.pop("searchers", _COMPARED), filed.pop("seeds", _SEEDS)
    if not isinstance(listed, list) or not isinstance(seeds, int):
        raise InputError(f"In {given.config}, searchers must be a list of names, and seeds a whole number.")
    config, out = resolve(filed, *flagged).config, given.out or _new_folder("compare")
    listed = listed if given.searchers is None else given.searchers.split(",")
    names = list(dict.fromkeys(filter(None, (str(name).strip().lower() for name in listed))))
    found = comparison.compare_in_folder(
        config, names, seeds if given.seeds is None else given.seeds, given.report, out
    )
    plot_regret(found.regrets).savefig(out / "regret.png", dpi=150)
    titles = f"{'searcher':<12}{'mean regret (95% interval)':<36}{'found the best':<16}{'median trials to it':<28}"
    print(f"{titles}{given.report or ''}".rstrip())
    for row in found.summary():
        regret = "{regret:.4g} ({regret_low:.4g} to {regret_high:.4g})".format(**row)
        median, low, high = (
            f"{row[name]:g}" if row[name] <= row["trials"] else f"over {row['trials']}"
            for name in ("median_trials_to_best", "median_low", "median_high")
        )
        needed = median if low == high else f"{median} ({low} to {high})"
        reported = "{reported:.5g} ({reported_low:.5g} to {reported_high:.5g})".format(**row) if given.report else ""
        print(f"{row['searcher']:<12}{regret:<35} {row['found_best']:<16.0%}{needed:<27} {reported}".rstrip())
    print(f"Folder: {out}", file=sys.stderr)
