"""What `search` and `train` do with a pretrained language model: prune it, search its cuts, and distil the winner."""

import contextlib
import dataclasses
import functools
import gc
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nasjax.commands.assembling import make_searcher, recipe_of, with_searcher_defaults
from nasjax.commands.folders import absolute, open_session, stored_plan
from nasjax.commands.language_model_plan import Shares, require_memory, work_for
from nasjax.commands.summary import RunResult
from nasjax.core.network import Parameters
from nasjax.data.corpus import Corpus, load_corpus, remembered
from nasjax.errors import InputError, LimitError, unknown
from nasjax.identity import digest_of
from nasjax.kernels.lowering import require_precision
from nasjax.language.checkpoints import Checkpoint, load_checkpoint
from nasjax.language.cuts import Cuts, UniformCuts
from nasjax.language.decoder import KINDS
from nasjax.language.descent import descend
from nasjax.language.distilling import Distillation, Lessons, Student
from nasjax.language.products import rounded
from nasjax.language.pruning import Pruned, prune
from nasjax.memory import release_memory
from nasjax.models.language_model import LanguageModel
from nasjax.runs.jobs import Job, train_each
from nasjax.runs.running import run_stage, run_stages
from nasjax.runs.session import Session
from nasjax.settings.config import Config
from nasjax.settings.overrides import updated
from nasjax.settings.plan import Plan, Request
from nasjax.storage.result import Result, read_summary
from nasjax.storage.writing import Row
from nasjax.strategies.language_models import PIECES, Shrinking
from nasjax.strategies.strategy import TRIALS, Findings, Stage
from nasjax.training.trainer import Trainer


class _Inputs(NamedTuple):
    config: Config
    checkpoint: Checkpoint
    corpus: Corpus
    space: Cuts


def _read(config: Config) -> _Inputs:
    """Refuse whatever can be refused before the weights are fetched."""
    if config.deploy not in (None, "transformers"):
        raise unknown("kind of file for a language model", config.deploy, ["transformers"])
    if config.pareto not in (None, "params", "macs"):
        raise unknown("cost of a language model", config.pareto, ["params", "macs"])
    require_precision(config.precision)
    if config.command == "search" and not (config.max_params or config.max_macs or config.pareto):
        raise InputError("Say how small the language model is to be, with --max-params or --max-macs, or add --pareto.")
    config = updated(
        with_searcher_defaults(config), {name: absolute(getattr(config, name)) for name in ("data", "pretrained")}
    )
    checkpoint, limits = (
        load_checkpoint(config.pretrained),
        {"max_params": config.max_params, "max_macs": config.max_macs},
    )
    space = (UniformCuts if config.deploy else Cuts)(checkpoint.design, **limits, any_size=bool(config.pareto))
    if config.arch and not space.allows(space.parse(config.arch)):
        raise LimitError(f"{config.arch} is over the limits, or is not what --deploy transformers can state.")
    require_memory(space)
    length = min(config.input.length, checkpoint.design.context)
    return _Inputs(config, checkpoint, load_corpus(config.data or "", checkpoint.tokenizer, length=length), space)


@contextlib.contextmanager
def _progress(session: Session, title: str) -> Iterator[Callable[[float], None]]:
    """Show the share of some work that keeps no checkpoint."""
    with dataclasses.replace(session, directory=None).phase("", title, 100) as phase:
        yield lambda share: phase.bar.update(round(100 * share))


def _searched(
    session: Session, inputs: _Inputs, plan: Plan, steps: int, model: Pruned
) -> tuple[Result, np.ndarray, Row]:
    config, found = inputs.config, dict[str, Result]()

    def run_one(stage: Stage) -> Findings:
        found[stage.name] = (findings := run_stage(session, stage)).result
        return findings

    def improved(template: np.ndarray) -> Iterator[np.ndarray]:
        cuts = descend(inputs.space, model, template, precision=config.precision)
        with _progress(session, "Following the loss's slopes") as show:
            for step, cut in enumerate(itertools.islice(cuts, steps), 1):
                show(step / steps)
                yield cut

    searcher, lanes = functools.partial(make_searcher, config), config.search.lanes
    descent = improved if steps else None
    strategy = Shrinking(inputs.space, searcher, plan.budget, lanes, config.pareto, config.precision, descent)
    arch = run_stages(strategy.search(model, jax.random.key(config.seed)), run_one)
    result, templates = found[TRIALS], found["templates"]
    best = next((trial for trial in result.ranked if trial.arch == inputs.space.format(arch)), None)
    rows = {"best": best and best.as_row(), "template": templates.best and templates.best.as_row()}
    return result, arch, result.summary() | rows


