"""What mrframe writes, it reads back the same, given the types where the format has none."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrframe as mr
from tests.support import examples

pytestmark = pytest.mark.usefixtures("in_process")

TRICKY = ["", " ", "NA", "null", "NaN", "1", "1.0", "true", "x", "sep=;", "# a", "\ufeffa", "\\N"]
TEXT = st.sampled_from(TRICKY) | st.text('a1 é😀,;|\t"\\\r\n\x1a\ufeff', max_size=5)
BYTES = st.lists(st.sampled_from([b"\0", b"\\", b"x", b"ff", b"5c", b"\xff", b"\xc3", b"\n"]))
YEARS = st.datetimes(datetime(1, 1, 1), timezones=st.just(UTC))
INT64 = st.integers(-(2**63) + 10**9, 2**63 - 1)


def decimals(precision, scale):
    whole = st.integers(1 - 10**precision, 10**precision - 1)
    return whole.map(lambda digits: Decimal(f"{digits}e{-scale}"))


def lists(items):
    return st.lists(st.none() | items, max_size=3)


VALUES = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): INT64,
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.decimal128(7, 3): decimals(7, 3),
    pa.decimal256(60, 20): decimals(60, 20),
    pa.string(): TEXT,
    pa.dictionary(pa.int32(), pa.string()): TEXT,
    pa.binary(): BYTES.map(b"".join),
    pa.date32(): st.dates(),
    pa.time32("ms"): st.integers(0, 86_400_000 - 1),
    pa.time64("ns"): st.integers(0, 86_400 * 10**9 - 1),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("us", "America/St_Johns"): YEARS,
    pa.timestamp("ns", "Asia/Kolkata"): INT64,
    pa.duration("s"): INT64,
    pa.duration("ns"): INT64,
    pa.uuid(): st.binary(min_size=16, max_size=16),
    pa.null(): st.none(),
    pa.list_(pa.float64()): lists(st.floats()),
    pa.list_(pa.timestamp("us", "Africa/Monrovia")): lists(YEARS),
    pa.list_(pa.list_(pa.string())): lists(lists(TEXT)),
    pa.struct({"t": pa.duration("ns"), "m": pa.decimal128(7, 3)}): st.fixed_dictionaries(
        {"t": st.none() | INT64, "m": decimals(7, 3)}
    ),
    pa.map_(pa.string(), pa.date32()): st.dictionaries(TEXT, st.none() | st.dates(), max_size=2),
}
PATHS = ["out", "t.parquet", "t.csv", "t.tsv.gz", "t.csv.zst", "t.jsonl.bz2", "t.json"]


@st.composite
def tables(draw):
    types = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3))
    names = draw(st.permutations(["x", "2024", 'a "b",', "é;", "true"]))
    rows = draw(st.integers(0, 6))
    columns = (st.lists(st.none() | VALUES[t], min_size=rows, max_size=rows) for t in types)
    return pa.table(list(map(pa.array, map(draw, columns), types)), names[: len(types)])


def shown(table):
    """With NaN as NaN, and the sign of zero."""
    plain = (c.cast("string") if pa.types.is_dictionary(c.type) else c for c in table.columns)
    return [column.combine_chunks().to_string(window=99, container_window=99) for column in plain]


@settings(max_examples=examples(400))
@given(table=tables(), name=st.sampled_from(PATHS), partitions=st.integers(1, 3))
@pytest.mark.filterwarnings("ignore:.*(totals row|repeats its header)")
def test_every_writer_and_type(tmp_path_factory, table, name, partitions):
    path = tmp_path_factory.mktemp("out") / name
    kind = "json" if "json" in name else "parquet" if "parquet" in name else "csv"
    types = dict(zip(table.column_names, table.schema.types, strict=True))
    try:
        getattr(mr.from_arrow(table, partitions=partitions), f"write_{kind}")(path)
    except mr.InputWarning:  # for the one row that CSV cannot spell
        assert kind == "csv" and any(set(row.values()) == {None} for row in table.to_pylist())
        return
    read = getattr(mr, f"read_{kind}")
    try:
        found = (read(path) if kind == "parquet" else read(path, types=types)).to_arrow()
    except mr.InputError as error:
        assert "repeats the header" in str(error) or "header is repeated" in str(error)
        return
    assert found.schema == table.schema and shown(found) == shown(table)


def test_a_row_of_nulls_survives_in_csv(tmp_path):
    for columns in ({"x": [1, None, 3]}, {"s": ["a", None, ""], "x": [1.5, None, None]}):
        mr.from_arrow(columns).write_csv(path := tmp_path / "t.csv", overwrite=True)
        assert mr.read_csv(path).to_arrow().to_pydict() == columns
    with pytest.warns(mr.InputWarning, match="nothing but nulls .* null_values="):
        mr.from_arrow({"s": ["a", None]}).write_csv(path, overwrite=True)
    assert mr.read_csv(path, null_values=[""]).records("s").collect() == ["a", None]


@pytest.mark.parametrize("kind", ["csv", "json"])
@pytest.mark.parametrize(
    "column",
    [
        pa.array([2**62], pa.timestamp("us")),
        pa.array([253_402_300_800], pa.timestamp("s", "Asia/Tokyo")),
        pa.array([-719_163], pa.date32()),
        pa.array([[2**31 - 1]], pa.list_(pa.date32())),
        pa.array([86_400], pa.int32()).view(pa.time32("s")),
    ],
    ids=lambda column: str(column.type),
)
def test_a_time_that_text_cannot_spell_is_an_error(tmp_path, kind, column):
    with pytest.raises(mr.OutputError, match=r"column 'when' as text: .* outside"):
        getattr(mr.from_arrow({"when": column}), f"write_{kind}")(tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_what_a_format_cannot_hold_is_named(tmp_path, saved):
    frame = mr.read_json(saved('{"v": 1, "extra": {}}\n', "t.jsonl"))
    for rows in (frame, frame.filter(mr.col("v") > 1)):
        with pytest.raises(mr.OutputError, match="Parquet cannot hold column 'extra'"):
            rows.write_parquet(tmp_path / "t.parquet")
    with pytest.raises(mr.OutputError, match="column 's' as text: zero bytes"):
        mr.from_arrow({"s": ["a\0\0"]}).write_csv(tmp_path / "t.csv")
