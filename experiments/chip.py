"""Standalone C in QEMU: beside TFLite Micro with CMSIS-NN, and beside its predicted costs.

`--fit` writes the prices.
"""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

from experiments import boards
from experiments.records import parser, print_table, remembered
from nasjax.costs.chip import prices
from nasjax.data.dataset import SignalSource
from nasjax.export import files, timing
from nasjax.export.c import source
from nasjax.families import FAMILIES
from nasjax.models.model import Model
from nasjax.spaces.front_ends import FrontEnd
from nasjax.spaces.recognition import notation_of, recognise
from nasjax.spaces.subnetworks import SubNetworks
from nasjax.strategies.outlines import Outline, arch_of

#: Instructions and arena of these networks' TFLite files under TFLite Micro of August 2026, with CMSIS-NN of July 2026.
CMSIS_NN = {
    "32px | stem 16 | 1x plain3 32 pool | 2x separable5 64 stride": (8_212_320, 24_724),
    "32px | stem 14 stride | 1x separable5 32 | 1x inverted3 60 pool | 1x residual3 22 stride | 1x plain5 14": (
        5_129_040,
        18_468,
    ),
    "32px | stem 11 stride | 1x inverted3 11 | 1x separable3 11 stride | 1x inverted5 28 | 1x plain3 68 pool": (
        4_128_960,
        24_948,
    ),
    "24px | stem 48 stride | 1x separable3 40 | 1x separable3 36 | 1x residual5 14 stride": (4_463_840, 21_972),
    "16px | stem 20 stride | 1x residual3 44 pool | 1x inverted5 10 | 1x plain3 12 pool": (1_894_000, 16_980),
    "128 steps | stem 28 | 1x inverted9 10 pool | 1x separable5 28 | 2x inverted5 20 stride | 1x plain9 26": (
        3_570_440,
        20_660,
    ),
    "128 steps | stem 68 | 1x residual9 22 | 1x residual5 10 pool": (6_528_040, 18_868),
    "128 steps | stem 14 stride | 1x plain9 26 pool | 1x separable9 36 stride | 2x residual9 30 pool": (
        1_189_160,
        7_508,
    ),
}
#: On what the fits leave, so that flash and RAM are never under the truth.
_CODE_MARGIN, _STACK_MARGIN = 1.01, 64


def untrained(text: str, shape: tuple[int, int, int], classes: int = 10, rate: float | None = None) -> Model:
    """With a `rate` it is for sound."""
    family, space = FAMILIES[notation_of(text)], recognise([text])
    sizes = family.published._replace(channels=4, cells=1, classes=classes, input_shape=shape)
    signal = SignalSource(shape[1], rate=rate, sound=rate is not None) if shape[0] == 1 else None
    return timing.untrained(family.make_network(space, sizes), space.parse(text), signal)


def _convnet(rng: np.random.Generator, first: str, is_signal: bool) -> str:
    stages, halvings = [], 0
    for _ in range(rng.integers(1, 5)):
        block, size = (
            rng.choice(["plain", "residual", "separable", "inverted"]),
            rng.choice([5, 9] if is_signal else [3, 5]),
        )
        dilation, reduction = rng.choice(["", "", "d2", "d4"]) if is_signal else "", rng.choice(["", "stride", "pool"])
        reduction, halvings = (reduction, halvings + bool(reduction)) if halvings < 2 else ("", halvings)
        stages.append(f"{rng.choice([1, 1, 2, 3])}x {block}{size}{dilation} {rng.integers(4, 41)} {reduction}".strip())
    return " | ".join([first, f"stem {rng.integers(4, 33)}{rng.choice(['', ' stride'])}", *stages])


