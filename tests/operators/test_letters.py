"""Words as runs of letters, and files as single values."""

import gzip
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe.kernels.strings.text import split_words

pytestmark = pytest.mark.usefixtures("in_process")


def reference(text):
    def is_letter(at):
        kind = unicodedata.category(text[at]) if 0 <= at < len(text) else ""
        return kind.startswith(("L", "M", "Nd"))

    kept = (
        char if is_letter(at) or (char in "'’" and is_letter(at - 1) and is_letter(at + 1)) else " "
        for at, char in enumerate(text)
    )
    return "".join(kept).split()


@given(
    st.lists(st.none() | st.text("aZ9 '’'|_-é́²٣語。😀𝐀İΣ\0", max_size=90), max_size=9),
    st.booleans(),
)
def test_words_are_those_of_the_definition(lines, lower):
    frame = mr.from_arrow(
        {"line": pa.array(lines, pa.string()), "n": pa.array(range(len(lines)), "int64")}
    )
    texts = [(n, line.lower() if lower else line) for n, line in enumerate(lines) if line]
    wanted = [(n, word) for n, text in texts for word in reference(text)]
    assert frame.words(tokens="words", lower=lower).records("word").collect() == [
        w for _, w in wanted
    ]
    kept = frame.words(tokens="words", lower=lower, keep="n").records().collect()
    assert [(row["n"], row["word"]) for row in kept] == wanted


def test_every_character():
    text = "".join(f"a{chr(code)}" for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    assert split_words(pa.array([text]), letters=True).to_pylist() == reference(text)


def test_a_file_of_prose(tmp_path):
    (tmp_path / "a.md").write_text("| Don't | 'quote' it's—\nrock’n’roll, x_1 |")
    words = mr.read_text(tmp_path, partitions=5).words(tokens="words").records("word").collect()
    assert words == ["Don't", "quote", "it's", "rock’n’roll", "x", "1"]
    with pytest.raises(mr.UsageError, match="tokens must be"):
        mr.read_text(tmp_path).words(tokens="letters")


@pytest.mark.parametrize("partitions", [1, 3, 20])
def test_whole_files(tmp_path, partitions):
    texts = {
        "a.txt": "é\r\nb\n",
        "b.txt": "",
        "c.gz": "zipped",
        "d.txt": "wide é",
        "e.txt": "x y\n" * 600_000,
    }
    for name, text in texts.items():
        data = text.encode("utf-16" if name == "d.txt" else "utf-8")
        (tmp_path / name).write_bytes(gzip.compress(data) if name == "c.gz" else data)
    frame = mr.read_text(tmp_path, whole=True, path_column="path", partitions=partitions)
    assert frame.to_arrow().to_pydict() == {
        "text": [*texts.values()],
        "path": [str(tmp_path / n) for n in texts],
    }
    assert frame.count() == 5 and frame.words("text").count() == 1_200_005


def test_a_whole_file_that_is_not_text_is_one_bad_record(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"fine\n\xff\n"), (tmp_path / "b.txt").write_bytes(b"good")
    frame = mr.read_text(tmp_path, whole=True, encoding="utf-8")
    with pytest.raises(mr.InputError, match=r"a\.txt.*0xff is not UTF-8"):
        frame.to_arrow()
    assert frame.with_options(on_error="skip").records("text").collect() == ["good"]
