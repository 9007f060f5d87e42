"""What `search` does: search, confirm the best few, and train the winner."""

import dataclasses
import functools
import math
import time
from pathlib import Path

import jax
import numpy as np

from nasjax import e2nas
from nasjax.errors import require_positive
from nasjax.evaluators.evaluator import with_cost
from nasjax.models.vae import load_vae
from nasjax.networks.network import Parameters
from nasjax.runs.jobs import Job, digest, train_each
from nasjax.runs.loop import rounds_of, run_rounds
from nasjax.runs.rounds import Rounds
from nasjax.runs.scoring import scoring_of
from nasjax.runs.session import Session
from nasjax.runs.vae_training import obtain_vae
from nasjax.search import compose
from nasjax.settings.config import Config, Plan
from nasjax.settings.overrides import updated
from nasjax.storage.folder import require_room
from nasjax.storage.result import Result, Trial, read_summary
from nasjax.storage.writing import Row, write_csv, write_json
from nasjax.workflows import halving, latency_limit, planning, table_search
from nasjax.workflows.assembling import assemble
from nasjax.workflows.assembly import Assembly
from nasjax.workflows.auto import AutoAssembly
from nasjax.workflows.opening import key_for, open_session
from nasjax.workflows.training import deploy


def search(config: Config, out: Path, progress: bool = False, began: float | None = None) -> Row:
    """Run or resume a search. Returns the content of `result.json`. `began` is when a time limit starts."""
    began = time.monotonic() if began is None else began
    if config.table is not None:
        return _search_table(config, out, progress, began)
    return _search_data(assemble(config, out), out, progress, began)


def _after(began: float, seconds: float | None) -> float | None:
    return None if seconds is None else began + seconds


def _search_table(config: Config, out: Path, progress: bool, began: float) -> Row:
    config, composed, scores = table_search.assemble(config)
    rounds = rounds_of(composed, scores, config.budget)
    require_room(out / "trials.csv", config.budget)
    with open_session(config, (scores, table_search.identity(composed)), out, progress) as session:
        session.deadline = _after(began, config.time_limit)
        return run_rounds(session, rounds, jax.random.key(config.seed))[0].summary()


def _search_data(parts: Assembly, out: Path, progress: bool, began: float) -> Row:
    if parts.config.time_limit is not None and not _has_timed_plan(parts.config):
        parts = parts.following(_planned(parts, out, parts.config.time_limit, began))
    config, rounds = parts.config, _checked_rounds(parts, out)
    require_room(out / "trials.csv", config.budget)
    expired = _has_expired(parts, out)
    with parts.open(out, progress) as session:
        session.facts |= parts.facts
        timed = dataclasses.replace(session, deadline=_after(began, config.plan.search_seconds), expired=expired)
        if _needs_vae(config):
            trained = obtain_vae(timed, parts.space, key_for(config, "vae"), config.e2nas.vae_steps, config.e2nas.vae)
            rounds = _rounds(parts, trained)
        if (prepared := parts.before_search(session)) is not parts:
            parts, rounds = prepared, _rounds(prepared, None)
        result, state = run_rounds(timed, rounds, jax.random.key(config.seed))
        if isinstance(parts, AutoAssembly):
            parts, confirmed = halving.confirm(session, parts, result, state.evaluator.survivors)
        else:
            confirmed = _confirm(session, parts, result)
        summary = result.summary() | session.facts | _with_winner(session, result, confirmed)
        if isinstance(parts, AutoAssembly) and summary["best"] and config.max_latency:
            summary["best"] = _within_latency(session, parts, summary["best"])
        session.write("result.json", write_json, summary)
        if config.train and summary["best"]:
            summary |= deploy(session, parts, parts.space.parse(summary["best"]["arch"]), began)
            session.write("result.json", write_json, summary)
    return summary


def _within_latency(session: Session, parts: AutoAssembly, best: Row) -> Row:
    arch = latency_limit.corrected(session, parts.deployment, parts.feasible, parts.space.parse(best["arch"]))
    if (text := parts.space.format(arch)) != best["arch"]:
        best = best | {"arch": text, "scaled_from": best["arch"]} | parts.deployment.counted(arch)
    return best | {"latency": parts.deployment.latency(session, arch)}


def _has_timed_plan(config: Config) -> bool:
    return dataclasses.replace(config.plan, lanes=None, dispatch=None) != Plan()


