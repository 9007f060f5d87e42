import gzip

import numpy as np
import pytest

from nasjax import InputError
from nasjax.data import limits, load_table
from tests.helpers import real

CLEAN = "arch,accuracy,params\n8:relu,91.25,1200\n16:relu,92.5,4800\n8:tanh,,1200\n"
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "letter case": CLEAN.replace("arch,accuracy", "Arch, ACCURACY").encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n").encode(),
    "title": f"Results, May\n\n{CLEAN}".encode(),
    "NaN": CLEAN.replace(",,", ",NaN,").encode(),
    "percent signs": CLEAN.replace("5,", "5%,").encode(),
    "quoted decimal commas": CLEAN.replace("91.25", '"91,25"').replace("92.5", '"92,5"').encode(),
    "joined shards": (CLEAN * 2).encode(),
    "gzip": gzip.compress(CLEAN.encode()),
}


def load(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    return load_table(tmp_path / "t.csv")


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them(form, tmp_path):
    table = load(tmp_path, SAVED[form])
    assert table.archs == ["8:relu", "8:tanh", "16:relu"]
    np.testing.assert_array_equal(
        [table.column("Accuracy"), table.column("params")], [[91.25, np.nan, 92.5], [1200, 1200, 4800]]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('arch,accuracy\na,"1,234"\nb,"2,345"\n', "decimals or thousands"),
        ("arch,accuracy\na,91,25\n", "line 2: 3 fields"),
        ("Results\n\narch,accuracy\na,1\nb\n", "line 5: 1 fields where line 3 has 2"),
        ("arch,accuracy\na,91%\nb,0.9\n", "percent sign on line 2"),
        ("arch;accuracy\na;91,5\nb;90.5\n", "decimal comma on line 2"),
        ("arch,accuracy\na,high\n", "'high' on line 2"),
        ("arch,accuracy\na,1\na,2\n", "lines 2 and 3"),
        ("arch,acuracy\na,1\n", "Did you mean 'acuracy'"),
        ("cell,accuracy\na,1\n", "column named arch"),
        ("arch,accuracy\na,\n", "no number"),
        ("arch,accuracy\n|none~0|+|none~0|,1\n", "line 2: A NAS-Bench-201 cell"),
        ("", "no rows"),
        ('arch,accuracy,note\na,1,"slow\nb,2,\n', "unclosed quote"),
    ],
)
def test_what_is_doubtful_is_refused_with_its_cause(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load(tmp_path, text.encode()).column("accuracy")


@pytest.mark.parametrize(
    ("row", "values"),
    [("91,5\t802.426", [91.5, 802426]), ("91.5\t802,426", [91.5, 802426]), ("91,607\t0,5", [91.607, 0.5])],
)
@pytest.mark.parametrize("delimiter", "\t;")
def test_other_columns_settle_a_doubtful_one(row, values, delimiter, tmp_path):
    table = load(tmp_path, f"arch\taccuracy\tparams\na\t{row}\n".replace("\t", delimiter).encode())
    assert [table.column(name)[0] for name in ("accuracy", "params")] == values


def test_a_packed_file_is_held_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "bytes in a table", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        load(tmp_path, gzip.compress(CLEAN.encode() * 100))


@pytest.mark.parametrize(("name", "count"), [("nasbench201", 15_625), ("nasbench101_15k", 15_779), ("nasnet_1k", 1000)])
def test_real_tables_load_whole(name, count):
    assert len(load_table(real(f"{name}.csv.gz")).archs) == count


def test_the_embedded_table_mixes_two_sizes():
    assert np.bincount([len(arch.split()) for arch in load_table("lstm-small").archs])[7:].tolist() == [90, 30]
