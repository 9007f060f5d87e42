"""Count what each part of a search would do on an H100, without one. It needs the extra `cuda13`, and no PyTorch."""

import argparse
import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks import pallas_traffic
from benchmarks.counting import compile_for_h100, count
from nasjax import e2nas, modules, searchers
from nasjax.benchmarking.setups import RECIPE, SETUPS
from nasjax.core.space import fixed_archs
from nasjax.data import Text, from_arrays
from nasjax.language.decoder import Design, elastic
from nasjax.networks import ConvNetwork, Lowering, RecurrentNetwork
from nasjax.pretrained.network import SubNetwork
from nasjax.spaces import ConvNet, NASNet, Recurrent
from nasjax.spaces.subnetworks import SubNetworks
from nasjax.training import Classification, LanguageModelling, Recipe, supernet_step
from nasjax.training.trainer import Trainer

_KEY, _TRIALS = jax.random.key(0), 100
_CONVNETS = (
    "32px | stem 16 | 2x residual3 16 stride | 2x separable5 48 pool | 1x plain3 48 pool",
    "32px | stem 16 | 1x plain3 24 pool | 2x inverted3 32 stride | 2x separable3 64 pool",
)


class Case(NamedTuple):
    """A function with its arguments, of which it may overwrite the first."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def _images(side: int) -> Any:
    pixels, labels = np.random.default_rng(0).integers(0, 256, (200, side, side, 3), np.uint8), np.arange(200) % 10
    return from_arrays(pixels[64:], labels[64:], validation=(pixels[:64], labels[:64]))


def _supernet(name: str, lanes: int, lowering: Lowering) -> Case:
    setup = SETUPS[name]
    step = supernet_step(setup.task(), RECIPE.optimiser(), lowering=lowering)
    return Case(step.update, (jax.eval_shape(lambda: step.init(_KEY, lanes)), setup.archs(lanes), setup.examples()))


def _round(make: Callable[..., searchers.Searcher], lanes: int, lowering: Lowering) -> Case:
    """The proposals of one round on NASNet's cells, after 100 trials."""
    searcher = make(NASNet())
    archs = jax.vmap(searcher.space.sample)(jax.random.split(_KEY, _TRIALS))
    told = searchers.Batch(archs, jnp.ones(_TRIALS, bool)), jnp.linspace(0.5, 0.9, _TRIALS)
    return Case(searcher.ask, (searcher.tell(searcher.init(_KEY), *told),))


def _e2nas(lanes: int, lowering: Lowering) -> Case:
    task = SETUPS["nb201"]._replace(cells=1).task()
    vae = e2nas.GraphVAE(task.network.space)
    search = e2nas.latent_search(task, RECIPE, vae, vae.init(_KEY), lowering=lowering)
    return Case(search.step, (jax.eval_shape(search.init, _KEY), _images(32)))


def _one_step(task: Any, archs: np.ndarray, data: Any, recipe: Recipe, lowering: Lowering) -> Case:
    """With the drawing of its batch."""
    trainer = Trainer(task, recipe, lowering).for_arch(archs[0])
    advance = functools.partial(trainer.advance_alone, count=1)
    return Case(advance, (jax.eval_shape(trainer.start_alone, _KEY, archs), archs, data))


def _convnets(masked: bool, lanes: int, lowering: Lowering) -> Case:
    network = ConvNetwork(space=ConvNet((32,)), classes=10, input_shape=(32, 32, 3))
    archs = np.resize(
        [network.space.parse(text) for text in _CONVNETS], (lanes if masked else 1, len(network.space.sizes))
    )
    task = Classification(network.masked(archs) if masked else network, crop=4, flip=True, cutout=8, mixup=0.2)
    return _one_step(task, archs, _images(32), Recipe(steps=1000, method="muon"), lowering)


def _pretrained(lanes: int, lowering: Lowering) -> Case:
    network = SubNetwork(space=SubNetworks(sides=(128,)), classes=10, input_shape=(128, 128, 3))
    whole = np.array(network.space.sizes, np.int32)[None] - 1
    task = Classification(network, flip=True, zoom=0.3)
    return _one_step(task, whole, _images(128), Recipe(steps=1000, method="adam"), lowering)


