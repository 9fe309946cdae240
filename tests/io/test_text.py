import pytest

import mrframe as mr
from mrframe.io import text

pytestmark = pytest.mark.usefixtures("in_process")

SAMPLE = "aé b\r\n\nb a\u2028c\rb"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("block", [1, 3, 1000])
def test_no_split_changes_the_lines_or_the_words(tmp_path, monkeypatch, block, mark):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    (tmp_path / "a").write_bytes((mark + SAMPLE).encode())
    (tmp_path / "empty").touch()
    (tmp_path / "z").write_bytes(b"z\r\n")
    for partitions in range(1, 28):
        frame = mr.read_text(tmp_path, partitions=partitions)
        assert frame.records("line").collect() == ["aé b", "", "b a\u2028c", "b", "z"]
        assert frame.words().records("word").collect() == [*SAMPLE.split(), "z"]
        assert mr.last_report().rows_read == 5


def test_a_step_before_words_sees_whole_lines(tmp_path):
    (tmp_path / "a").write_text("keep this\ndrop\n")
    frame = mr.read_text(tmp_path)
    assert frame.filter(mr.col("line") != "drop").words().reduce(n=mr.Count()) == {"n": 2}
    assert frame.with_columns(copy=mr.col("line")).words("copy").reduce(n=mr.Count()) == {"n": 3}
    assert frame.with_columns(line="a b c").words().reduce(n=mr.Count()) == {"n": 6}


def test_bad_bytes_are_an_error_with_file_and_line(tmp_path):
    (tmp_path / "bad.txt").write_bytes("é\r\n".encode() * 99_999 + b"caf\xe9\n")
    with pytest.raises(mr.InputError, match=r"bad.txt, line 100000: byte 0xe9 is not UTF-8"):
        mr.read_text(tmp_path, partitions=3).words().reduce(n=mr.Count())
