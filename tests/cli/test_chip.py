"""A search that is priced on the chip, and its C."""

import json

import numpy as np
import pytest

import nasjax
from experiments import boards
from tests.data.test_sound import tones
from tests.export.test_c import on_boards
from tests.helpers import BRIEF, cli, patterns, rows

CHIP = ["--target", "cortex-m4", "--clock", "80MHz"]
ARCH = "32px | stem 16 | 1x plain3 32 pool | 2x separable5 64 stride"


def test_describe_counts_instructions_for_a_target():
    m4, m0 = (
        json.loads(cli("describe", ARCH, *flags, "--json").out)
        for flags in (CHIP, ["--deploy", "c", "--target", "cortex-m0"])
    )
    assert m4["latency"] == pytest.approx(2 * m4["instructions"] / 80e6, rel=1e-3) and "latency" not in m0
    assert m4["macs"] / 2 < m4["instructions"] < m0["instructions"] and m4["params"] < m4["flash"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--deploy", "c", "--max-latency", "5ms"], "cannot be timed on this machine"),
        (["--deploy", "tflite", "--max-latency", "5ms"], "cannot be timed on this machine"),
        (["--target", "cortex-m4", "--max-latency", "5ms"], "--clock 80MHz"),
        (["--target", "cortex-m3"], "cortex-m4"),
        (["--target", "cortex-m4", "--clock", "80"], "80MHz"),
        (["--target", "cortex-m4", "--deploy", "onnx"], "--deploy c"),
        (["--deploy", "c", "--max-flash", "1kB"], "smallest found"),
    ],
)
def test_a_mistake_is_named_before_any_work(flags, cause, tmp_path):
    np.savez(tmp_path / "a.npz", **dict(zip("xy", patterns(), strict=True)))
    assert cause in cli("search", "--data", tmp_path / "a.npz", *flags, "--out", tmp_path / "run", code=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@on_boards
def test_a_search_on_sound_keeps_its_limits_in_the_emulator(tmp_path):
    flags = [*CHIP, "--max-flash", "11kB", "--max-ram", "4kB", "--max-latency", "20ms", *BRIEF, "--budget", 2]
    cli("search", "--data", tones(tmp_path / "data", count=20), *flags, "--out", tmp_path / "run")
    result, facts = (
        json.loads((tmp_path / "run/result.json").read_text()),
        json.loads(cli("export", tmp_path / "run", "--json").out),
    )
    assert all(facts[name] == result[name] for name in ("flash", "ram", "instructions", "latency"))
    model, files = nasjax.load_model(tmp_path / "run"), sorted(tmp_path.glob("data/*/take1.wav"))
    run = boards.measured(tmp_path / "run", "cortex-m4", np.int16(32768 * model.prepare(files)), streams=True)
    assert (
        run.outputs.argmax(axis=1).tolist() == [0, 1] and facts["score"] == nasjax.evaluate(facts["file"]).accuracy == 1
    )
    shares = run.flash / 11_000, (run.arena + run.stack) / 4000, 2 * run.instructions / 80e6 / 0.02
    assert 0.8 < max(shares) <= 1


@pytest.mark.slow
def test_a_front_of_flash_and_numbers_to_predict(tmp_path):
    images, labels = patterns(200)
    np.savez(tmp_path / "a.npz", x=images, y=np.stack([labels * 100.5, labels * -0.01], axis=1))
    flags = ["--deploy", "c", "--max-flash", "8kB", "--pareto", "flash", "--searcher", "random", *BRIEF, "--budget", 2]
    cli("search", "--data", tmp_path / "a.npz", *flags, "--confirm", 0, "--out", tmp_path / "run")
    assert all(float(row["cost"]) == int(row["flash"]) <= 8000 for row in rows(tmp_path / "run/trials.csv"))
    facts = json.loads(cli("export", tmp_path / "run", "--json").out)
    assert facts["score"] == pytest.approx(facts["float_score"], abs=0.01) and "latency" not in facts
