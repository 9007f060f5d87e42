"""A run's graph VAE: trained with checkpoints and saved, or taken from an earlier run."""

import functools
import os
from pathlib import Path

import jax
import numpy as np
from jax import Array

from nasjax.e2nas import vae_fitting
from nasjax.e2nas.vae import GraphVAE
from nasjax.errors import InputError
from nasjax.networks.network import Parameters
from nasjax.runs.model import load_tree, save_tree
from nasjax.runs.session import Session
from nasjax.spaces.space import Space

_STEPS_PER_DISPATCH = 100


def load_vae(source: str | os.PathLike[str], space: Space) -> tuple[GraphVAE, Parameters]:
    """The VAE of a run folder, or of a `vae.npz` file, with its weights."""
    path = Path(source).expanduser()
    header, weights = load_tree(path / "vae.npz" if path.is_dir() else path, ["vae"], "a VAE")
    if header["space"] != repr(space):
        raise InputError(f"The VAE in {source} is of {header['space']}, not of {space!r}.")
    return GraphVAE(space, header["hidden"], header["latent"]), weights


def obtain_vae(
    session: Session, space: Space, key: Array, steps: int, source: str | None
) -> tuple[GraphVAE, Parameters]:
    if session.directory is not None and (session.directory / "vae.npz").exists():
        return load_vae(session.directory, space)
    vae, weights = load_vae(source, space) if source else _train(session, GraphVAE(space), key, steps)
    session.write(
        "vae.npz", save_tree, {"kind": "vae", "space": repr(space), "hidden": vae.hidden, "latent": vae.size}, weights
    )
    return vae, weights


def _train(session: Session, vae: GraphVAE, key: Array, steps: int) -> tuple[GraphVAE, Parameters]:
    start, advance, finish = (
        functools.partial(part, vae) for part in (vae_fitting.start, vae_fitting.advance, vae_fitting.finish)
    )
    advance_compiled = jax.jit(advance)
    with session.stage("vae", "Training the VAE", steps) as stage:
        fitting, _ = stage.resume(start, key, steps, record={})
        while int(fitting.step) < steps:
            fitting = advance_compiled(fitting, np.int32(_STEPS_PER_DISPATCH))
            stage.step(fitting, {}, int(fitting.step))
    return vae, jax.device_get(jax.jit(finish)(fitting))
