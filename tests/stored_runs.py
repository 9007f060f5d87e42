"""The runs in `fixtures/format-*`. `python -m tests.stored_runs FOLDER` writes those of a new format."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np
import optax

import nasjax
from nasjax.models.weight_files import save_vae
from nasjax.training import Classification, Recipe
from tests.helpers import BRIEF, TINY, cli, finish, patterns, start, table_text
from tests.language import made_up

TEXT = [
    *("--data", "book.txt", "--space", "recurrent", "--preset", "quick", "--set", "input.length=5"),
    *("--set", "cell.nodes=3", "--set", "search.hidden=4", "--set", "final.hidden=4"),
    *("--set", "search.steps=10", "--set", "final.steps=10"),
]
TABLE = ["--table", "table.csv", "--metric", "accuracy"]
COMMANDS = {
    "images": ["search", "--data", "images.npz", *TINY],
    "table": ["search", *TABLE, "--searcher", "evolution", "--budget", 8],
    "text": ["search", *TEXT, "--searcher", "random", "--budget", 2, "--batch", 2, "--confirm", 1],
    "auto": ["search", "--data", "images.npz", *BRIEF, "--max-params", 600],
    "built": ["table", "build", *TEXT, "--budget", 2],
    "compare": ["compare", *TABLE, "--searchers", "local,random", "--seeds", 2, "--budget", 6, "--max-params", 5000],
    "e2nas": [
        *("search", "--data", "images.npz", *TINY, "--searcher", "e2nas", "--budget", 3, "--confirm", 0),
        *("--vae", "vae.npz", "--no-train", "--set", "e2nas.rate=2", "--set", "sharing.screened=0"),
    ],
    "signals": [
        *("train", "--data", "signals.npz", "--signal", "--arch", "16 steps | stem 4 | 1x plain5 4"),
        *("--set", "final.steps=60", "--set", "auto.choose=[]"),
    ],
    "decoder": [
        *("search", "--pretrained", "gpt2", "--data", "words.txt", "--max-params", 6000, "--budget", 4, "--batch", 4),
        *("--searcher", "random", "--set", "input.length=8", "--set", "final.steps=4"),
    ],
    "stopped": ["search", "--data", "images.npz", *TINY, "--set", "checkpoint_seconds=0", "--confirm", 0, "--no-train"],
}
SPACE = nasjax.spaces.NASNet(["dil_conv_3x3", "skip_connect"])


def task():
    network = nasjax.networks.NASNetNetwork(space=SPACE, channels=2, cells=1, classes=3, input_shape=(6, 7, 3))
    return Classification(network, batch_size=32)


def python_run(directory, budget):
    small = nasjax.spaces.limit(SPACE, lambda arch: task().network.costs(arch).params, 560, name="parameters")
    evaluator = nasjax.evaluators.shared(task(), Recipe(steps=4))
    search = nasjax.compose(nasjax.searchers.random(small, batch=2), evaluator)
    data = nasjax.data.load_images("images.npz")
    return nasjax.run(search, data, key=jax.random.key(0), budget=budget, directory=directory)


def python_function(directory, budget):
    space = nasjax.spaces.limit(nasjax.spaces.Choices([[1, 2, 3], "abc"]), lambda arch: arch.sum(), 3)
    search = nasjax.compose(nasjax.searchers.local(space, batch=2), nasjax.evaluators.function(np.sum))
    return nasjax.run(search, key=jax.random.key(0), budget=budget, directory=directory)


def python_train(directory):
    arch, data = SPACE.sample(jax.random.key(0)), nasjax.data.load_images("images.npz")
    recipe = Recipe(steps=4, method=optax.adam(0.01))
    return nasjax.train(task(), recipe, arch, data, key=jax.random.key(0), directory=directory)


def _write_small_vae():
    """A run's own VAE is too large to keep. This one goes through the same writer."""
    vae = nasjax.e2nas.GraphVAE(SPACE, hidden=4)
    weights = nasjax.e2nas.fit_vae(vae, jax.random.key(0), steps=300)
    save_vae(Path("vae.npz"), vae, weights)


def _stop_inside_a_round():
    words = [Path("images.npz").resolve() if word == "images.npz" else word for word in COMMANDS["stopped"]]
    process = start(*words, "--out", Path("stopped").resolve())
    while not Path("stopped/trials.csv").exists():
        time.sleep(0.001)
    newest = max(int(path.name) for path in Path("stopped/checkpoints/search").iterdir() if path.name.isdecimal())
    while not Path(f"stopped/checkpoints/search/{newest + 1}").exists():
        time.sleep(0.001)
    process.terminate()
    finish(process, 128 + signal.SIGTERM)


def _trim():
    """Keep each stage's newest checkpoint, and nothing that names this machine."""
    for stage in Path().glob("*/checkpoints/*/"):
        for old in sorted(stage.iterdir(), key=lambda path: int(path.name))[:-1]:
            shutil.rmtree(old)
    for path in [*Path().glob("*/.lock"), *Path().glob("*/regret.png")]:
        path.unlink()
    for path in [*Path().rglob("config.toml"), *Path().rglob("commit_success.txt")]:
        path.write_text(path.read_text().replace(f"{Path.cwd()}{os.sep}", ""))


def write_missing():
    if not Path("images.npz").exists():
        np.savez_compressed("images.npz", **dict(zip(("images", "labels"), patterns(), strict=True)))
        Path("table.csv").write_text(table_text())
    Path("book.txt").write_text("the cat sat on the mat\nand a dog ran\n" * 20)
    if not Path("signals.npz").exists():
        labels = np.arange(90) % 3
        signals = np.random.default_rng(0).normal(size=(90, 16, 2)) * (1 + labels)[:, None, None]
        np.savez_compressed("signals.npz", x=signals.astype(np.float16), y=np.array(["idle", "walk", "run"])[labels])
        Path("words.txt").write_text(made_up.text())
        made_up.checkpoint_in(Path("gpt2"), "gpt2")
    _write_small_vae()
    for name, words in COMMANDS.items():
        if name == "stopped":
            _stop_inside_a_round()
        elif not Path(name).exists():
            cli(*words, "--out", name)
    python_run("python-run", 2)
    python_function("python-function", 4)
    python_train("python-train")
    if not Path("logits.json").exists():
        Path("logits.json").write_text(json.dumps(nasjax.load_model("images").logits(patterns()[0][:6]).tolist()))
    _trim()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    write_missing()
