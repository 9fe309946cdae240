"""Damage that a format can reveal is an error that names the file."""

import io
import json
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from mrframe.io.json import source as json_source
from mrframe.io.listing import find_files, patterns_of
from mrframe.io.parquet import footers, source
from mrframe.kernels.parsing import parquet_footer
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

NUMBERS = pa.table({"x": np.random.default_rng(0).integers(0, 2**40, 5000)})


@pytest.fixture(params=["Arrow's decoder", "our decoder"])
def decoder(request, monkeypatch):
    if request.param == "our decoder":
        monkeypatch.setattr(source, "MIN_INPUT_ROWS", 0)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.zst", "t.csv.gz", "t.jsonl.zst", "t.csv.bz2"])
def test_what_is_written_has_checksums(tmp_path, decoder, name):
    kind = "parquet" if "parquet" in name else "csv" if "csv" in name else "json"
    getattr(mr.from_arrow(NUMBERS, partitions=2), f"write_{kind}")(path := tmp_path / name)
    for at in range(999, path.stat().st_size * 3 // 4, 4999):
        assert getattr(mr, f"read_{kind}")(path).to_arrow() == NUMBERS
        flip(path, at)
        with pytest.raises(mr.InputError, match=name):
            getattr(mr, f"read_{kind}")(path).with_options(on_error="skip").to_arrow()
        flip(path, at)


def test_saved_states_have_checksums(tmp_path):
    counts = mr.from_arrow(NUMBERS).reduce_by_key("x", n=mr.Count())
    counts.write_states(path := tmp_path / "states.parquet")
    flip(path, 999)
    with pytest.raises(mr.InputError, match=r"states\.parquet.*checksum"):
        counts.merge_states(path).to_arrow()


@pytest.mark.parametrize(
    ("places", "claimed"), [*product([[0], [1], [2], [0, 2]], [4999, 5001]), ([0, 1, 2], 5001)]
)
def test_a_footer_that_miscounts_the_rows(tmp_path, decoder, places, claimed):
    """It counts them for the file, the column and the row group."""
    pq.write_table(NUMBERS, path := tmp_path / "t.parquet", write_statistics=False)
    data, size = path.read_bytes(), pq.read_metadata(path).serialized_size + 8
    true, false = (bytes([0x16, 2 * n & 127 | 128, 2 * n >> 7]) for n in (5000, claimed))
    first, *rest = data[-size:].split(true)
    counts = [(false if place in places else true) + piece for place, piece in enumerate(rest)]
    assert len(counts) == 3
    path.write_bytes(data[:-size] + first + b"".join(counts))
    for partitions in (1, 3):
        with pytest.raises(mr.InputError, match=r"t\.parquet"):
            mr.read_parquet(path, partitions=partitions).reduce(s=mr.Sum("x"))
    if len(places) < 3:
        with pytest.raises(mr.InputError, match=r"t\.parquet is damaged"):
            mr.read_parquet(path).count()


def test_parquet_text_that_is_not_utf8(tmp_path, decoder):
    for halves in ([b"\xff"], [b"\xc3", b"\xa9"]):
        column = pa.array([b"a"] * 3000 + halves).view(pa.string())
        pq.write_table(pa.table({"s": column}), tmp_path / "t.parquet")
        with pytest.raises(mr.InputError, match=r"t\.parquet.*UTF"):
            mr.read_parquet(tmp_path).to_arrow()


@pytest.mark.parametrize("compiled", [False, True])
def test_the_chunks_of_a_footer_are_those_that_arrow_finds(tmp_path, compiled):
    columns = {f"c{n}": [str(n) * n, None, "z"] * 20 for n in range(20)} | {"l": [[1.5]] * 60}
    pq.write_table(
        pa.table(columns),
        path := tmp_path / "t",
        row_group_size=3,
        sorting_columns=[pq.SortingColumn(0)],
        write_page_index=True,
    )
    (file,), metadata = find_files(patterns_of(path)), pq.read_metadata(path)
    for groups in (1, 20):
        table = footers.chunk_table(
            file, footers.footer_bytes(file.size, file.read), groups * 21, compiled=compiled
        )
        for group, column in np.ndindex(groups, 21):
            chunk = metadata.row_group(group).column(column)
            sizes = chunk.total_uncompressed_size, chunk.total_compressed_size
            offsets = chunk.data_page_offset, chunk.dictionary_page_offset
            found = table[
                group * 21 + column, parquet_footer.VALUES : parquet_footer.NULLS
            ].tolist()
            assert found == [chunk.num_values, *sizes, *offsets]


@pytest.mark.parametrize("quote", ["", '"'])
def test_zero_bytes_over_rows_of_csv_are_a_bad_record(saved, quote):
    sound = ("k,v\n" + "".join(f"{quote}key{n}{quote},{n}\n" for n in range(10, 99))).encode()
    width = len("key10,10\n") + 2 * len(quote)
    for start in range(4 + 20 * width, 4 + 21 * width):
        for size in (width, 3 * width, 3 * width + 2, len(sound)):
            path = saved((sound[:start] + bytes(size) + sound[start + size :])[: len(sound)])
            with pytest.raises(mr.InputError, match=r"t\.csv, line 22: a run of zero bytes"):
                mr.read_csv(path, partitions=1 + start % 3).reduce(s=mr.Sum("v"))
    assert mr.read_csv(path).with_options(on_error="skip").count() == 20
    assert mr.last_report().skipped == 1
    with pytest.raises(mr.InputError, match=r"t\.csv starts with a run of zero bytes"):
        mr.read_csv(saved(bytes(4 + width) + b"k,v\n" + sound[4:]))
    assert rows(mr.read_csv(saved("k,v\na\0b,1\n"))) == [("a\0b", 1)]


@pytest.mark.parametrize("least", [0, 1 << 23])
@pytest.mark.parametrize("damage", ["1\0\0\0\0", "nul", "[1 2]", "01"])
def test_json_is_checked_in_fields_that_are_not_used(saved, monkeypatch, least, damage):
    monkeypatch.setattr(json_source, "MIN_COMPILED_BYTES", least)
    path = saved(f'{{"v": 1, "other": 1}}\n{{"v": 2, "other": {damage}}}\n', "t.jsonl")
    for types in (None, {"v": "int32"}):
        with pytest.raises(mr.InputError, match=r"t\.jsonl, line 2: not JSON"):
            mr.read_json(path, types=types).reduce(s=mr.Sum("v"))


@pytest.mark.parametrize("record", [{"a\0b": 1, "v": 2}, {"a": {"\0": 1}, "v": 2}])
def test_a_json_name_that_holds_a_nul(saved, record):
    frame = mr.read_json(saved(json.dumps(record), "t.jsonl"))
    with pytest.raises(mr.InputError, match=r"t\.jsonl, line 1: .* a name with a NUL"):
        frame.to_arrow()
    assert frame.reduce(s=mr.Sum("v")) == {"s": 2}


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        (b"(3,)", b"(3,("),
        (b"(3,)", b"(-3)"),
        (b"'<f8'", b"'<f8 "),
        (b"'<f8'", b"[()] "),
        (b"Y\1\0", b"Y\1\7"),
    ],
)
def test_a_damaged_npy_header(saved, sound, damaged):
    np.save(sink := io.BytesIO(), np.ones(3))
    with pytest.raises(mr.InputError, match=r"t\.npy"):
        mr.read_numpy(saved(sink.getvalue().replace(sound, damaged), "t.npy")).to_arrow()
