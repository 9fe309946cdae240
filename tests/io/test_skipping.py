"""Readers leave out the files and row groups that a filter rules out, and never any others."""

import datetime as dt
import math
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from mrframe import c
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

DAYS = [dt.date(2025, 3, day) for day in range(1, 8)]


def skipped(frame):
    """The files and the row groups, having checked the rows against those of a plain run."""
    expected = rows(frame.with_options(optimize=False))
    assert mr.last_report().row_groups_skipped == mr.last_report().files_skipped == 0
    assert repr(rows(frame)) == repr(expected)
    return mr.last_report().files_skipped, mr.last_report().row_groups_skipped


@pytest.fixture(params=["parquet", "csv"])
def days(request, tmp_path):
    write = pq.write_table if request.param == "parquet" else pyarrow.csv.write_csv
    for number, day in enumerate([*DAYS, "__HIVE_DEFAULT_PARTITION__"]):
        (folder := tmp_path / f"day={day}" / f"n={number}").mkdir(parents=True)
        write(pa.table({"x": [number] * 3}), folder / "part")
    return getattr(mr, f"read_{request.param}")(tmp_path, path_column="path")


@pytest.mark.parametrize(
    ("condition", "files"),
    [
        (c.day == DAYS[2], 1),
        (mr.col("day") == "2025-03-03", 1),
        (c.day.between(DAYS[1], DAYS[3]) & (c.n * 2 != 4), 2),
        (c.day.str.to_datetime().dt.weekday() >= 5, 2),
        (c.day.is_null(), 1),
        (~c.day.isin(DAYS[1:]), 1),
        (c.path.str.contains("n=6"), 1),
        ((c.n == 1) | ((c.n == 2) & (c.x + 1 > 0)), 2),
        (c.n > 99, 0),
    ],
    ids=range(9),
)
def test_folders_are_skipped_by_their_values(days, condition, files):
    frame = days.filter(condition)
    assert skipped(frame)[0] == 8 - files and mr.last_report().rows_read == 3 * files
    assert "skips what cannot meet: " in frame.explain()
    assert f"{8 - files} files and" in str(mr.last_report())
    assert frame.to_arrow().schema == days.schema


def test_a_condition_that_can_raise_still_skips_beyond_a_join(days):
    joined = days.join(mr.from_arrow({"x": range(8)}), "x").filter(c.day == DAYS[0])
    assert skipped(joined)[0] == 7


def test_a_folder_that_a_condition_cannot_take_is_an_error_unless_it_is_guarded(tmp_path):
    for day in DAYS[0], DAYS[1], "someday":
        (tmp_path / f"day={day}").mkdir()
        pq.write_table(pa.table({"x": [1]}), tmp_path / f"day={day}" / "part")
    frame = mr.read_parquet(tmp_path)
    with pytest.raises(mr.UsageError, match=r"day is 'someday'.*day=someday"):
        frame.filter(c.day == DAYS[0]).count()
    assert skipped(frame.filter(c.day != "someday").filter(c.day == DAYS[0])) == (2, 2)


SORTED = {
    "int8": pa.array([-128, -1, 0, 127], pa.int8()),
    "uint32": pa.array([0, 1, 2**31, 2**32 - 1], pa.uint32()),
    "uint64": pa.array([0, 1, 2**63, 2**64 - 1], pa.uint64()),
    "float32": pa.array([-math.inf, -0.5, 0.25, math.inf], pa.float32()),
    "cents": pa.array(map(Decimal, ["-9.99", "-0.01", "0.35", "1.28"]), pa.decimal128(3, 2)),
    "long": pa.array(map(Decimal, [-(10**37), -1, 2**64, 10**37]), pa.decimal128(38)),
    "date": pa.array([dt.date.min, *DAYS[:2], dt.date.max]),
    "zoned": pa.array([-(10**12), 0, 10**3, 10**12], pa.timestamp("ms", "Asia/Tokyo")),
    "text": pa.array(["A", "z", "é", "😀"]),
}


@pytest.mark.parametrize("name", SORTED)
def test_row_groups_are_skipped_by_their_bounds(name, tmp_path):
    values = SORTED[name]
    pq.write_table(
        pa.table({"x": values.take([0, 0, 1, None, 2, 2, 3, 3, None, None])}), tmp_path / "t", 2
    )
    frame, third = mr.read_parquet(tmp_path), values[2].as_py()
    assert skipped(frame.filter(c.x == third)) == (0, 4)
    assert mr.last_report().rows_read == 2
    assert skipped(frame.filter(c.x < third)) == (0, 3)
    assert skipped(frame.filter((third <= c.x) | c.x.is_null())) == (0, 1)
    assert skipped(frame.filter(~c.x.is_null() & (c.x > values[3].as_py())))[1] >= 4
    for condition in c.x != third, ~(c.x >= third), c.x.isin([third, None]):
        skipped(frame.filter(condition))


def test_arrows_isin_cuts_a_time_to_a_date(tmp_path):
    pq.write_table(pa.table({"x": DAYS}), tmp_path / "t", 1)
    frame = mr.read_parquet(tmp_path).filter(mr.col("x").isin([dt.datetime(2025, 3, 2, 5)]))
    assert skipped(frame) == (0, 0) and frame.count() == 1


