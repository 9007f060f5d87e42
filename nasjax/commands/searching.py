"""What `search` does: run a strategy's stages, and train the winner."""

import dataclasses
import functools
import time
from pathlib import Path

import jax

from nasjax import e2nas
from nasjax.commands import latency, table_search, time_limit
from nasjax.commands.assembling import Setup, Vae
from nasjax.commands.folders import open_session, stored_plan
from nasjax.commands.planning import opened, prepare
from nasjax.commands.summary import RunResult
from nasjax.commands.training import deploy
from nasjax.core.search import most_trials
from nasjax.models.scoring import scoring_of
from nasjax.models.weight_files import load_vae
from nasjax.runs.loop import check_budget, run_search
from nasjax.runs.one_shot import obtain_vae
from nasjax.runs.running import check_stage, run_stage, run_stages
from nasjax.runs.session import Session
from nasjax.settings.config import Config
from nasjax.settings.plan import Plan, Request
from nasjax.storage.folder import require_room
from nasjax.storage.older.runs import decided_earlier
from nasjax.storage.result import Result, read_summary
from nasjax.storage.writing import Row, write_csv
from nasjax.strategies.strategy import TRIALS, Choice, Findings, Stage, Stages


def search(request: Request, out: Path, progress: bool = False, began: float | None = None) -> RunResult:
    """Run or resume a search. `began` is when a time limit starts."""
    began = time.monotonic() if began is None else began
    if request.config.table is not None:
        return _search_table(request.config, out, progress, began)
    setup = prepare(request, out, began=began)
    config, space = setup.config, setup.problem.network.space
    setup = setup if setup.is_resumed or setup.plan.is_timed else setup.with_screening()
    if config.time_limit is not None and not setup.plan.is_timed and not setup.is_resumed:
        if setup.has_cells:
            # Timing cells takes a while, and a mistake in the settings should not wait for that.
            _begun(setup, out)
        setup = time_limit.planned(setup, began)
    # Searching on after the time limit would change the finalists under a half-done training.
    expired = stored_plan(out) == setup.plan and read_summary(out).get("stopped") == "time limit"
    stages, first = _begun(setup, out)
    if config.searcher != "hyperband":
        require_room(out / "trials.csv", setup.plan.budget)

    with opened(setup, out, progress) as session:
        seconds = setup.plan.search_seconds
        timed = dataclasses.replace(session, deadline=seconds and began + seconds, expired=expired)
        if config.needs_vae:
            vae = obtain_vae(timed, space, setup.methods().key("vae"), config.e2nas.vae_steps, config.e2nas.vae)
            stages, first = _begun(setup, out, vae)
        result, choice, decided = _through_the_stages(setup, timed, stages, first)
        for note in choice.notes if choice.arch is not None else ():
            session.say(note)
        summary = result.summary() | (decided or _winner(setup, result, choice))
        if "confirmed" in summary:
            session.write("remeasured.csv", write_csv, result.references + summary["confirmed"])
        if summary["best"] and config.max_latency:
            summary["best"] = _within_latency(session, setup, summary["best"])
        summary = session.publish(summary)
        if config.train and summary["best"]:
            summary = session.publish(
                summary | deploy(session, setup, choice, space.parse(summary["best"]["arch"]), began)
            )
    return RunResult.of(result, config, out, summary)


def _begun(setup: Setup, out: Path, vae: Vae | None = None) -> tuple[Stages[Choice], Stage]:
    """Have the strategy make its first stage, which refuses bad settings. An untrained VAE stands in for the run's."""
    config, space = setup.config, setup.problem.network.space
    if config.e2nas.vae is not None and not (out / "vae.npz").exists():
        load_vae(config.e2nas.vae, space)
    if config.needs_vae and vae is None:
        stand_in = e2nas.GraphVAE(space, hidden=1)
        vae = stand_in, jax.jit(stand_in.init)(jax.random.key(0))
    problem = dataclasses.replace(setup.problem, is_quick_enough=functools.partial(latency.fits, Session(out), setup))
    if setup.plan.screened:
        # The trials come second then, and must be checked before the screening.
        check_stage(next(setup.strategy(vae).search(problem, dataclasses.replace(setup.budget, screened=0))))
    stages = setup.strategy(vae).search(problem, setup.budget)
    check_stage(first := next(stages))
    return stages, first


def _through_the_stages(
    setup: Setup, session: Session, stages: Stages[Choice], first: Stage
) -> tuple[Result, Choice, Row]:
    """Give the trials and the choice. If an earlier release had chosen among these trials, give its rows too."""
    trials, decided = Result([], "running"), (session.directory and decided_earlier(session.directory)) or {}

    def run_one(stage: Stage) -> Findings:
        nonlocal trials, decided
        if stage.name != TRIALS:
            return run_stage(session, stage, setup.config.workers)
        session.facts |= _scoring(setup, stage)
        found = run_stage(session, stage, setup.config.workers)
        trials, decided = found.result, decided if decided.get("trials") == len(found.result.trials) else {}
        if not decided:
            return found
        winner = [trial for trial in trials.trials if trial.trial == decided["best"]["trial"]]
        return found._replace(result=dataclasses.replace(trials, trials=winner), is_settled=True)

    choice = run_stages(stages, run_one, first)
    return trials, choice, {name: decided[name] for name in ("best", "confirmed") if name in decided}


def _scoring(setup: Setup, stage: Stage) -> Row:
    task = setup.methods().trial.task
    if setup.prober is not None:
        task = dataclasses.replace(task, validation_size=setup.prober.validated)  # type: ignore[type-var]
    return scoring_of(task, stage.data)


def _winner(setup: Setup, result: Result, choice: Choice) -> Row:
    """Give what the choice adds to `result.json`: the winner's row, and those of the contest."""
    if choice.arch is None:
        return {}
    trials, text = (
        {trial.arch: trial for trial in reversed(result.ranked)},
        setup.problem.network.space.format(choice.arch),
    )
    rows = [{"kind": "confirmed", "trial": trials[row["arch"]].trial, **row} for row in choice.contest]
    last = next((row for row in reversed(rows) if row["arch"] == text and row["score"] == row["score"]), None)
    costs = {name: trials[text].columns[name] for name in ("params", "macs")}
    best = trials[text].as_row() if last is None else last | costs | {"estimate": trials[text].score}
    return {"best": best} | ({"confirmed": rows} if rows else {})


def _within_latency(session: Session, setup: Setup, best: Row) -> Row:
    space = setup.problem.network.space
    arch = latency.corrected(session, setup, space.parse(best["arch"]))
    if (text := space.format(arch)) != best["arch"]:
        best = best | {"arch": text, "scaled_from": best["arch"]} | setup.problem.counted(arch)
    return best | {"latency": latency.remembered(session, setup, arch)}


def _search_table(config: Config, out: Path, progress: bool, began: float) -> RunResult:
    config, composed, scores = table_search.assemble(config)
    plan = Plan(budget=check_budget(composed, config.budget))
    require_room(out / "trials.csv", most_trials(composed.searcher, plan.budget))
    with open_session(config, plan, (scores, table_search.identity(composed)), out, progress) as session:
        session.deadline = config.time_limit and began + config.time_limit
        result = run_search(session, composed, scores, plan.budget, jax.random.key(config.seed)).result
    return RunResult.of(result, config, out, result.summary())
