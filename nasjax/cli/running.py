"""The commands that search or train."""

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from nasjax.cli import arguments
from nasjax.cli.settings import layers
from nasjax.errors import InputError
from nasjax.runs import comparison, folder, pipeline, table_building
from nasjax.runs.compilation import use_persistent_cache
from nasjax.runs.config import Config, updated
from nasjax.runs.presets import resolve
from nasjax.runs.result import read_summary
from nasjax.runs.writing import Row

_COMPARED, _SEEDS = ["bonas-plus", "local", "evolution", "random"], 20


def start_jax() -> None:
    """With NASJAX_PROCESSES set, join a cluster: the one that JAX detects if it is `auto`."""
    use_persistent_cache()
    count = os.environ.get("NASJAX_PROCESSES")
    if count is None or jax.distributed.is_initialized():
        return
    if count == "auto":
        jax.distributed.initialize()
        return
    address, number = os.environ.get("NASJAX_COORDINATOR", ""), os.environ.get("NASJAX_PROCESS", "")
    if not (count.isdecimal() and number.isdecimal() and int(number) < int(count) and ":" in address):
        raise InputError(
            "A cluster needs NASJAX_PROCESSES (a count), NASJAX_PROCESS (from 0) and NASJAX_COORDINATOR (host:port)."
        )
    jax.distributed.initialize(
        address, int(count), int(number), cluster_detection_method="deactivate", coordinator_bind_address=address
    )


@contextlib.contextmanager
def _resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as error:
        if (out / "config.toml").exists():
            error.add_note(f"nasjax resume {shlex.quote(str(out))}")
        raise


def _new_folder(command: str) -> Path:
    if jax.process_count() > 1:
        raise InputError("On several processes, name the folder with --out.")
    return Path("runs") / f"{command}-{time.strftime('%Y%m%d-%H%M%S')}"


def _execute(config: Config, out: Path, began: float) -> None:
    with _resumable(out):
        if config.command == "table build":
            lines = [f"{len(table_building.build(config, out, True))} cells in {out / 'table.csv'}"]
        else:
            summary = (
                pipeline.train(config, out, True)
                if config.command == "train"
                else pipeline.search(config, out, True, began)
            )
            lines = [*_summary_lines(config, summary), f"Folder: {out}"]
    if folder.is_writer():
        print("\n".join(lines))


def _summary_lines(config: Config, summary: Row) -> list[str]:
    ending = {"exhausted": "The space is exhausted", "time limit": "The time limit was reached"}.get(
        summary.get("stopped", "")
    )
    lines, best = [f"{ending} after {summary['trials']} trials."] if ending else [], summary["best"]
    if best is None:
        return [
            *lines,
            f"All {summary['trials']} trials failed." + " Try a lower search.rate." * (config.table is None),
        ]
    measure = "perplexity" if summary["minimize"] else "accuracy"

    def shown(value: float) -> str:
        return f"{value:.1f}" if summary["minimize"] else f"{value:.2%}"

    lines.append(f"Best cell: {best['arch']}")
    if config.table is not None:
        lines.append(f"{config.metric}: {best['score']:.10g}")
    elif config.command == "search":
        kind = "confirmed by training alone" if best["kind"] == "confirmed" else "an estimate"
        lines.append(f"Validation {measure} in the search: {shown(best['score'])} ({kind})")
    sized, units = best | summary, {"params": "parameters", "macs": "multiply-adds"}
    if sizes := [f"{sized[name]:,} {unit}" for name, unit in units.items() if name in sized]:
        lines.append(f"Size: {', '.join(sizes)}")
    for split in ("validation", "test"):
        if (value := summary.get(f"{split}_{measure}")) is not None:
            lines.append(
                f"{split.title()} {measure}: {shown(value)}"
                if value == value
                else "The training diverged. Repeat it with `nasjax train` and a lower --set final.rate."
            )
    if "front" in summary:
        kind = " (estimates, ranked by their losses)" if config.table is None else ""
        lines += [f"Front of score against {config.pareto}{kind}:"]
        lines += [f"  {row['cost']:<12.8g}{row['score']:<12.6g}{row['arch']}" for row in summary["front"]]
    return list(dict.fromkeys(lines))


def search(given: arguments.Search, began: float) -> None:
    start_jax()
    _execute(resolve(*layers(given, "search")), given.out or _new_folder("search"), began)


def table_build(given: arguments.TableBuild, began: float) -> None:
    start_jax()
    _execute(resolve(*layers(given, "table build")), given.out or _new_folder("table"), began)


def _stored(directory: Path) -> dict[str, Any]:
    if not (directory / "config.toml").is_file():
        raise InputError(f"{directory} is not a run's folder: it has no config.toml.")
    settings = folder.read_toml(directory / "config.toml")
    if settings.get("command") not in ("search", "train", "table build"):
        raise InputError(f"{directory} was not written by search, train or table build. Repeat the call that made it.")
    return settings


def resume(given: arguments.Resume, began: float) -> None:
    start_jax()
    config = updated(Config(), _stored(given.folder))
    changes = {"budget": given.budget, "data" if config.table is None else "table": given.data}
    _execute(
        updated(config, {name: value for name, value in changes.items() if value is not None}), given.folder, began
    )


def train(given: arguments.Train, began: float) -> None:
    start_jax()
    earlier: dict[str, Any] = {}
    if given.folder is not None:
        stored, best = _stored(given.folder), read_summary(given.folder).get("best")
        if not best:
            raise InputError(f"{given.folder} has no successful trial yet. Carry on with: nasjax resume {given.folder}")
        if "table" in stored and given.data is None:
            raise InputError(f"{given.folder} searched a table. Say what to train on with --data.")
        kept = ["data", "space"] + ([] if given.preset else ["preset", "seed", "precision", "input", "final"])
        kept += [] if given.arch else ["cell"]
        earlier = {name: stored[name] for name in kept if name in stored and "table" not in stored}
        earlier["arch"] = best["arch"]
    out = given.out or (_new_folder("train") if given.folder is None else given.folder / "trained")
    _execute(resolve(earlier, *layers(given, "train")), out, began)


def compare(given: arguments.Compare, began: float) -> None:
    from nasjax.report.plots import plot_regret

    use_persistent_cache()
    filed, *flagged = layers(given, "compare")
    listed, seeds = filed.pop("searchers", _COMPARED), filed.pop("seeds", _SEEDS)
    if not isinstance(listed, list) or not isinstance(seeds, int):
        raise InputError(f"In {given.config}, searchers must be a list of names, and seeds a whole number.")
    config, out = resolve(filed, *flagged), given.out or _new_folder("compare")
    listed = listed if given.searchers is None else given.searchers.split(",")
    names = list(dict.fromkeys(filter(None, (str(name).strip().lower() for name in listed))))
    curves = comparison.compare(config, names, seeds if given.seeds is None else given.seeds, out, True)
    plot_regret(curves).savefig(out / "regret.png", dpi=150)
    print(f"{'searcher':<12}{'mean regret (95% interval)':<36}{'found the best':<16}median trials to it")
    for row in comparison.summarise(curves):
        regret = f"{row['regret']:.4g} ({row['regret_low']:.4g} to {row['regret_high']:.4g})"
        median = row["median_trials_to_best"]
        needed = f"{median:g}" if median <= row["trials"] else f"over {row['trials']}"
        print(f"{row['searcher']:<12}{regret:<36}{row['found_best']:<16.0%}{needed}")
    print(f"Folder: {out}", file=sys.stderr)
