"""Building a model's C for a Cortex-M or a RISC-V core, and running it in QEMU. The tests use this too."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLANG = "clang-19"
TOOLS = ("arm-none-eabi-gcc", "qemu-system-arm", "riscv64-unknown-elf-gcc", "qemu-system-riscv32", CLANG)
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")
_HERE = Path(__file__).parent.absolute() / "board"
_ENTRIES = ("run", "input", "classes", "channels", "frame", "frame_row", "distance", "is_event")
_ENTRIES += tuple(f"stream_{name}" for name in ("reset", "next", "event", "push", "distance"))  # type: ignore[assignment]


class Board(NamedTuple):
    """A core in QEMU.

    Attributes:
        triple: Of GCC, which links whatever compiles the model.
        flags: For either compiler.
        library: For GCC to find its C library.
        linking: For a program that reads and writes the host's files.
        tick: The instructions for each count of its timer.
    """

    triple: str
    flags: tuple[str, ...]
    library: tuple[str, ...]
    linking: tuple[object, ...]
    machine: tuple[str, ...]
    tick: float


def _cortex(core: str, fpu: str, *machine: str, tick: float = 40, flash: int = 0, ram: int = 0x2000_0000) -> Board:
    floats = ("-mfloat-abi=hard", f"-mfpu={fpu}") if fpu else ("-mfloat-abi=soft",)
    linking = "--specs=rdimon.specs", f"-Wl,--defsym=flash={flash},--defsym=ram={ram}", "-T", _HERE / "board.ld"
    return Board(
        "arm-none-eabi", (f"-mcpu={core}", "-mthumb", *floats), (), linking, ("qemu-system-arm", "-M", *machine), tick
    )


_ROOMY = ("-global", "nrf51-soc.sram-size=0x400000", "-global", "nrf51-soc.flash-size=0x400000")
_VIRT = {"flash": 0x8000_0000, "flash_size": 2**22, "ram": 0x8040_0000, "ram_size": 2**22, "stack_size": 2**14}
BOARDS = {
    "cortex-m4": _cortex("cortex-m4", "fpv4-sp-d16", "mps2-an386"),
    "cortex-m7": _cortex("cortex-m7", "fpv5-sp-d16", "mps2-an500"),
    "cortex-m0": _cortex("cortex-m0", "", "microbit", *_ROOMY, tick=62.5),
    "cortex-m33": _cortex("cortex-m33", "fpv5-sp-d16", "mps2-an505", tick=50, flash=0x1000_0000, ram=0x3800_0000),
    "rv32imc": Board(
        "riscv64-unknown-elf",
        ("-march=rv32imc", "-mabi=ilp32"),
        ("--specs=picolibc.specs", *(f"-Wl,--defsym=__{name}={at}" for name, at in _VIRT.items())),
        ("--oslib=semihost", "--crt0=semihost"),
        ("qemu-system-riscv32", "-M", "virt", "-bios", "none"),
        1,
    ),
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


def _clang(name: str, board: Board, gcc: list[str], folder: Path) -> list[str]:
    """Make Clang's command, with the headers of GCC's library."""
    (folder / "empty.c").write_text("#include <string.h>\n")
    headers = next(
        Path(word).parent for word in _run(*gcc, "-M", "empty.c", folder=folder).split() if "string.h" in word
    )
    triple = board.triple.replace("riscv64", "riscv32")
    return [name, f"--target={triple}", *board.flags, "-isystem", str(headers), *["-fshort-enums"] * ("arm" in triple)]


def measured(
    folder: Path, target: str, examples: np.ndarray, streams: bool = False, level: str = "-O2", clang: str = ""
) -> Measured:
    """Of the folder's `model.c`, on examples of its input type. With `streams` they are pushed, and not run.

    `clang` is the command that compiles the model in GCC's place. A Cortex-M traps unaligned accesses unless the header
    allows them.
    """
    board = BOARDS[target]
    gcc = [f"{board.triple}-gcc", *board.flags, *board.library]
    compiler, options = _clang(clang, board, gcc, folder) if clang else gcc, level.split()
    (folder / "examples").write_bytes(examples.tobytes())
    building = "-std=gnu99", *STRICT, "-fdata-sections", "-ffunction-sections", "-DMODEL_SELF_TEST"
    _run(*compiler, *options, *building, "-c", "model.c", folder=folder)
    kept = [f"-Wl,-u,model_{name}" for name in _ENTRIES]
    _run(*gcc, "-nostartfiles", "-Wl,--gc-sections,-e,model_run", *kept, "model.o", "-o", "alone.elf", folder=folder)
    flash = sum(map(int, _run(f"{board.triple}-size", "alone.elf", folder=folder).splitlines()[1].split()[:2]))
    is_aligned = "MODEL_UNALIGNED 0" in _run(*compiler, *options, "-dM", "-E", "-xc", "model.h", folder=folder)
    sources = _HERE / "main.c", "model.o", "-I.", *["-DSTREAMS"] * streams, *["-DTRAPS"] * is_aligned
    _run(*gcc, "-O2", *board.linking, *sources, "-o", "model.elf", folder=folder)
    quiet = "-nographic", "-monitor", "none", "-serial", "none", "-nic", "none"
    _run(*board.machine, *quiet, "-semihosting", "-icount", "shift=0", "-kernel", "model.elf", folder=folder)
    arena, stack, ticks, wrong = np.fromfile(folder / "counts", np.uint32).tolist()
    outputs = np.fromfile(folder / "outputs", np.float32).reshape(len(examples), -1)
    return Measured(flash, arena, stack, round(ticks * board.tick), wrong, outputs)
