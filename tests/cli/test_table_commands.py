import json
import subprocess
import sys

import pytest

from tests.helpers import DARTS_V2, cli, real, rows, snapshot


@pytest.fixture
def search(table_file, tmp_path):
    return ["search", "--table", table_file, "--metric", "accuracy", "--searcher", "local", "--out", tmp_path / "run"]


def best(tmp_path):
    return json.loads((tmp_path / "run" / "result.json").read_text())["best"]


def test_help_does_not_import_jax():
    code = "import sys\nfrom nasjax.cli import main\n"
    code += "try: main(['search', '--help'])\nfinally: assert 'jax' not in sys.modules"
    assert (
        "--max-params"
        in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


def test_describe():
    facts = json.loads(cli("describe", DARTS_V2, "--json").out)
    assert (facts["params"], facts["macs"]) == (3_349_342, 528_359_040)
    assert "246,106" in cli("describe", facts["genotype"], "--channels", 16, "--cells", 8).out
    assert "Did you mean 'sep_conv_3x3'" in cli("describe", DARTS_V2.replace("sep_conv_3x3", "sep_conv3x3"), code=2).err


def test_minimising_within_a_limit_to_exhaustion(search, table_file, tmp_path):
    assert "exhausted after 24 trials" in cli(*search, "--minimize", "--max-params", 768).out
    allowed = {row["arch"]: float(row["accuracy"]) for row in rows(table_file) if int(row["params"]) <= 768}
    trials = rows(tmp_path / "run" / "trials.csv")
    assert list(trials[0])[:5] == ["trial", "round", "arch", "score", "status"]
    assert max(int(row["params"]) for row in trials) == 768
    assert {row["arch"]: float(row["score"]) for row in trials} == allowed and best(tmp_path)["score"] == min(
        allowed.values()
    )


def test_a_limit_in_millions(tmp_path):
    table = ["--table", real("nasbench201.csv.gz"), "--metric", "cifar10_val"]
    cli("search", *table, "--max-params", 400_000, "--pareto", "params", "--searcher", "random", "--out", tmp_path)
    assert 0.37 < max(float(row["cost"]) for row in rows(tmp_path / "trials.csv")) <= 0.4


def test_a_finished_search_resumes_with_a_larger_budget_and_its_config_repeats_it(search, tmp_path):
    cli(*search, "--budget", 13)
    first = rows(tmp_path / "run" / "trials.csv")
    cli("resume", tmp_path / "run", "--budget", 21)
    more = rows(tmp_path / "run" / "trials.csv")
    assert (len(first), len(more), more[:13]) == (13, 21, first)
    cli("search", "--config", tmp_path / "run" / "config.toml", "--budget", 13, "--out", tmp_path / "again")
    assert rows(tmp_path / "again" / "trials.csv") == first


def test_another_runs_folder_is_refused_untouched(search, table_file, tmp_path):
    cli(*search, "--budget", 5)
    before = snapshot(tmp_path / "run")
    assert "seed is 0 there and 1 here" in cli(*search, "--seed", 1, code=2).err
    table_file.write_text(table_file.read_text().replace("74.66", "74.67"))
    assert "the data differs" in cli("resume", tmp_path / "run", code=2).err
    assert snapshot(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--max-params", 10], "the smallest found is 64"),
        (["--budget", 0], "budget should be greater than 0"),
        (["--searcher", "bonus"], "Did you mean 'bonas'"),
        (["--metric", "acc"], "accuracy, params"),
        (["--set", "budgte=3"], "Did you mean 'budget'"),
        (["--set", "final.rate=0,1"], "decimal point"),
        (["--set", "proposal.pool=random"], "not an option of the searcher local"),
        (["--searcher", "e2nas"], "need --data"),
        (["--data", "digits"], "not both"),
        (["--time-limit", "soon"], "5m"),
        (["--config", "absent.toml"], "does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_no_folder(search, words, cause, tmp_path):
    outcome = cli(*search, *words, code=2)
    assert cause in outcome.err and outcome.err.count("\n") == 1 and not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_as_people_save_it(search, encoding, tmp_path):
    (tmp_path / "c.toml").write_bytes('\r\nBudget = "7"\r\n[Proposal]\r\nINITIAL = 3\r\n'.encode(encoding))
    cli(*search, "--config", tmp_path / "c.toml")
    assert (
        len(rows(tmp_path / "run" / "trials.csv")) == 7
        and "initial = 3" in (tmp_path / "run" / "config.toml").read_text()
    )


def test_compare_repeats_the_searches_and_reports_their_regret(search, table_file, tmp_path):
    options = ["--searchers", "local,random", "--seeds", 3, "--budget", 12, "--out", tmp_path / "c"]
    assert "local" in cli("compare", *search[1:5], *options).out
    cli(*search, "--budget", 12, "--seed", 2)
    trials = rows(tmp_path / "c" / "trials.csv")
    local = [[row for row in trials if (row["searcher"], row["seed"]) == ("local", seed)] for seed in "012"]
    assert len(trials) == 72 and [row["arch"] for row in local[2]] == [
        row["arch"] for row in rows(tmp_path / "run" / "trials.csv")
    ]
    top = max(float(row["accuracy"]) for row in rows(table_file))
    regret = sum(top - max(float(row["score"]) for row in run) for run in local) / 3
    assert float(rows(tmp_path / "c" / "summary.csv")[0]["regret"]) == pytest.approx(regret, abs=1e-5)
    assert (tmp_path / "c" / "regret.png").read_bytes().startswith(b"\x89PNG")
    cli("compare", "--config", tmp_path / "c" / "config.toml", "--out", tmp_path / "again")
    assert rows(tmp_path / "again" / "trials.csv") == trials
