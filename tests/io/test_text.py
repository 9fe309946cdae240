import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.io import blocks, text
from tests.support import rows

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


@pytest.mark.parametrize("compression", ["gzip", "bz2", "zstd"])
def test_every_member_is_read_and_a_truncated_one_is_named(saved, compression):
    def member(data):
        with pa.CompressedOutputStream(sink := pa.BufferOutputStream(), compression) as stream:
            stream.write(data)
        return sink.getvalue().to_pybytes()

    data = member(b"a\n" * 200_000 + b"b") + member(b"c\nd\n")
    for partitions in (1, 5):
        frame = mr.read_text(saved(data, "no-extension"), partitions=partitions)
        assert rows(frame.reduce_by_key("line", n=mr.Count())) == [
            ("a", 200_000),
            ("bc", 1),
            ("d", 1),
        ]
    with pytest.raises(mr.InputError, match=r"cannot read .*cut.log"):
        mr.read_text(saved(data[:-3], "cut.log")).to_arrow()


def test_a_line_has_a_limit_but_its_words_do_not(saved, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 1 << 20)
    for partitions in (1, 2, 7):
        frame = mr.read_text(saved("a\n" + "word " * 999_999), partitions=partitions)
        assert frame.words().reduce(n=mr.Count()) == {"n": 1_000_000}
        with pytest.raises(mr.InputError, match="line 2: a line is over the limit of 1 MiB"):
            frame.to_arrow()
        frame = mr.read_text(saved("a\n" + "x" * (1 << 20) + "\nb"), partitions=partitions)
        assert frame.reduce(n=mr.Count()) == {"n": 3}
        with pytest.raises(mr.InputError, match="a word is over the limit"):
            mr.read_text(saved("x" * (3 << 20)), partitions=partitions).words().to_arrow()
