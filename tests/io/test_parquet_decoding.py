"""mrframe's own Parquet decoder, against Arrow's."""

import itertools
from collections import Counter
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from mrframe import c
from mrframe.io.parquet import source, split

pytestmark = pytest.mark.usefixtures("in_process")

ROWS = 6000


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr(source, "MIN_INPUT_ROWS", 0)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    few, many = rng.integers(0, 100, ROWS), rng.integers(0, 2**62, ROWS)
    words = pa.array(["", "é", "a" * 16, "ab" * 17, "xyz" * 300, *map(str, range(95))])
    plain = {
        "constant": np.full(ROWS, 7),
        "sorted": np.sort(few),
        "sparse": many[few] - 2**61,
        "nine_bits": rng.integers(-200, 200, ROWS).astype(np.int16),
        "tiny": (few % 2 * 200 - 100).astype(np.int8),
        "unsigned": many.astype(np.uint32),
        "huge": many.astype(np.uint64) * 4,
        "single": (few / 7).astype(np.float32),
        "double": rng.normal(size=ROWS),
        "day": pa.array(few.astype(np.int32), pa.date32()),
        "instant": pa.array(many >> 12, pa.timestamp("us", "UTC")),
        "word": words.take(few),
        "name": pa.array([f"id{n:010}" for n in many % 4000], pa.large_string()),
        "cents": pa.array([Decimal(int(n) - 50) / 100 for n in few], pa.decimal128(5, 2)),
        "money": pa.array([Decimal(int(n)) / 100 for n in many // 8 - 2**58], pa.decimal128(18, 2)),
        "long": pa.array([Decimal(int(n) - 2**61) for n in many], pa.decimal128(38, 0)),
        "blob": pa.array([rng.bytes(size) for size in few]),
    }
    masks = {
        "some": rng.random(ROWS) < 0.05,
        "late": np.arange(ROWS) % 4000 > 3000,
        "all": np.ones(ROWS, bool),
    }
    holed = {
        f"{name}_{kind}": pa.array(plain[name]).take(pa.array(np.arange(ROWS), mask=mask))
        for name in ("sorted", "single", "double", "word", "name", "money")
        for kind, mask in masks.items()
    }
    return pa.table(plain | holed)


def by_arrow(**options):
    return lambda table, path: pq.write_table(table, path, **options)


def required(table, path):
    fields = [f.with_nullable(bool(table[f.name].null_count)) for f in table.schema]
    pq.write_table(table.cast(pa.schema(fields)), path)


def by_duckdb(options):
    return lambda data, path: duckdb.sql(f"copy (from data) to '{path}' ({options})")


SMALL_PAGES = {"data_page_size": 200, "write_batch_size": 77, "dictionary_pagesize_limit": 3000}
WRITERS = {
    "arrow": by_arrow(),
    "arrow-1": by_arrow(data_page_version="1.0", version="1.0", **SMALL_PAGES),
    "arrow-2": by_arrow(data_page_version="2.0", write_page_checksum=True, **SMALL_PAGES),
    "arrow-plain": by_arrow(use_dictionary=False, compression="none", row_group_size=3000),
    "arrow-zstd": by_arrow(compression="zstd", data_page_version="2.0", **SMALL_PAGES),
    "arrow-integers": by_arrow(store_decimal_as_integer=True, **SMALL_PAGES),
    "arrow-required": required,
    "duckdb": by_duckdb("format parquet, parquet_version v1"),
    "duckdb-zstd": by_duckdb("format parquet, parquet_version v1, compression zstd"),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars-snappy": lambda table, path: pl.from_arrow(table).write_parquet(
        path, compression="snappy", data_page_size=1000
    ),
}


def require_same(found, expected):
    found.validate(full=True)
    for name in expected.column_names:
        assert found[name].equals(expected[name].cast(found[name].type)), name


@pytest.mark.parametrize("writer", WRITERS)
def test_it_reads_what_arrow_reads(table, tmp_path, monkeypatch, writer):
    WRITERS[writer](table, path := tmp_path / "t.parquet")
    expected = pq.read_table(path)
    monkeypatch.delattr(split.ParquetSplit, "_read_by_arrow")
    for batch_rows, partitions in [(ROWS, 1), (701, 3)]:
        monkeypatch.setattr(split, "BATCH_ROWS", batch_rows)
        monkeypatch.setattr(split, "KEYED_BATCH_ROWS", batch_rows)
        frame = mr.read_parquet(path, partitions=partitions)
        require_same(frame.to_arrow(), expected)
    for key in ("sparse", "tiny", "single_some", "word_late", "name_some", "word_all"):
        counts = frame.reduce_by_key(key, n=mr.Count()).to_arrow().to_pydict()
        assert dict(zip(*counts.values(), strict=True)) == Counter(expected[key].to_pylist())


@pytest.mark.parametrize("writer", WRITERS)
def test_with_a_filter_it_decodes_the_rows_that_may_pass(table, tmp_path, monkeypatch, writer):
    WRITERS[writer](table, path := tmp_path / "t.parquet")
    whole, decoded, read = pq.read_table(path), [], split.ParquetSplit.read
    monkeypatch.delattr(split.ParquetSplit, "_read_by_arrow")
    monkeypatch.setattr(
        split.ParquetSplit, "read", lambda *a: (decoded.append(len(b)) or b for b in read(*a))
    )
    conditions = [
        lambda column: column("nine_bits") == 7,
        lambda column: (column("double") > 0) & (column("cents") >= Decimal("-0.1")),
        lambda column: (column("sorted_some") < 50) & (column("money_late") < Decimal(0)),
    ]
    for batch_rows, condition in itertools.product([ROWS, 701], conditions):
        monkeypatch.setattr(split, "BATCH_ROWS", batch_rows)
        decoded.clear()
        found = mr.read_parquet(path, partitions=2).filter(condition(c.__getitem__)).to_arrow()
        require_same(found, whole.filter(condition(pc.field)))
        assert 0 < len(found) <= sum(decoded) < ROWS / 2


def test_a_decimal_beyond_64_bits_is_left_to_arrow_and_one_beyond_its_precision_refused(tmp_path):
    long = pa.array([Decimal(n) * 10**16 for n in range(ROWS)], pa.decimal128(30))
    pq.write_table(pa.table({"x": long}), path := tmp_path / "t", use_dictionary=False)
    assert mr.read_parquet(path).filter(c.x > 10**16).reduce(s=mr.Sum("x")) == {
        "s": sum(range(2, ROWS)) * 10**16
    }
    lying = pa.array(map(Decimal, range(ROWS)), pa.decimal128(9)).view(pa.decimal128(3))
    pq.write_table(pa.table({"x": lying}), path, store_decimal_as_integer=True)
    with pytest.raises(mr.InputError, match="precision"):
        mr.read_parquet(path).reduce(s=mr.Sum("x"))


def test_many_files_that_are_nearly_alike(tmp_path):
    parts = [
        pa.table({"x": np.arange(n * 7 % 300), "y": np.ones(n * 7 % 300)}) for n in range(1, 60)
    ]
    parts[20], parts[30] = parts[20].rename_columns(["x", "z"]), parts[30][:0]
    for number, part in enumerate(parts):
        pq.write_table(part, tmp_path / f"{number:02}", row_group_size=200)
    expected = pa.concat_tables(parts, promote_options="default")
    assert mr.read_parquet(tmp_path).to_arrow().equals(expected)


def test_times_keep_their_units(tmp_path):
    numbers = pa.array(np.arange(ROWS, dtype=np.int32))
    types = [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"), pa.date64()]
    for unit in ("s", "ms", "us", "ns"):
        types += [pa.timestamp(unit), pa.timestamp(unit, "Asia/Tokyo"), pa.duration(unit)]
    for type_ in types:
        times = numbers.cast(pa.date32() if type_ == pa.date64() else f"int{type_.bit_width}")
        times = pc.multiply(times, 1000) if times.type == pa.int64() else times
        for options in ({}, {"version": "1.0"}, {"use_deprecated_int96_timestamps": True}):
            pq.write_table(pa.table({"t": times.cast(type_)}), path := tmp_path / "t", **options)
            assert mr.read_parquet(path).to_arrow().equals(pq.read_table(path)), type_


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip"},
        {"use_dictionary": False, "column_encoding": {"sorted": "DELTA_BINARY_PACKED"}},
        {"use_dictionary": False, "column_encoding": {"double": "BYTE_STREAM_SPLIT"}},
    ],
)
def test_other_kinds_of_chunk_are_left_to_arrow(table, tmp_path, options):
    pq.write_table(table, tmp_path / "t.parquet", **options)
    require_same(mr.read_parquet(tmp_path).to_arrow(), table)


