"""What `train` does, and what a search does with its winner."""

import time
from pathlib import Path

import numpy as np

from nasjax.data.images import Images
from nasjax.errors import InputError
from nasjax.runs.jobs import Job
from nasjax.runs.session import Session
from nasjax.runs.training import train_final
from nasjax.settings.config import Config
from nasjax.storage.formats import FORMAT
from nasjax.storage.writing import Row, write_json
from nasjax.workflows import continuing
from nasjax.workflows.assembling import assemble
from nasjax.workflows.assembly import Assembly
from nasjax.workflows.auto import AutoAssembly
from nasjax.workflows.deployment import limits_of, require_within
from nasjax.workflows.earlier import Earlier
from nasjax.workflows.opening import key_for


def deploy(session: Session, parts: Assembly, arch: np.ndarray, began: float, earlier: Earlier | None = None) -> Row:
    """Train an architecture in full and write `model.npz`. Returns its costs and scores."""
    trainer, data, key = parts.trainer_for(arch), parts.final_data, key_for(parts.config, "final")
    job, seen_before = Job(arch[None], key, parts.steps_for(arch), ends_at=parts.ends_at(arch, began)), None
    if earlier is not None and isinstance(data, Images):
        job = job._replace(weights=continuing.starting_weights(earlier.model, data, trainer, arch, key))
        seen_before = continuing.seen_by(earlier)
    model, measured = train_final(session, trainer, job, data, seen_before)
    facts = model.network.costs(arch)._asdict()
    if isinstance(data, Images):
        facts |= {"deploy": parts.deployment.format} | parts.deployment.counted(arch) | facts
    if parts.is_for_a_file:
        facts["latency"] = parts.deployment.latency(session, arch)
    if isinstance(parts, AutoAssembly):
        facts["augmentation"] = parts.augmentation(arch)
    scores = {f"validation_{parts.measure}": model.validation_score, f"test_{parts.measure}": model.test_score}
    return facts | measured | scores


def _require_within_limits(parts: Assembly, arch: np.ndarray) -> None:
    config = parts.config
    costs = parts.deployment.counted(arch) if parts.is_for_a_file else parts.network.costs(arch)._asdict()
    # A search's own winner comes with its prices. It was measured then, and a busy machine must not refuse it now.
    if config.max_latency and not config.latency_prices:
        (costs["latency"],) = parts.deployment.measure(arch)
    require_within(limits_of(vars(config)), costs)


def train(config: Config, out: Path, progress: bool = False, began: float | None = None) -> Row:
    """Train `config.arch`, or resume that. Returns the content of `result.json`. `began` starts a time limit."""
    began = time.monotonic() if began is None else began
    if config.arch is None or config.table is not None:
        raise InputError("Training needs an architecture and data: give a search's folder, or --arch and --data.")
    parts, earlier = assemble(config, out), None
    arch = parts.space.parse(config.arch)
    if config.start_from is not None:
        earlier, arch = Earlier(Path(config.start_from)), continuing.narrowed(parts.deployment, arch)
    if not parts.stored:
        _require_within_limits(parts, arch)
    with parts.open(out, progress) as session:
        trained = deploy(session, parts.with_augmentation(session, arch), arch, began, earlier)
        best = {"arch": parts.space.format(arch), "score": trained[f"validation_{parts.measure}"], "kind": "confirmed"}
        summary = {"format": FORMAT, "minimize": parts.final.task.minimize, **parts.facts, "best": best} | trained
        session.write("result.json", write_json, summary)
    return summary
