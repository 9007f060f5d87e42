"""What `train` does, and what a search does with its winner."""

import math
from pathlib import Path

from nasjax.errors import InputError
from nasjax.runs.jobs import Job
from nasjax.runs.session import Session
from nasjax.runs.training import train_final
from nasjax.settings.config import Config
from nasjax.storage.formats import FORMAT
from nasjax.storage.writing import Row, write_json
from nasjax.workflows.assembling import assemble
from nasjax.workflows.assembly import Assembly
from nasjax.workflows.auto import AutoAssembly
from nasjax.workflows.opening import key_for


def deploy(session: Session, parts: Assembly, text: str, ends_at: float | None = None) -> Row:
    """Train an architecture in full and write `model.npz`. Returns its costs and scores."""
    arch, measure = parts.space.parse(text), parts.measure
    job = Job(arch[None], key_for(parts.config, "final"), parts.steps_for(arch), ends_at=ends_at)
    model, steps = train_final(session, parts.trainer_for(arch), job, parts.final_data)
    if math.isfinite(model.validation_score):
        session.write("model.npz", model.save)
    facts = model.network.costs(arch)._asdict() | {"steps": steps}
    if isinstance(parts, AutoAssembly):
        facts["augmentation"] = parts.augmentation(arch)
    return facts | {f"validation_{measure}": model.validation_score, f"test_{measure}": model.test_score}


def train(config: Config, out: Path, progress: bool = False) -> Row:
    """Train `config.arch`, or resume that. Returns the content of `result.json`."""
    if config.arch is None or config.table is not None:
        raise InputError("Training needs an architecture and data: give a search's folder, or --arch and --data.")
    parts = assemble(config, out)
    arch = parts.space.format(parts.space.parse(config.arch))
    minimize = parts.final.task.minimize
    with parts.open(out, progress) as session:
        trained = deploy(session, parts.with_augmentation(session, parts.space.parse(arch)), arch)
        best = {"arch": arch, "score": trained[f"validation_{parts.measure}"], "kind": "confirmed"}
        summary = {"format": FORMAT, "minimize": minimize, "measure": parts.measure, "best": best} | trained
        session.write("result.json", write_json, summary)
    return summary
