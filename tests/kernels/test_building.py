import os
import platform
import re
import shlex
import shutil
import subprocess
import sys

import jax
import pytest

from nasjax.export import runtimes
from nasjax.kernels.cpp import building
from nasjax.storage.configuration import read_settings
from tests.helpers import ROOT, TINY, cli, finish, rows, start

LOAD = [sys.executable, "-c", "from nasjax.kernels.cpp.building import lanes; print(lanes(), lanes())"]


@pytest.fixture
def quick_compiler(tmp_path):
    """A compiler that counts its builds, and copies the library that the tests have built already."""
    building.lanes()
    library = next((building.cache_folder() / "kernels").glob(f"{building._key(building._command())}-*.so"))
    script = tmp_path / "compiler"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *-dM*) exit 0;; esac\nfor last; do :; done\n'
        f'echo >> "{tmp_path}/builds"; sleep 1; cp "{library}" "$last"\n'
    )
    script.chmod(0o755)
    return {"CXX": str(script), "XDG_CACHE_HOME": str(tmp_path / "cache")}


def load(environment, count=1):
    options = {"env": os.environ | environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [finish(process) for process in [subprocess.Popen(LOAD, **options) for _ in range(count)]]


@pytest.mark.slow
def test_two_processes_at_once_then_the_cache_then_a_damaged_one(quick_compiler, tmp_path):
    working = f"{building.lanes()} {building.lanes()}\n"
    assert [outcome.out for outcome in load(quick_compiler, 2)] == [working] * 2
    (tmp_path / "builds").unlink()
    assert load(quick_compiler)[0].out == working and not (tmp_path / "builds").exists()
    (library,) = (tmp_path / "cache" / "nasjax" / "kernels").iterdir()
    library.write_bytes(library.read_bytes()[:5000])
    assert load(quick_compiler)[0].out == working and (tmp_path / "builds").exists()


def test_a_home_that_cannot_be_written(quick_compiler, tmp_path):
    (tmp_path / "cache").touch()
    (outcome,) = load(quick_compiler)
    assert "None" not in outcome.out and not outcome.err


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_it_says_so_once(compiler):
    (outcome,) = load({"CXX": compiler})
    assert outcome.out == "None None\n" and outcome.err.count("slower without the C++ kernels") == 1


def test_windows_falls_back_without_asking_for_a_compiler(monkeypatch, caplog):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr(building, "_load", pytest.fail)
    monkeypatch.setattr(building._log, "handlers", [caplog.handler])
    assert building._registered.__wrapped__() is None and "slower on Windows" in caplog.text


def test_a_compilers_path_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    for path, given in ((r"C:\tools\gcc.exe", "{} -g"), (r"C:\my tools\gcc.exe", '"{}" -g')):
        monkeypatch.setenv("CC", given.format(path))
        assert runtimes.compiler() == [path, "-g"]


@pytest.mark.slow
def test_a_run_records_its_kernels_and_resumes_with_the_other(tmp_path):
    search = ["search", *TINY, "--confirm", 0, "--no-train", "--out", tmp_path]
    finish(start(*search, "--budget", 2, CXX="no-such-compiler"))
    before = rows(tmp_path / "trials.csv")
    assert read_settings(tmp_path)["device"]["kernels"] == "xla"
    cli(*search)
    assert read_settings(tmp_path)["device"]["kernels"] == "cpp"
    assert rows(tmp_path / "trials.csv")[:2] == before and len(rows(tmp_path / "trials.csv")) == 4


def rerun_with(flags, *tests, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-m", "not slow", *tests]
    environment |= {"NASJAX_CXXFLAGS": flags, "NASJAX_TEST_EXAMPLES": "12"}
    done = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


PROPERTIES = ["tests/kernels/test_filters.py", "-k", "values_and_gradients or nan or wrong"]
EVERY_CALL = [
    *("tests/networks/test_lowerings.py", "tests/training/test_muon.py", *PROPERTIES[:2]),
    f"{PROPERTIES[2]} or (whole_cells and training and not shared) or (polynomial and cpp)",
]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instructions")
@pytest.mark.skipif(not shutil.which("clang++"), reason="needs clang++")
def test_clang_with_another_width_of_vector():
    """NEON has the narrowest."""
    rerun_with("-mavx2 -mfma" if building.lanes() == 16 else "-msse2", *EVERY_CALL, CXX="clang++")


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ["aarch64-linux-gnu-g++", "qemu-aarch64"])), reason="needs ARM's tools")
def test_neon_under_emulation(tmp_path):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("on one core, JAX's callbacks wait for the thread that called them")
    flags = [flag for flag in building._FLAGS if flag != "-shared"]
    source = ["-isystem", jax.ffi.include_dir(), ROOT / "tests/kernels/emulated.cc"]
    subprocess.run(["aarch64-linux-gnu-g++", *flags, "-static", *source, "-o", tmp_path / "kernels"], check=True)
    command = shlex.join(["qemu-aarch64", str(tmp_path / "kernels")])
    shown = rerun_with("", "-p", "tests.kernels.emulation", *EVERY_CALL, NASJAX_TEST_EMULATED=command)
    assert int(re.search(r"([0-9]+) emulated calls, with 4 lanes", shown)[1]) > 100


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs GCC's sanitiser")
def test_under_address_sanitizer():
    names = "libasan.so", "libstdc++.so"
    preloaded = [subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in names]
    rerun_with(
        "-march=native -O1 -fsanitize=address",
        *EVERY_CALL,
        CXX="g++",
        LD_PRELOAD=" ".join(preloaded),
        ASAN_OPTIONS="detect_leaks=0",
    )