def _distilled(
    session: Session, shares: Shares, lessons: Lessons, arch: np.ndarray, weights: Parameters, ends_at: float | None
) -> tuple[Parameters, int]:
    """Train for the work that is left, or until `ends_at`, but for no more than the settings' steps or epochs."""
    final, student = shares.config.final, Student(shares.space, tuple(arch.tolist()))
    most = final.steps or math.ceil((final.epochs or 1) * len(lessons.train) / final.batch_size)
    packed = jax.tree.map(lambda leaf: leaf[None], student.pack(weights))
    job = Job(arch[None], jax.random.fold_in(jax.random.key(shares.config.seed), 2), most, packed)
    if shares.steps < most and not final.steps:
        job = job._replace(steps=shares.steps, ends_at=ends_at, most_steps=most)
    task = Distillation(student, final.batch_size, shares.length, shares.config.precision)
    trainer = Trainer(task, recipe_of(final))  # type: ignore[arg-type]
    _, training = train_each(session, f"final-{digest_of(arch)}", "Distilling", trainer, [job], lessons)
    trained = student.unpack(jax.tree.map(lambda leaf: np.asarray(leaf)[0], training.state.weights))
    return weights | trained, int(training.step)


def _tested(session: Session, model: LanguageModel, splits: dict[str, np.ndarray], ends_at: float) -> Row:
    """Score the validation split whole. The test stops at `ends_at`, unless it has had less time than that took."""
    facts: Row = {"pretrained": model.pretrained}
    seconds, began = math.inf, time.monotonic()
    for name, pieces in splits.items():
        with _progress(session, f"Scoring the {name} split") as show:
            score, interval, examples = model.perplexity(pieces, show, seconds=seconds)
        seconds = max(ends_at - time.monotonic(), time.monotonic() - began)
        facts |= {f"{name}_perplexity": score, f"{name}_interval": interval, f"{name}_examples": examples}
    scored = dataclasses.replace(model, **{f"{name}_score": facts[f"{name}_perplexity"] for name in splits})
    session.write("model.npz", scored.save)
    return facts


def shrink(request: Request, out: Path, progress: bool, began: float) -> RunResult:
    """Run or resume a search of a language model, or the training of one of its cuts."""
    config, checkpoint, corpus, space = inputs = _read(request.config)
    stored = stored_plan(out)
    shares = Shares(config, space, corpus, (stored and stored.work_seconds) or work_for(config, space, began))
    plan = stored or shares.plan(checkpoint.digest)
    if plan.weights_digest != checkpoint.digest:
        raise InputError(f"{out} began from other weights than {config.pretrained} has now. Use another folder.")
    plan = dataclasses.replace(plan, budget=config.budget or plan.budget)
    expired = stored == plan and read_summary(out).get("stopped") == "time limit"
    # A model that was distilled is never replaced by one that is not.
    has_trained = any((out / "checkpoints").glob("final-*"))
    trains, descents = config.train or has_trained, 0 if has_trained and stored == plan else shares.descents
    counts = ", ".join(f"{pieces[:, 1:].size:,} {name}" for name, pieces in corpus._asdict().items())
    overview = f"Tokens: {counts}", f"From {checkpoint.origin}."

    with open_session(config, plan, corpus, out, progress, overview) as session:
        session.facts |= {"measure": "perplexity", "scored_examples": PIECES * shares.length}
        session.facts |= {"deploy": config.deploy} if config.deploy else {}
        with _progress(session, "Ordering the units") as show:
            pruned = prune(checkpoint, shares.for_pruning, corpus.validation, show, precision=config.precision)
        if config.arch:
            result, arch, summary = Result([], "budget", True), space.parse(config.arch), Row(minimize=True)
        else:
            deadline = plan.search_seconds and began + plan.search_seconds
            timed = dataclasses.replace(session, deadline=deadline, expired=expired)
            result, arch, summary = _searched(timed, inputs, plan, descents, pruned)
            session.publish(summary)

        weights, steps = jax.device_get(pruned.cut(space.counts(arch))), 0
        teacher = pruned.weights | {kind: rounded(pruned.weights[kind], config.precision) for kind in KINDS}
        lessons = Lessons(jnp.asarray(corpus.train), pruned.validation, teacher, pruned.chances)
        # The factors and the search's caches would otherwise lie beside the optimiser's state.
        del pruned
        gc.collect()
        release_memory()
        if trains:
            ends_at = None if stored else shares.end_of_training(began)
            weights, steps = _distilled(session, shares, lessons, arch, weights, ends_at)

        seen = remembered(corpus.train if trains else shares.for_pruning)
        model = LanguageModel(space.counts(arch), weights, checkpoint.files, checkpoint.origin, shares.length, seen)
        scores = _tested(session, model, shares.for_scoring, math.inf if stored else shares.end_of_scoring(began))
        facts = space.costs(arch)._asdict() | {"steps": steps} | scores
        winner = {"arch": model.arch, "score": facts["validation_perplexity"], "kind": "confirmed"}
        summary = session.publish(summary | {"best": summary.get("best") or winner} | facts)
    return RunResult.of(result, config, out, summary)
