import collections
import gzip
import itertools
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasjax import InputError
from nasjax.data import files, load_text
from nasjax.data import text as reader
from tests.helpers import real


def test_the_treebank_has_its_published_counts_and_unigram_perplexity():
    text = load_text(real("ptb"))
    assert list(map(len, (text.train, text.validation, text.test, text.words))) == [929_589, 73_760, 82_430, 10_000]
    assert round(np.exp(-np.log(np.bincount(text.train) / len(text.train))[text.validation].mean())) == 687


def test_a_folder_with_a_capped_vocabulary(tmp_path):
    (tmp_path / "train.txt.gz").write_bytes(gzip.compress(b"b a b\r\n\r\nb c a\r\n"))
    (tmp_path / "valid.txt").write_text("a z", "utf-16")
    with pytest.raises(InputError, match="0 test files"):
        load_text(tmp_path)
    (tmp_path / "Test.TXT").write_text("c b\n")
    text = load_text(tmp_path, vocabulary=4)
    assert [" ".join(text.words[index] for index in split) for split in (text.train, text.validation, text.test)] == [
        "b a b <eos> b <unk> a <eos>",
        "a <unk> <eos>",
        "<unk> b <eos>",
    ]


def test_one_file_is_split(tmp_path):
    (tmp_path / "book.txt").write_text("one two three\n" * 50)
    text = load_text(tmp_path / "book.txt")
    assert list(map(len, (text.train, text.validation, text.test))) == [180, 10, 10]
    (tmp_path / "book.txt").write_text("one two")
    with pytest.raises(InputError, match="more text"):
        load_text(tmp_path / "book.txt")


@given(st.text("ab \n\t", max_size=60))
def test_a_text_is_cut_into_pieces_without_changing_its_words(text):
    lines = [line.split() for line in text.split("\n")]
    with mock.patch.multiple(
        files, _BLOCK=re.compile(files._BLOCK.pattern.replace(b"262144", b"3")), read_bytes=lambda *_: text.encode()
    ):
        tokens = reader._tokens(None, numbers := collections.defaultdict(itertools.count().__next__))
    assert [list(numbers)[token] for token in tokens] == [
        word for words in lines if words for word in (*words, "<eos>")
    ]
