"""Running an exported file in the runtime that a user would."""

import contextlib
import ctypes
import functools
import importlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from nasjax.data.dataset import SignalSource
from nasjax.data.threads import in_threads
from nasjax.errors import InputError
from nasjax.export.c import source
from nasjax.export.c.text import FIRST_WORDS, name_of
from nasjax.graph import building
from nasjax.graph.features import run_front_end
from nasjax.graph.folding import Folded
from nasjax.graph.graph import Shape
from nasjax.models import familiar, inputs
from nasjax.models.inputs import Inputs

_BATCH = 16
#: A latency is the median of the quickest of so many bursts, since a busy machine only ever adds time.
_BURSTS, _BURST_SECONDS, _FEWEST_CALLS = 25, 0.002, 3


class MissingPackageError(InputError):
    """An extra is not installed."""


def required(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise MissingPackageError(
            f"This needs the {package} package, of the extra {extra}: pip install {package}"
        ) from None


@contextlib.contextmanager
def _without_greeting() -> Iterator[None]:
    """Hide standard error, where LiteRT's C++ announces its delegate and has no switch for that."""
    kept = os.dup(2)
    with tempfile.TemporaryFile() as elsewhere:
        os.dup2(elsewhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)
            os.close(kept)


class Exported:
    """A file that `export` wrote. It has the attributes of a `Model` that a score needs."""

    shape: Shape
    _call: Callable[[], object]

    def __init__(self, metadata: dict[str, Any]) -> None:
        self.metadata, self.classes = metadata, tuple(metadata["classes"])
        self.signal, self.regresses = SignalSource.stored(metadata.get("signal")), metadata.get("regresses", False)
        self.value_range, self.threshold = tuple(metadata["value_range"]), metadata.get("threshold")
        self.background = tuple(metadata.get("background") or ())
        self.familiar = familiar.stored(metadata.get("familiar"))

    def logits(self, examples: Inputs) -> np.ndarray:
        return inputs.outputs_for(examples, self, self._outputs)

    def _outputs(self, prepared: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def burst(self) -> float:
        """Time one example for a few milliseconds, and return the median in seconds."""
        times = [time.perf_counter()]
        while len(times) <= _FEWEST_CALLS or times[-1] - times[0] < _BURST_SECONDS:
            self._call()
            times.append(time.perf_counter())
        return float(np.median(np.diff(times)))

    def latency(self) -> float:
        return latencies([self])[0]


def latencies(files: Sequence[Exported]) -> list[float]:
    """Measure each file's seconds for one example. They take turns, so that a change of speed affects all alike."""
    bursts = np.array([[file.burst() for file in files] for _ in range(_BURSTS)])
    return [float(f"{seconds:.3g}") for seconds in np.median(bursts, axis=0)]


def _in_batches(prepared: np.ndarray) -> list[np.ndarray]:
    return np.split(prepared, range(_BATCH, len(prepared), _BATCH))


class _Onnx(Exported):
    def __init__(self, content: bytes) -> None:
        runtime = required("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        stored = self._session.get_modelmeta().custom_metadata_map
        super().__init__({name: json.loads(text) for name, text in stored.items() if name != "arch"})
        (self._input,) = self._session.get_inputs()
        sizes = self._input.shape[1:]
        self.shape = (sizes[0] if self.signal is None else 1, sizes[-2], sizes[-1])
        one = {self._input.name: np.ones((1, *sizes), np.uint8 if self.signal is None else np.float32)}
        self._call = lambda: self._session.run(None, one)

    def _outputs(self, prepared: np.ndarray) -> np.ndarray:
        batches = _in_batches(prepared.reshape(-1, *self._input.shape[1:]))
        return np.concatenate(in_threads(lambda batch: self._session.run(None, {self._input.name: batch})[0], batches))


class Tflite(Exported):
    """A TFLite file in LiteRT.

    `steps` and `offsets` are of the input's channels, then of the outputs: value = step * integer + offset.
    """

    def __init__(self, content: bytes) -> None:
        runtime = required("ai_edge_litert.interpreter", "tflite")
        from nasjax.export.tflite_file import read_metadata

        with _without_greeting():
            self._interpreter = runtime.Interpreter(model_content=content, num_threads=1)
            self._interpreter.allocate_tensors()
        super().__init__(json.loads(read_metadata(content) or b"{}"))
        self._ends = (*self._interpreter.get_input_details(), *self._interpreter.get_output_details())
        self.shape, self._call = tuple(self._ends[0]["shape"][1:].tolist()), self._interpreter.invoke
        self.steps, self.offsets = [], []
        for end, name in zip(self._ends, ("inputs", "outputs"), strict=True):
            step, zero = end["quantization"]
            scaling = self.metadata[name] or {"step": step, "offset": -step * zero}
            self.steps.append(np.broadcast_to(scaling["step"], end["shape"][-1]))
            self.offsets.append(np.broadcast_to(scaling["offset"], end["shape"][-1]))
        self.input_shape, self.front_end = self.shape, None
        if stated := self.metadata.get("front_end"):
            weights = {
                int(at): {role: np.float32(values) for role, values in arrays.items()}
                for at, arrays in stated["weights"].items()
            }
            self.front_end = Folded(building.from_json(stated["layers"]), weights)
            self.shape, self._call = self.front_end.graph[0].shape, self._with_transforms

    def _with_transforms(self) -> None:
        """Run the network after a front end's Fourier transforms, which are nearly all its work, to time both."""
        for layer in (layer for layer in self.front_end.graph if layer.bands) if self.front_end else ():
            np.fft.rfft(np.ones((layer.shape[1] * self.shape[2], layer.window.width), np.float32))
        self._interpreter.invoke()

    def _outputs(self, prepared: np.ndarray) -> np.ndarray:
        outputs = []
        for example in prepared if self.front_end is None else run_front_end(*self.front_end, prepared):
            integers = np.clip(np.rint((example[None] - self.offsets[0]) / self.steps[0]), -128, 127)
            self._interpreter.set_tensor(self._ends[0]["index"], integers.astype(np.int8))
            self._interpreter.invoke()
            outputs.append(self._interpreter.get_tensor(self._ends[1]["index"])[0])
        return (np.array(outputs) * self.steps[1] + self.offsets[1]).astype(np.float32)


def compiler() -> list[str] | None:
    """Find the command of a C compiler, if there is one."""
    # A backslash is part of a path, and escapes nothing.
    named = (shlex.split(command.replace("\\", "\\\\")) for command in (os.environ.get("CC", ""), "cc", "gcc", "clang"))
    return next((words for words in named if words and shutil.which(words[0])), None)


def _library_of(path: Path, *flags: str) -> ctypes.CDLL:
    if (command := compiler()) is None:
        raise MissingPackageError(f"Running {path.name} needs a C compiler. Install gcc or clang, or name one in CC.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = f"{folder}/model.so"
        words = [*command, "-O2", "-shared", "-fPIC", *flags, str(path.absolute()), "-o", library]
        if (built := subprocess.run(words, capture_output=True, text=True, errors="replace")).returncode:
            raise InputError(f"{path} does not compile: {built.stderr.strip()[:400]}")
        return ctypes.CDLL(library)


class Hosted(Exported):
    """A model's C, compiled for this machine. Its logits are the logarithms of the file's probabilities."""

    def __init__(self, path: Path) -> None:
        super().__init__(source.metadata_in(path.read_text(errors="replace")))
        self._path, self._name, self.shape = path, name_of(path.stem), tuple(self.metadata["shape"])
        # An unfamiliar signal has logits too, as it has in Python.
        self._library = _library_of(path, f"-D{self._name.upper()}_MOST_DISTANCE=(1e38f*9)")
        self._place, self._run = (getattr(self._library, f"{self._name}_{entry}") for entry in ("input", "run"))
        self._place.restype = ctypes.c_void_p

    def _as_input(self, values: np.ndarray) -> np.ndarray:
        if self.signal and self.signal.sound:
            return np.clip(np.rint(values * 32768), -32768, 32767).astype(np.int16)
        return np.ascontiguousarray(values, np.float32 if self.signal else np.uint8)

    def _outputs(self, prepared: np.ndarray) -> np.ndarray:
        outputs = np.concatenate(in_threads(self._in_an_arena, _in_batches(prepared)))
        return outputs if self.regresses else np.log(np.maximum(outputs, 1e-30))

    def _in_an_arena(self, prepared: np.ndarray) -> np.ndarray:
        arena, outputs = np.zeros(self.metadata["arena"] // 4, np.int32), self._blank_outputs(len(prepared))
        for example, output in zip(self._as_input(prepared), outputs, strict=True):
            ctypes.memmove(self._place(arena.ctypes), example.tobytes(), example.nbytes)
            self._run(arena.ctypes, output.ctypes)
        return outputs

    def _blank_outputs(self, count: int) -> np.ndarray:
        return np.zeros((count, len(self.classes)), np.float32)

    @functools.cached_property
    def _as_in_firmware(self) -> ctypes.CDLL:
        return _library_of(self._path)

    def listen(self, values: np.ndarray) -> list[tuple[int, int]] | None:
        """List the step and the class of each event that its stream fires. None if the file has no such call."""
        if "stream" not in self.metadata:
            return None
        reset, event = (getattr(self._as_in_firmware, f"{self._name}_stream_{entry}") for entry in ("reset", "event"))
        stream, samples = np.zeros(self.metadata["stream"] // 4, np.int32), self._as_input(values)
        reset(stream.ctypes)
        at, events, outputs = ctypes.c_int(0), [], self._blank_outputs(1)
        while (best := event(stream.ctypes, samples.ctypes, len(samples), ctypes.byref(at), outputs.ctypes)) >= 0:
            events.append((at.value, best))
        return events


def _in_a_runtime(content: bytes) -> Exported:
    return Tflite(content) if content[4:8] == b"TFL3" else _Onnx(content)


def opened(content: bytes) -> Exported:
    """Open a file's content, as the `build` of its format gave it."""
    if not content.startswith(FIRST_WORDS.encode()):
        return _in_a_runtime(content)
    with tempfile.TemporaryDirectory() as folder:
        for path, text in source.apart(content, Path(folder, "model.c")).items():
            path.write_text(text)
        return Hosted(path)


def open_file(path: Path) -> Exported:
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    try:
        return Hosted(path) if path.suffix.lower() == ".c" else _in_a_runtime(path.read_bytes())
    except InputError:
        raise
    # The runtimes' errors have no narrower base in common.
    except Exception as error:
        raise InputError(f"{path} is damaged, or is not a file that nasjax exported: {error!s:.200}") from None