def random_models(seed: int) -> Iterator[Model]:
    """For images, sensors and sound; then a pretrained network's part or a cell."""
    rng = np.random.default_rng(seed)
    while True:
        side, classes = int(rng.integers(14, 41)), int(rng.integers(2, 21))
        yield untrained(
            _convnet(rng, f"{side}px", False), (side, int(rng.integers(12, side + 1)), int(rng.choice([1, 3]))), classes
        )
        length, channels = int(rng.integers(64, 300)), int(rng.choice([1, 3, 6]))
        front = FrontEnd(
            length // int(rng.choice([1, 1, 2])),
            0,
            str(rng.choice(["", "differences", "only differences", "magnitude"])),
        )
        front = FrontEnd(length, 0, "", 16, 4, "bands", 6, "log") if rng.random() < 0.15 else front
        yield untrained(_convnet(rng, str(front), True), (1, length, channels), classes)
        rate, share = int(rng.choice([8000, 16000, 16000, 44100])), int(rng.choice([1, 2]))
        frame, steps = 2 ** int(rng.integers(7, 10)), min(rate, 16000) // 2 // share
        front = FrontEnd(
            steps,
            0,
            "",
            frame,
            int(rng.choice([80, 160])),
            "mel",
            int(rng.choice([16, 24])),
            str(rng.choice(["log", "root"])),
        )
        yield untrained(_convnet(rng, str(front), True), (1, rate // 2, 1), classes, rate)
        if rng.random() < 0.7:
            space = SubNetworks(
                str(rng.choice(["mobilenetv3_small_100", "mobilenetv3_small_050", "resnet18"])), (2 * side,)
            )
            outline = Outline(0, int(rng.integers(2, 8)), str(rng.choice(["none", "all"])))
            text = space.format(arch_of(space, outline, int(rng.integers(4 if space._blueprint.is_inverted else 1))))
            yield untrained(text, (2 * side, 2 * side, 3), classes)
        else:
            space = FAMILIES[str(rng.choice(["nasnet", "nb201"]))].space()  # type: ignore[assignment]
            yield untrained(
                space.format(rng.integers(1, np.maximum(space.sizes, 2)) % space.sizes), (16, 16, 3), classes
            )


def noise_for(model: Model, count: int = 1) -> np.ndarray:
    values = np.random.default_rng(0).normal(size=(count, *model.shape))
    if model.signal is None:
        return np.clip(128 + 50 * values, 0, 255).astype(np.uint8)
    return (3000 * values).astype(np.int16) if model.signal.sound else values.astype(np.float32)


def on_a_board(model: Model, target: str, level: str = "-O2", clang: str = "") -> boards.Measured:
    """A sound's memory and stack are those of its stream."""
    with tempfile.TemporaryDirectory() as folder:
        files.write(model, "c", files.Built(files.unchecked(model, "c")), Path(folder, "model.c"))
        run = boards.measured(Path(folder), target, noise_for(model), level=level, clang=clang)
        if model.signal is None:
            return run
        pushed = boards.measured(Path(folder), target, noise_for(model), True, level, clang)
    arena = pushed.arena if model.signal.sound else max(run.arena, pushed.arena)
    return run._replace(arena=arena, stack=max(run.stack, pushed.stack), wrong=run.wrong + pushed.wrong)


def predicted_for(model: Model, target: str) -> prices.Costs:
    return prices.costs_of(source.program_of(model), target, source.text_bytes(model))


def _fitted(counts: list[Any], truths: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
    """With the least relative error, and what that leaves."""
    names = sorted({name for own in counts for name in own if own[name]})
    table = np.array([[own[name] for name in names] for own in counts]) / truths[:, None]
    found = nnls(table / table.max(axis=0), np.ones(len(table)), maxiter=10_000)[0] / table.max(axis=0)
    return dict(zip(names, found.round(3).tolist(), strict=True)), truths * (1 - table @ found)


def with_either_compiler(model: Model, target: str) -> boards.Measured:
    """Take GCC's instructions, and the larger of both compilers' flash and stack."""
    gcc, clang = on_a_board(model, target), on_a_board(model, target, clang=boards.CLANG)
    return gcc._replace(flash=max(gcc.flash, clang.flash), stack=max(gcc.stack, clang.stack))


def fit(count: int, out: Path) -> None:
    models, found = [model for model, _ in zip(random_models(0), range(count), strict=False)], {}
    programs = list(map(source.program_of, models))
    for target in sorted({each.code for each in prices.TARGETS.values()}):
        runs = [
            boards.Measured._make(remembered(out, f"chip-{target}-{at}", with_either_compiler, model, target))
            for at, model in enumerate(models)
        ]
        data = [prices.data_of(own) + source.text_bytes(model) for own, model in zip(programs, models, strict=True)]
        code, left = _fitted(list(map(prices.code_of, programs)), np.array([run.flash for run in runs]) - data)
        code = {
            name: round(_CODE_MARGIN * (price + 1.3 * left.max() * (name == "core"))) for name, price in code.items()
        }
        work, _ = _fitted(list(map(prices.work_of, programs)), np.array([run.instructions for run in runs]))
        stack = {
            name: _STACK_MARGIN
            + max(run.stack for run, own in zip(runs, programs, strict=True) if own.is_signal == is_signal)
            for name, is_signal in (("image", False), ("signal", True))
        }
        found[target] = {"code": code, "work": work, "stack": stack}
    prices.PRICES.write_text(json.dumps(found, indent=1) + "\n")


def beside_cmsis_nn() -> None:
    rows, ratios = [], []
    for text, (instructions, arena) in CMSIS_NN.items():
        model = untrained(text, (1, 128, 6), 6) if "steps" in text else untrained(text, (int(text[:2]),) * 2 + (3,))
        with tempfile.TemporaryDirectory() as folder:
            files.write(model, "c", files.Built(files.unchecked(model, "c")), Path(folder, "model.c"))
            run = boards.measured(Path(folder), "cortex-m4", noise_for(model))
        ratios.append((run.instructions / instructions, (run.arena + run.stack) / arena))
        sizes = f"{run.instructions:,} ({ratios[-1][0]:.2f})", f"{run.arena + run.stack:,} ({ratios[-1][1]:.2f})"
        rows.append(
            [f"`{text}`".replace("|", "\\|"), *sizes, f"{run.flash - prices.data_of(source.program_of(model)):,}"]
        )
    rows.append(["Geometric mean", *(f"{each:.2f}" for each in np.exp(np.log(ratios).mean(axis=0))), ""])
    print_table(["Network", "Instructions", "Arena and stack", "Code"], rows)


def predicted(count: int, seed: int) -> None:
    rows = []
    for target, clang in itertools.product(prices.TARGETS, ("", boards.CLANG)):
        ratios = []
        for model, _ in zip(random_models(seed), range(count), strict=False):
            run = on_a_board(model, target, clang=clang)
            ratios.append(np.divide(predicted_for(model, target), (run.flash, run.arena + run.stack, run.instructions)))
        ranges = (f"{own.min():.3f} to {own.max():.3f}" for own in np.transpose(ratios))
        rows.append([target, "Clang" if clang else "GCC", *ranges])
    print_table(["Predicted over true", "Compiler", "Flash", "RAM", "Instructions"], rows)


def main() -> None:
    arguments = parser(__doc__, seeds=30)
    arguments.add_argument("--fit", type=int, help="to so many random networks")
    given = arguments.parse_args()
    if given.fit:
        return fit(given.fit, given.out)
    beside_cmsis_nn()
    predicted(given.seeds, 7001)


if __name__ == "__main__":
    main()
