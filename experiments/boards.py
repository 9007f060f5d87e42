"""Building a model's C for a Cortex-M, and running it in QEMU. The tests use this too."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

TOOLS = ("arm-none-eabi-gcc", "qemu-system-arm")
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")


class Board(NamedTuple):
    """Its SysTick counts once for every `tick` instructions."""

    flags: tuple[str, ...]
    machine: tuple[str, ...]
    tick: float


_ROOMY = ("-global", "nrf51-soc.sram-size=0x400000", "-global", "nrf51-soc.flash-size=0x400000")
BOARDS = {
    "cortex-m4": Board(("-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"), ("mps2-an386",), 40),
    "cortex-m7": Board(("-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"), ("mps2-an500",), 40),
    "cortex-m0": Board((), ("microbit", *_ROOMY), 62.5),
}


class Measured(NamedTuple):
    """`flash` has the library functions that the model needs. `wrong` is what its self-test counts."""

    flash: int
    arena: int
    stack: int
    instructions: int
    wrong: int
    outputs: np.ndarray


def lacking() -> list[str]:
    return [tool for tool in TOOLS if not shutil.which(tool)]


def _run(*words: object, folder: Path) -> str:
    done = subprocess.run(list(map(str, words)), cwd=folder, capture_output=True, text=True, timeout=1200)
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed: {done.stdout}{done.stderr}")
    return done.stdout


def measured(folder: Path, target: str, examples: np.ndarray, streams: bool = False, level: str = "-O2") -> Measured:
    """Of the folder's `model.c`, on examples of its input type. With `streams` they are pushed, and not run."""
    board, here = BOARDS[target], Path(__file__).parent.absolute() / "board"
    compiler = ["arm-none-eabi-gcc", f"-mcpu={target}", "-mthumb", *level.split(), *board.flags]
    (folder / "examples").write_bytes(examples.tobytes())
    _run(
        *compiler,
        "-std=gnu99",
        *STRICT,
        "-fdata-sections",
        "-ffunction-sections",
        "-DMODEL_SELF_TEST",
        "-c",
        "model.c",
        folder=folder,
    )
    kept = [f"-Wl,-u,model_{name}" for name in ("run", "input", "classes", "channels", "stream_push", "stream_reset")]
    _run(
        *compiler, "-nostartfiles", "-Wl,--gc-sections,-e,model_run", *kept, "model.o", "-o", "alone.elf", folder=folder
    )
    flash = sum(map(int, _run("arm-none-eabi-size", "alone.elf", folder=folder).splitlines()[1].split()[:2]))
    sources = here / "main.c", "model.o", "-I.", *["-DSTREAMS"] * streams
    _run(*compiler, "--specs=rdimon.specs", "-T", here / "board.ld", *sources, "-o", "model.elf", folder=folder)
    emulator = (
        "qemu-system-arm",
        "-M",
        *board.machine,
        "-nographic",
        "-monitor",
        "none",
        "-serial",
        "none",
        "-nic",
        "none",
    )
    printed = _run(*emulator, "-semihosting", "-icount", "shift=0", "-kernel", "model.elf", folder=folder)
    arena, stack, ticks, wrong = map(int, printed.split())
    outputs = np.fromfile(folder / "outputs", np.float32).reshape(len(examples), -1)
    return Measured(flash, arena, stack, round(ticks * board.tick), wrong, outputs)
