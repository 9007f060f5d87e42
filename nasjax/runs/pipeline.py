"""What the commands do: search, confirm the best few, and train the winner."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from nasjax import e2nas
from nasjax.data.images import Images
from nasjax.errors import InputError, require_positive
from nasjax.runs import folder, planning, table_search
from nasjax.runs.assembly import Assembly, make_searcher
from nasjax.runs.config import Config, Plan, updated
from nasjax.runs.latent_loop import check_scorings, run_latent
from nasjax.runs.loop import check_budget, run_rounds, with_cost
from nasjax.runs.result import Result, Trial, read_summary
from nasjax.runs.session import Session
from nasjax.runs.training import Job, digest, train_each, train_final
from nasjax.runs.vae_training import load_vae, obtain_vae
from nasjax.runs.writing import Row, write_csv, write_json
from nasjax.search import compose

_CONFIRM, _FINAL = 1, 2
_NAMED = 10


def _settings(config: Config, data: Any) -> dict[str, Any]:
    settings: dict[str, Any] = dataclasses.asdict(config) | {"data_fingerprint": folder.fingerprint(data)}
    # TOML has no None, and a missing key would bring back the preset's value.
    for section in ("cell", "input", "search", "final"):
        settings[section] = {name: "none" if value is None else value for name, value in settings[section].items()}
    # For E2NAS the budget sets the schedule of scorings, so it cannot change.
    return settings | ({"scorings": config.budget} if config.searcher == "e2nas" else {})


@contextlib.contextmanager
def open_session(config: Config, data: Any, out: Path, progress: bool) -> Iterator[Session]:
    with folder.claim(out, _settings(config, data), dataclasses.asdict(Config())) as directory:
        session = Session(directory, progress, config.checkpoint_seconds)
        session.say(f"Writing to {out}")
        if isinstance(data, Images):
            names = ", ".join(data.classes[:_NAMED]) + ", ..." * (len(data.classes) > _NAMED)
            shape = "x".join(map(str, data.shape))
            session.say(f"{len(data.train.labels):,} training images of {shape}, {len(data.classes)} classes: {names}")
        yield session


def search(config: Config, out: Path, progress: bool = False, began: float | None = None) -> Row:
    """Run or resume a search. Returns the content of `result.json`. `began` is when a time limit starts."""
    began = began or time.monotonic()
    key = jax.random.key(config.seed)
    if config.table is not None:
        config, composed, scores = table_search.assemble(config)
        check_budget(composed, config.budget)
        folder.require_room(out / "trials.csv", config.budget)
        with open_session(config, (scores, table_search.identity(composed)), out, progress) as session:
            session.deadline = config.time_limit and began + config.time_limit
            return run_rounds(session, composed, scores, key, config.budget).summary()

    parts = _with_plan(Assembly.load(config), out, began)
    config = parts.config
    _check(parts, out)
    folder.require_room(out / "trials.csv", config.budget)
    # Searching on after the time limit would change the finalists under a half-done training.
    expired = config.time_limit is not None and _stored(out).get("budget") == config.budget
    expired = expired and read_summary(out).get("stopped") == "time limit"
    with open_session(config, parts.data, out, progress) as session:
        deadline = config.plan.search_seconds and began + config.plan.search_seconds
        result = _search_data(dataclasses.replace(session, deadline=deadline, expired=expired), parts, key)
        summary = result.summary() | _confirm(session, parts, result, jax.random.fold_in(key, _CONFIRM))
        session.write("result.json", write_json, summary)
        if config.train and summary["best"]:
            summary |= _deploy(session, parts, summary["best"]["arch"])
            session.write("result.json", write_json, summary)
    return summary


def _stored(out: Path) -> dict[str, Any]:
    return folder.read_toml(out / "config.toml") if (out / "config.toml").is_file() else {}


def _check(parts: Assembly, out: Path) -> None:
    """Make everything that can refuse a setting, before any long work."""
    config = parts.config
    require_positive(confirm_share=config.confirm_share, vae_steps=config.e2nas.vae_steps)
    if config.e2nas.vae is not None and not (out / "vae.npz").exists():
        load_vae(config.e2nas.vae, parts.space)
    if config.searcher == "e2nas":
        check_scorings(_latent_search(parts, e2nas.GraphVAE(parts.space), {}), config.budget)
        return
    if config.pareto:
        parts.cost(config.pareto)
    embedding = {"encoder": "gcn"} if config.proposal.encoder == "vae" else {}
    # The surrogate of bonas-plus is slow to set up, and checks its own options first.
    cheap = updated(config, {"searcher": "random", "proposal": dict.fromkeys(vars(config.proposal))})
    searcher = make_searcher(cheap if config.searcher == "bonas-plus" else config, parts.feasible, **embedding)
    require_positive(initial=config.proposal.initial, pool_size=config.proposal.pool_size)
    check_budget(compose(searcher, parts.evaluator()), config.budget)


def _with_plan(parts: Assembly, out: Path, began: float) -> Assembly:
    """A folder that was planned before keeps its plan."""
    config = parts.config
    if config.time_limit is None or config.plan != Plan():
        return parts
    _check(parts, out)
    if stored := _stored(out):
        kept = ["plan"] if config.exact_budget else ["plan", "budget"]
        return parts.following(updated(config, {name: stored[name] for name in kept if name in stored}))
    return parts.following(planning.planned(parts, config.time_limit, began))


def _latent_search(parts: Assembly, vae: e2nas.GraphVAE, weights: Any) -> e2nas.LatentSearch:
    trainer, given = parts.searching, parts.config.e2nas
    options: dict[str, Any] = {name: getattr(given, name) for name in ("gamma", "b", "epsilon", "rate")}
    options |= {"within": parts.feasible, "lowering": trainer.lowering, "deployed": parts.final.task.network}
    return e2nas.latent_search(trainer.task, trainer.recipe, vae, weights, **options)


def _search_data(session: Session, parts: Assembly, key: jax.Array) -> Result:
    config, options = parts.config, {}
    if config.searcher == "e2nas" or config.proposal.encoder == "vae":
        vae, weights = obtain_vae(session, parts.space, key, config.e2nas.vae_steps, config.e2nas.vae)
        if config.searcher == "e2nas":
            return run_latent(session, _latent_search(parts, vae, weights), parts.data, key, config.budget)
        options["encoder"] = lambda archs: vae.encode(weights, archs)
    cost = parts.cost(config.pareto) if config.pareto else None
    composed = compose(make_searcher(config, parts.feasible, cost, **options), with_cost(parts.evaluator(), cost))
    return run_rounds(session, composed, parts.data, key, config.budget)


def _confirm(session: Session, parts: Assembly, result: Result, key: jax.Array) -> Row:
    """Train the best few alone, all with one seed, and choose by their validation scores."""
    config, trainer = parts.config, parts.final
    best: dict[str, Trial] = {}
    for trial in result.ranked:
        best.setdefault(trial.arch, trial)
    finalists = list(best.values())[: config.confirm]
    if not finalists:
        return {}
    archs = np.array([parts.space.parse(trial.arch) for trial in finalists])
    jobs = [Job(arch[None], key, math.ceil(config.confirm_share * parts.final_steps)) for arch in archs]
    results, _ = train_each(session, f"confirm-{digest(archs)}", "Confirming", trainer, jobs, parts.data)
    rows = [
        {"kind": "confirmed", "trial": trial.trial, "arch": trial.arch, **row}
        for trial, (row,) in zip(finalists, results, strict=True)
    ]
    session.write("remeasured.csv", write_csv, result.references + rows)
    sign = 1 if result.minimize else -1
    finite = [row for row in rows if math.isfinite(row["score"])]
    if not finite:
        return {"confirmed": rows}
    winner = min(finite, key=lambda row: (sign * row["score"], row["loss"]))
    estimated = best[winner["arch"]]
    costs = {name: estimated.columns[name] for name in ("params", "macs")}
    return {"best": winner | costs | {"estimate": estimated.score}, "confirmed": rows}


def _deploy(session: Session, parts: Assembly, arch: str) -> Row:
    key, cell = jax.random.fold_in(jax.random.key(parts.config.seed), _FINAL), parts.space.parse(arch)
    model = train_final(session, parts.final, cell, parts.data, key, parts.final_steps)
    if math.isfinite(model.validation_score):
        session.write("model.npz", model.save)
    measure = "perplexity" if parts.final.task.minimize else "accuracy"
    scores = {f"validation_{measure}": model.validation_score, f"test_{measure}": model.test_score}
    return model.network.costs(cell)._asdict() | scores


def train(config: Config, out: Path, progress: bool = False) -> Row:
    """Train `config.arch`, or resume that."""
    if config.arch is None or config.table is not None:
        raise InputError("Training needs an architecture and data: give a search's folder, or --arch and --data.")
    parts = Assembly.load(config)
    arch = parts.space.format(parts.space.parse(config.arch))
    minimize = parts.final.task.minimize
    with open_session(parts.config, parts.data, out, progress) as session:
        trained = _deploy(session, parts, arch)
        score = trained["validation_perplexity" if minimize else "validation_accuracy"]
        best = {"arch": arch, "score": score, "kind": "confirmed"}
        summary = {"format": folder.FORMAT, "minimize": minimize, "best": best} | trained
        session.write("result.json", write_json, summary)
    return summary
