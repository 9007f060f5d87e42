"""From a checkpoint and a text to a model that is used and exported."""

import dataclasses
import json
import math
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import nasjax
from nasjax.commands.language_model_plan import Shares
from nasjax.language.pruning import CHUNK
from tests.helpers import cli, rows, stop_once_in_each_stage
from tests.language.made_up import checkpoint_in, plain_logits, text

SETTINGS = {"input.length": 8, "final.steps": 60, "final.rate": 0.01, "final.batch_size": 16, "checkpoint_seconds": 0}


def words_for(folder, family="gpt2", most=7000):
    if not (folder / "text.txt").exists():
        (folder / "text.txt").write_text(text())
    flags = [
        "--pretrained",
        checkpoint_in(folder / family, family),
        "--data",
        folder / "text.txt",
        "--max-params",
        most,
    ]
    settings = (word for name, value in SETTINGS.items() for word in ("--set", f"{name}={value}"))
    return ["search", *flags, "--budget", 16, "--batch", 8, *settings]


@pytest.mark.slow
def test_a_search_that_is_stopped_in_every_stage_gives_the_same_model(tmp_path, monkeypatch):
    printed, run = cli(*(words := words_for(tmp_path)), "--out", tmp_path / "run").out, tmp_path / "run"
    facts, model = json.loads((run / "result.json").read_text()), nasjax.load_model(run)
    assert "licence mit" in printed and 6500 < facts["params"] == model.params <= 7000
    assert facts["test_perplexity"] < facts["template"]["score"] / 2
    left = stop_once_in_each_stage(run, monkeypatch)
    for _ in range(3):
        cli(*words, "--out", tmp_path / "stopped", code=130)
    cli("resume", tmp_path / "stopped")
    assert not left and rows(tmp_path / "stopped/trials.csv") == rows(run / "trials.csv")
    np.testing.assert_equal(nasjax.load_model(tmp_path / "stopped").weights, model.weights)

    cli(*words, "--no-train", "--out", run)
    scored = json.loads(cli("evaluate", run, "--json").out)
    assert scored["interval"][0] < scored["perplexity"] == pytest.approx(facts["test_perplexity"])
    assert cli("report", run).out and "each layer kept" in (run / "report.html").read_text()
    assert "--deploy transformers" in cli("export", run, code=2).err
    assert "Test perplexity" in cli("train", run, "--arch", "4/3 0/0 1/24", "--set", "final.steps=2").out


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_exported_folder_computes_what_the_model_does(family, tmp_path):
    words = *words_for(tmp_path, family, 6000), "--deploy", "transformers", "--searcher", "random", "--no-train"
    cli(*words, "--out", run := tmp_path / "run")
    cli("export", run)
    model, tokens, folder = nasjax.load_model(run), [3, 5, 6, 9], run / "transformers"
    assert "0/0" in model.arch or family == "llama"
    found = jax.jit(model.module.apply)(model.variables, np.array([tokens]))[0]
    np.testing.assert_allclose(found, plain_logits(folder, tokens), atol=1e-4)
    for _ in range(5):
        tokens.append(plain_logits(folder, tokens)[-1].argmax())
    assert model.predict("w3 w5 w6 w9", tokens=5) == ["".join(f" w{token}" for token in tokens[4:])]
    assert cli("predict", run, "w3 w5 w6 w9").out.startswith(f"prompt,continuation\nw3 w5 w6 w9, w{tokens[4]} ")

    (tmp_path / "other.txt").write_text(other := text(9, seed=1))
    ids = [int(word[1:]) for word in other.split()]
    wanted = np.exp(-log_softmax(plain_logits(folder, ids[:-1]), axis=1)[np.arange(8), ids[1:]].mean())
    assert nasjax.evaluate(model, tmp_path / "other.txt").score == pytest.approx(wanted, rel=1e-4)
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/README.md").write_text("w1 w2 w3")
    (tmp_path / "other.txt").rename(tmp_path / "texts/test.txt")
    assert nasjax.evaluate(model, tmp_path / "texts").score == pytest.approx(wanted, rel=1e-4)
    config = json.loads(model.files["config.json"]) | {"eos_token_id": 0}
    ends = jax.tree.map(np.zeros_like, model.weights["ends"])
    # With equal logits the first token is the likeliest.
    ending = dataclasses.replace(
        model, files=model.files | {"config.json": json.dumps(config)}, weights=model.weights | {"ends": ends}
    )
    assert ending.predict("w3") == [""]
    assert "did not write it" in cli("export", run, "--out", tmp_path / family, code=2).err


@pytest.mark.slow
def test_a_front_has_cuts_of_many_sizes(tmp_path):
    cli(*words_for(tmp_path, most=9000), "--pareto", "params", "--no-train", "--out", tmp_path / "run")
    front = json.loads((tmp_path / "run/result.json").read_text())["front"]
    sizes = [int(row["params"]) for row in rows(tmp_path / "run/trials.csv")]
    assert min(sizes) < 6000 < 8500 < max(sizes) <= 9000 and front[0]["cost"] == min(sizes)


@pytest.mark.slow
def test_time_to_spare_lengthens_a_distillation_only_to_its_epochs(tmp_path, monkeypatch):
    monkeypatch.setattr(Shares, "steps", 3)
    _, *flags = words_for(tmp_path)[:5]
    settings = "--set", "input.length=8", "--set", "final.batch_size=16", "--time-limit", "1h"
    overview = cli("train", *flags, "--arch", "4/3 0/0 1/24", *settings, "--out", tmp_path / "run").err
    tokens = int(re.search(r"Tokens: ([\d,]+) train", overview)[1].replace(",", ""))
    assert json.loads((tmp_path / "run/result.json").read_text())["steps"] == math.ceil(2 * tokens / 8 / 16) > 3


@pytest.mark.slow
def test_a_late_run_scores_the_start_of_the_test_split_and_says_how_much(tmp_path, monkeypatch):
    monkeypatch.setattr(Shares, "end_of_scoring", lambda self, began: began)
    monkeypatch.setattr("nasjax.commands.shrinking.time", SimpleNamespace(monotonic=lambda: 1e12))
    _, *flags = words_for(tmp_path)[:5]
    settings = "--set", "input.length=8", "--set", "final.steps=2"
    cli("train", *flags, "--arch", "4/3 0/0 1/24", *settings, "--out", run := tmp_path / "run")
    facts, model = json.loads((run / "result.json").read_text()), nasjax.load_model(run)
    pieces = nasjax.data.load_corpus(tmp_path / "text.txt", model.tokenizer, length=8).test
    assert facts["test_examples"] == CHUNK * 8 < facts["validation_examples"] <= pieces[:, 1:].size
    assert facts["test_perplexity"] == pytest.approx(model.perplexity(pieces[:CHUNK]).score)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--max-params", 1000), "the embeddings"),
        (("--data", "short.txt"), "too little text"),
        (("--pretrained", "huge", "--max-params", 1e12), "GB here"),
        (("--max-flash", "1MB"), "not for a pretrained language model"),
        (("--time-limit", 30), "too short"),
        (("--precision", "int4"), "bfloat16"),
        (("--deploy", "c"), "transformers"),
        (("--searcher", "darts"), "is searched by"),
    ],
)
def test_bad_input_is_refused_before_any_work(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.txt").write_text(text(200))
    checkpoint_in(tmp_path / "huge", n_embd=65536, n_inner=2**20, n_layer=20)
    assert cause in cli(*words_for(tmp_path), *flags, "--out", "run", code=2).err
    assert not (tmp_path / "run").exists()
