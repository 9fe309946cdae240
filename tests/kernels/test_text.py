import io
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrframe.kernels.strings import compress
from mrframe.kernels.strings.text import count_line_ends, split_lines, split_words
from mrframe.kernels.strings.utf8 import is_utf8
from tests.support import examples

EVERY = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
TRICKY = [
    *filter(str.isspace, EVERY),
    *"aAZ@[`{ΣσİȺ'\u0301\u00ad\u200b\u3001\U00010400\0",
    "x" * 70,
]
texts = st.lists(st.sampled_from(TRICKY), max_size=60).map("".join)


def as_bytes(data):
    return np.frombuffer(data, np.uint8)


@pytest.fixture(params=[True, False], ids=["compressed", "gathered"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(compress, "is_native", lambda: request.param)


@pytest.mark.parametrize("pattern", ["x{}y", "{}Σ", "A{}Σ", "AΣ{}", "AΣ{}b"])
def test_every_code_point_splits_and_lowers_as_python_does(pattern):
    text = " ".join(map(pattern.format, EVERY))
    words = split_words(pa.array([text]), lower=True)
    assert words.equals(pa.array(text.lower().split()))


@pytest.mark.usefixtures("either_way")
@settings(max_examples=examples(300))
@given(
    st.lists(st.none() | texts, max_size=6),
    st.booleans(),
    st.sampled_from([pa.string(), pa.large_string()]),
)
def test_rows_split_as_python_does(lines, lower, type_):
    sliced = pa.array(["before", *lines, "after"], type_)[1:-1]
    expected = [w for line in lines if line for w in (line.lower() if lower else line).split()]
    assert split_words(sliced, lower=lower).to_pylist() == expected


def test_words_of_any_length_and_density(either_way):
    text = " ".join("w" * size for size in [*range(1, 200), 3_000_000]) + " a" * 500
    assert split_words(pa.array([text])).to_pylist() == text.split()
    assert split_words(pa.array(["a"] * 500)).to_pylist() == ["a"] * 500


@settings(max_examples=examples(300))
@given(st.lists(st.sampled_from(["\n", "\r", "\r\n", "\v", "\u2028", "é", "x" * 31])).map("".join))
def test_lines_end_as_in_a_python_text_file(text):
    lines = list(io.StringIO(text, newline=None))
    assert split_lines(as_bytes(text.encode())).to_pylist() == [x.rstrip("\n") for x in lines]
    assert count_line_ends(as_bytes(text.encode())) == sum(x.endswith("\n") for x in lines)


def test_utf8_is_judged_as_python_does():
    assert is_utf8(as_bytes("".join(EVERY).encode()))
    rng = np.random.default_rng(0)
    edges = np.uint8(
        [
            0x41,
            0x7F,
            0x80,
            0x8F,
            0x90,
            0x9F,
            0xA0,
            0xBF,
            0xC1,
            0xC2,
            0xE0,
            0xED,
            0xEF,
            0xF0,
            0xF4,
            0xF5,
        ]
    )
    verdicts = set()
    for _ in range(30_000):
        data = b"." * rng.integers(59, 66) + rng.choice(edges, rng.integers(1, 5)).tobytes()
        expected = "\ufffd" not in data.decode(errors="replace")
        assert is_utf8(as_bytes(data)) == expected, data
        verdicts.add(expected)
    assert verdicts == {True, False}