def test_nan_is_in_no_bounds(tmp_path):
    pq.write_table(
        pa.table({"x": [1, math.nan, math.nan, math.nan, -0.0, -0.0]}), tmp_path / "t", 2
    )
    frame = mr.read_parquet(tmp_path)
    conditions = c.x != 1, ~(c.x <= 1), c.x.isin([math.nan]), mr.col("x").is_null(nan_is_null=True)
    assert [skipped(frame.filter(condition))[1] for condition in conditions] == [0] * 4
    assert skipped(frame.filter(c.x >= 0)) == (0, 0) and skipped(frame.filter(c.x > 1)) == (0, 2)


def with_footer(path, table, *changes, **options):
    """Write a file as another writer might have, by replacing bytes of its footer."""
    pq.write_table(table, path, store_schema=False, **options)
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = data[start:-8]
    for old, new in changes:
        assert old in footer
        footer = footer.replace(old, new)
    path.write_bytes(data[:start] + footer + struct.pack("<i", len(footer)) + b"PAR1")
    return mr.read_parquet(path)


def sized(value):
    return bytes([len(value)]) + value


def test_statistics_that_cannot_be_trusted(tmp_path):
    path, texts = tmp_path / "t", pa.table({"x": ["apple", "pear", "éclair"]})
    cut_short = with_footer(path, texts, (sized("éclair".encode()), sized(b"\xc3")))
    assert skipped(cut_short.filter(c.x == "éclair")) == (0, 0)
    assert skipped(cut_short.filter(c.x < "a")) == (1, 1)

    # Only the old fields, 1 and 2, in the order of signed bytes.
    new = b"\x36\x00\x28" + sized("éclair".encode()) + b"\x18" + sized(b"apple") + b"\x11\x11"
    old = b"\x18" + sized(b"pear") + b"\x18" + sized(b"apple") + b"\x16\x00"
    assert skipped(with_footer(path, texts, (new, old)).filter(c.x == "éclair")) == (0, 0)

    floats, bits = pa.table({"x": [1.5, 2.5]}), struct.Struct("<d").pack
    for wrong in math.nan, -7.0:  # not a bound; below the least
        odd = with_footer(path, floats, (bits(2.5), bits(wrong)))
        assert skipped(odd.filter(c.x > 2)) == (0, 0)
    assert skipped(with_footer(path, floats, write_statistics=False).filter(c.x > 9)) == (0, 0)

    money = pa.table({"x": [Decimal("1.5")]})
    assert skipped(with_footer(path, money).filter(c.x > 9)) == (1, 1)
    old_arrow = with_footer(
        path,
        money,
        (b"parquet-cpp-arrow version", b"parquet-cpp version 1.5.1"),
        compression="none",
    )
    assert skipped(old_arrow.filter(c.x > 9)) == (0, 0)


def test_files_that_differ_in_a_columns_type_or_lack_it(tmp_path):
    for name, part in {"a": {"x": [1, 2]}, "b": {"x": [7.5]}, "c": {"y": [0]}}.items():
        pq.write_table(pa.table(part), tmp_path / name)
    frame = mr.read_parquet(tmp_path)
    assert skipped(frame.filter(c.x < 2)) == (1, 1) and skipped(frame.filter(c.x.is_null())) == (
        1,
        1,
    )


@pytest.mark.parametrize("spacing", [1, 10**12], ids=["a bitmap", "a hashed one"])
@pytest.mark.parametrize("how", ["inner", "right", "semi"])
def test_a_joins_small_side_filters_the_scan_of_its_large_side(how, spacing, tmp_path):
    ids = np.arange(200_000) * spacing
    pq.write_table(pa.table({"id": ids, "x": ids % 7}), tmp_path / "t", 20_000)
    few = mr.from_arrow({"wanted": [None, -1, *ids[[5, 70_000, 70_001]].tolist()]})
    totals = mr.read_parquet(tmp_path).reduce_by_key("id", x=mr.Sum("x"))
    joined = totals.join(few, "id", how, right_on="wanted")
    assert "has_key(id" in joined.explain()
    assert skipped(joined) == (0, 8) and mr.last_report().records_shuffled < 100
    assert skipped(totals.join(few, "id", "left", right_on="wanted").select("x")) == (0, 0)


def test_a_job_on_ray_skips_and_filters_by_keys(tmp_path, ray_session):
    ids = np.arange(400_000)
    prices = pa.array(ids % 1000).cast(pa.decimal128(21, 2))
    pq.write_table(pa.table({"id": ids, "p": prices}), tmp_path / "t", 20_000)
    wanted = mr.from_arrow({"id": ids[:100_000:3]})
    joined = mr.read_parquet(tmp_path).join(wanted, "id").filter(c.id >= 20_000)
    assert joined.reduce(s=mr.Sum(c.p * 2)) == {
        "s": 2 * sum(n % 1000 for n in range(20_001, 100_000, 3))
    }
    assert mr.last_report().row_groups_skipped == 16


def test_a_limit_after_a_filter_reads_little(tmp_path):
    pq.write_table(pa.table({"x": np.arange(400_000) % 1000}), tmp_path / "t", 10_000)
    assert mr.read_parquet(tmp_path).filter(c.x == 7).limit(3).count() == 3
    assert mr.last_report().rows_read == 10_000


def test_a_filter_gives_long_texts_in_short_batches(tmp_path):
    texts = pa.DictionaryArray.from_arrays(np.zeros(140_000, np.int8), ["x" * 5000])
    table = pa.table({"n": np.arange(140_000) % 20, "s": texts})
    pq.write_table(table, tmp_path / "t", store_schema=False)
    frame = mr.read_parquet(tmp_path).filter(c.n == 1).select("s")
    sizes = frame.map_batches(lambda batch: {"size": [batch.nbytes]}).records("size").collect()
    assert max(sizes) < 2**24 < sum(sizes)