@pytest.mark.parametrize("writer", ["arrow-1", "arrow-2", "arrow-plain", "arrow-zstd"])
def test_damage_gives_an_error_or_what_arrow_gives(table, tmp_path, writer):
    rng, path, refused = np.random.default_rng(1), tmp_path / "t.parquet", 0
    for name in ("sorted_some", "word_some", "name_late"):
        values = table[name] if name == "sorted_some" else table[name].cast(pa.large_binary())
        WRITERS[writer](pa.table({"x": values}), path)
        sound = np.fromfile(path, np.uint8)
        pages = len(sound) - pq.read_metadata(path).serialized_size - 8
        for _ in range(40):
            damaged = sound.copy()
            damaged[rng.integers(4, pages, 2)] = rng.choice([0, 1, 3, 0x7F, 0x80, 0xFF], 2)
            damaged.tofile(path)
            try:
                found = mr.read_parquet(path).to_arrow()
            except mr.InputError as error:
                assert "t.parquet" in str(error)
                refused += 1
            else:
                require_same(found, pq.read_table(path, page_checksum_verification=True))
    assert refused > 5


def test_the_size_of_columns_is_about_what_they_take(table, tmp_path):
    pq.write_table(table, tmp_path / "t.parquet")
    files = mr.read_parquet(tmp_path)._plan.source
    for name in ("constant", "single", "name", "blob"):
        assert 0.5 < files.size_of({name: None}) / table[name].nbytes < 2
    assert files.size_of({}) == 0 < files.size_of({"word": None}) < files.size_of(None)
