"""Start-up, memory, and how they and the step grow."""

import functools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import jax
import numpy as np

import nasjax
from nasjax.benchmarking.setups import SETUPS, Stepper
from nasjax.benchmarking.timing import Row, interleaved, timed
from nasjax.training import Recipe


def _process(who: str, setup: str, cache: str) -> Row:
    settings = os.environ | {"XDG_CACHE_HOME": cache, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    settings.pop("JAX_COMPILATION_CACHE_DIR", None)
    began, command = time.time(), [sys.executable, "-m", "benchmarks.first_step", who, setup]
    report = json.loads(subprocess.run(command, env=settings, check=True, stdout=subprocess.PIPE).stdout)
    return {
        "first": report["ends"][0] - began,
        "second": np.diff(report["ends"]).item(),
        "gigabytes": report["gigabytes"],
    }


def _beside(name: str, measure: str, ours: Row, peer: Row) -> Row:
    memory = {"gigabytes": ours["gigabytes"], "peer_gigabytes": peer["gigabytes"]}
    return {"name": name, "seconds": ours[measure], "peer_seconds": peer[measure], **memory}


def start() -> Iterator[Row]:
    """From the start of a process to the end of its first 8-cell step, and the host's peak memory."""
    with tempfile.TemporaryDirectory() as cache:
        cold, peer, warm = (_process(who, "nasnet-8-cells", cache) for who in ("ours", "torch", "ours"))
    yield from (_beside("start-cold", "first", cold, peer), _beside("start-warm", "first", warm, peer))


def paper() -> Iterator[Row]:
    """The second step at 36 channels, 20 cells and batch 128."""
    with tempfile.TemporaryDirectory() as cache:
        yield _beside("paper", "second", *(_process(who, "paper", cache) for who in ("ours", "torch")))


def depth() -> Iterator[Row]:
    """Tracing and compiling."""
    for cells in (8, 20):
        jax.clear_caches()
        stepper = Stepper(SETUPS["nasnet-8-cells"]._replace(cells=cells))
        yield {"name": f"compile-{cells}-cells", "seconds": timed(stepper.compile), "peer_seconds": None}


def pixels() -> Iterator[Row]:
    """A step of 3 cells, as the image grows."""
    setups = {f"pixels-{side}": SETUPS["nasnet-3-cells"]._replace(side=side) for side in (32, 64, 128)}
    contenders = {name: functools.partial(Stepper(setup), setup.archs(2)[:, None]) for name, setup in setups.items()}
    for name, times in interleaved(contenders, calls=2).items():
        yield {"name": name, "seconds": float(np.median(times)), "peer_seconds": None}


def rounds() -> Iterator[Row]:
    """The peak memory of a search after 10 rounds and, resumed, after 50."""
    data = nasjax.data.load_images("digits")
    network = nasjax.networks.NASNetNetwork(
        space=nasjax.spaces.NASNet(), channels=8, cells=1, classes=10, input_shape=data.shape
    )
    evaluator = nasjax.evaluators.shared(
        nasjax.training.Classification(network, batch_size=32), Recipe(steps=10), fine_tuning=0
    )
    search = nasjax.compose(nasjax.searchers.random(network.space, batch=1), evaluator)
    with tempfile.TemporaryDirectory() as directory:
        for count in (10, 50):
            seconds = timed(
                functools.partial(nasjax.run, search, data, key=jax.random.key(0), budget=count, directory=directory)
            )
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            yield {"name": f"rounds-{count}", "seconds": seconds, "peer_seconds": None, "gigabytes": peak}