def _planned(parts: Assembly, out: Path, seconds: float, began: float) -> Config:
    """A folder that was planned before keeps its plan."""
    if not parts.stored and isinstance(parts, AutoAssembly):
        return parts.planned(seconds, began)
    if not parts.stored:
        _checked_rounds(parts, out)
        return planning.planned(parts, seconds, began)
    kept = ["plan"] if parts.config.exact_budget else ["plan", "budget"]
    return updated(parts.config, {name: parts.stored[name] for name in kept if name in parts.stored})


def _has_expired(parts: Assembly, out: Path) -> bool:
    """Searching on after the time limit would change the finalists under a half-done training."""
    if parts.config.time_limit is None or parts.stored.get("budget") != parts.config.budget:
        return False
    return read_summary(out).get("stopped") == "time limit"


def _needs_vae(config: Config) -> bool:
    return config.searcher == "e2nas" or config.proposal.encoder == "vae"


def _checked_rounds(parts: Assembly, out: Path) -> Rounds:
    """Make everything that can refuse a setting, before any long work. An untrained VAE stands in for the run's."""
    config = parts.config
    require_positive(confirm_share=config.confirm_share, vae_steps=config.e2nas.vae_steps)
    if config.e2nas.vae is not None and not (out / "vae.npz").exists():
        load_vae(config.e2nas.vae, parts.space)
    if not _needs_vae(config):
        return _rounds(parts, None)
    vae = e2nas.GraphVAE(parts.space, hidden=1)
    return _rounds(parts, (vae, jax.jit(vae.init)(jax.random.key(0))))


def _rounds(parts: Assembly, trained: tuple[e2nas.GraphVAE, Parameters] | None) -> Rounds:
    config, options = parts.config, {}
    if trained is not None:
        vae, weights = trained
        if config.searcher == "e2nas":
            return rounds_of(_latent_search(parts, vae, weights), parts.data, config.budget)
        options["encoder"] = functools.partial(vae.encode, weights)
    cost = parts.cost(config.pareto) if config.pareto else None
    composed = compose(parts.searcher(cost, **options), with_cost(parts.evaluator(), cost))
    return rounds_of(composed, parts.data, config.budget, workers=config.workers)


def _latent_search(parts: Assembly, vae: e2nas.GraphVAE, weights: Parameters) -> e2nas.LatentSearch:
    trainer, given = parts.searching, parts.config.e2nas
    search = e2nas.latent_search(
        trainer.task,
        trainer.recipe,
        vae,
        weights,
        gamma=given.gamma,
        b=given.b,
        epsilon=given.epsilon,
        rate=given.rate,
        within=parts.feasible,
        lowering=trainer.lowering,
        deployed=parts.final.task.network,
    )
    return search._replace(steps_per_dispatch=parts.config.plan.dispatch or search.steps_per_dispatch)


def _first_of_each(result: Result) -> dict[str, Trial]:
    """Each architecture's best trial, best first. E2NAS may score one twice."""
    best: dict[str, Trial] = {}
    for trial in result.ranked:
        best.setdefault(trial.arch, trial)
    return best


def _confirm(session: Session, parts: Assembly, result: Result) -> list[Row]:
    """Train the best few cells alone, all with one seed."""
    config = parts.config
    finalists = list(_first_of_each(result).values())[: config.confirm]
    if not finalists:
        return []
    archs = np.array([parts.space.parse(trial.arch) for trial in finalists])
    key, steps = key_for(config, "confirm"), math.ceil(config.confirm_share * parts.final_steps)
    jobs = [Job(arch[None], key, steps) for arch in archs]
    results, _ = train_each(session, f"confirm-{digest(archs)}", "Confirming", parts.final, jobs, parts.data)
    counts = {name: count for name, count in scoring_of(parts.final.task, parts.data).items() if "examples" in name}
    return [
        {"kind": "confirmed", "trial": trial.trial, "arch": trial.arch, **row, **counts}
        for trial, (row,) in zip(finalists, results, strict=True)
    ]


def _with_winner(session: Session, result: Result, confirmed: list[Row]) -> Row:
    """What the confirming trainings add to `result.json`."""
    if not confirmed:
        return {}
    session.write("remeasured.csv", write_csv, result.references + confirmed)
    finite = [row for row in confirmed if math.isfinite(row["score"])]
    if not finite:
        return {"confirmed": confirmed}

    def place(row: Row) -> tuple[float, ...]:
        if "rung" in row:
            return -row["rung"], -row["signal"]
        return row["score"] if result.minimize else -row["score"], row["loss"]

    winner = min(finite, key=place)
    estimated = _first_of_each(result)[winner["arch"]]
    costs = {name: estimated.columns[name] for name in ("params", "macs")}
    return {"best": winner | costs | {"estimate": estimated.score}, "confirmed": confirmed}