def _recurrent(lanes: int, lowering: Lowering) -> Case:
    network, words = RecurrentNetwork(space=Recurrent(), hidden=850, vocabulary=10_000), np.arange(10**5) % 10_000
    archs = np.random.default_rng(0).integers(0, network.space.sizes, (lanes, len(network.space.sizes)), np.int32)
    data = Text(words, words, None, tuple(map(str, range(10_000))))
    return _one_step(LanguageModelling(network, batch_size=64), archs, data, RECIPE, lowering)


def _next_token(model: Callable[..., Any], pieces: Any) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(model(pieces[:, :-1]), pieces[:, 1:]).mean()


def _sandwich(design: Design, lanes: int, lowering: Lowering) -> Case:
    """A step of three networks that the largest teaches, on 8 pieces of 128 tokens. Every width has three choices."""
    heads, hidden = ([most // 4, most // 2, most] for most in (design.heads, design.hidden))
    network = elastic(design, (heads, hidden))
    task = modules.Task(network, _next_token, batch_size=8, distillation=0.5)
    step, archs = supernet_step(task, optax.adam(1e-4), lowering=lowering), fixed_archs(network.space, 3)
    return Case(
        step.update, (jax.eval_shape(lambda: step.init(_KEY, 3)), archs, (np.zeros((8, 129), np.int32), _KEY[None]))
    )


CASES: dict[str, Callable[[int, Lowering], Case]] = {
    **{name: functools.partial(_supernet, name) for name in SETUPS},
    "bonas": functools.partial(_round, searchers.bonas),
    "bonas-plus": functools.partial(_round, searchers.bonas_plus),
    "e2nas": _e2nas,
    "convnet": functools.partial(_convnets, False),
    "masked": functools.partial(_convnets, True),
    "pretrained": _pretrained,
    "recurrent": _recurrent,
    "gpt2": functools.partial(_sandwich, Design("gpt2", 50_257, 1024, 768, 12, 12, 64, 1, 3072, "gelu_new", 1e-5)),
    "llama-1b": functools.partial(
        _sandwich, Design("llama", 128_256, 8192, 2048, 16, 32, 64, 4, 8192, "silu", 1e-5, True, (1.0,) * 32)
    ),
}


def counted(name: str, lanes: int, lowering: Lowering) -> dict[str, Any]:
    case, began = CASES[name](lanes, lowering), time.process_time()
    program = compile_for_h100(case.function, *case.arguments, donate_argnums=0)
    counts = count(program)
    row: dict[str, Any] = counts._asdict() | {"case": name, "compile_seconds": time.process_time() - began}
    row["gigabytes"] = sum(counts.gigabytes.values())
    if name in SETUPS and len(counts.gigabytes) > 1:
        unread = pallas_traffic.unread_bytes(SETUPS[name], lowering) * lanes / 1e9
        row["touched_gigabytes"] = row["gigabytes"] - unread
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.h100", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--lanes", type=int, default=16, help="the networks in a step")
    parser.add_argument("--kernels", choices=("pallas", "xla"), help="by default Pallas")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    given, rows = parser.parse_args(), []
    if strangers := set(given.cases) - set(CASES):
        parser.error(f"unknown case {min(strangers)}. Choose from: {', '.join(CASES)}")
    lowering = Lowering(kernels=given.kernels, precision=given.precision).on("gpu")
    print(f"jax {jax.__version__}. These are a compiler's counts, not times.\n")
    print("| Case | Launches | GB of operands | GB touched | Memory, GB | Waits | Longest loop | Compiling, CPU s |")
    print("|---|---|---|---|---|---|---|---|")
    for name in given.cases or CASES:
        rows.append(row := counted(name, given.lanes, lowering))
        sizes = " | ".join(
            f"{row[key]:.3g}" if key in row else "" for key in ("gigabytes", "touched_gigabytes", "memory_gigabytes")
        )
        loops = f"{row['waits']} | {row['longest_loop']}"
        print(f"| `{name}` | {row['launches']:,} | {sizes} | {loops} | {row['compile_seconds']:.0f} |", flush=True)
        if given.json:
            given.json.write_text(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
