"""Ordered categories keep their order, wherever order is used."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

LEVELS = ["low", "mid", "high"]


def levels(values, categories=LEVELS, **others):
    return pd.DataFrame({"level": pd.Categorical(values, categories, ordered=True), **others})


def in_order(frame):
    return frame.sort("level").records("level").collect()


def test_they_come_back_as_they_went_in_and_travel_between_workers(ray_session, tmp_path):
    data = levels(["high", None, "low", "high"] * 50, v=range(200))
    data.to_parquet(tmp_path / "t.parquet", row_group_size=60)
    frame = mr.read_parquet(tmp_path, partitions=3)
    assert frame.schema == frame.to_arrow().schema == pq.read_schema(tmp_path / "t.parquet")
    expected = data.sort_values("level", kind="stable", ignore_index=True)
    assert frame.with_options(partitions=2).sort("level").to_pandas().equals(expected)
    assert frame.shards(2)[0].to_arrow().schema == frame.schema
    assert in_order(frame.reduce_by_key("level", n=mr.Count())) == ["low", "high", None]
    assert frame.reduce(top=mr.Max("level"), two=mr.TopK("level", k=1)) == {
        "top": "high",
        "two": ["high"],
    }
    assert mr.last_report().retries == 0


def test_an_enum_of_polars(tmp_path):
    data = pl.DataFrame({"level": pl.Series(["high", "low", "mid"], dtype=pl.Enum(LEVELS))})
    data.write_parquet(tmp_path / "t.parquet")
    assert in_order(mr.from_arrow(data)) == in_order(mr.read_parquet(tmp_path)) == LEVELS


def test_expressions():
    frame, level = mr.from_pandas(levels(["high", "low", "mid", None])), mr.col("level")
    assert in_order(frame.filter(level >= "mid")) == ["mid", "high"]
    assert in_order(frame.filter(level.isin(["high", "low", "x"]) & (level != "y"))) == [
        "low",
        "high",
    ]
    assert in_order(frame.with_columns(level=pc.coalesce(level, "low"))) == ["low", *LEVELS]
    assert in_order(frame.with_columns(level=pc.max_element_wise(level, "mid")))[2:] == LEVELS[1:]
    assert in_order(frame.with_columns(level=level.cast("string")))[:3] == sorted(LEVELS)
    assert in_order(frame.with_columns(level=pc.coalesce(level, "none")))[-1] == "none"
    with pytest.raises(mr.UsageError, match="not one of the column's categories"):
        frame.filter(level < "huge")


def test_other_aggregates_and_steps_get_the_values():
    frame = mr.from_pandas(levels([10, 30, 30], [30, 20, 10], name=[*"abc"]))
    found = frame.reduce(
        total=mr.Sum("level"),
        least=mr.Min("level"),
        who=mr.ArgMax("level", "name"),
        which=mr.ArgMax("name", "level"),
        own=mr.Monoid(0, max, compiled=True).on("level"),
    )
    assert found == {"total": 70, "least": 30, "who": "a", "which": 30, "own": 30}
    assert frame.scan(least=mr.Min("level")).records("least").collect() == [10, 30, 30]
    assert frame.to_numpy()["level"].tolist() == [10, 30, 30]
    parted = frame.with_options(
        partitioner=lambda keys, n: keys["level"].to_numpy() // 30, partitions=2
    )
    assert rows(parted.reduce_by_key("level", n=mr.Count())) == [(10, 1), (30, 2)]
    assert rows(mr.from_pandas(levels(["low"])).words("level")) == [("low",)]
    with pytest.raises(mr.UsageError, match="cannot rank ordered categories"):
        frame.reduce(both=mr.compose(mr.Min(), mr.Max()).on("level"))


@pytest.mark.parametrize("partitions", [None, 2])
def test_a_join_with_plain_text(partitions):
    frame = mr.from_pandas(levels(["high", "low"])).with_options(partitions=partitions)
    plain = mr.from_arrow({"level": ["other", "low", "high"]}).with_options(partitions=partitions)
    assert (
        in_order(frame.join(plain, "level"))
        == in_order(plain.join(frame, "level"))
        == ["low", "high"]
    )
    assert in_order(frame.join(plain, "level", "outer")) == ["high", "low", "other"]


def combined(parts, folder):
    """The parts as files, as row groups of a file, as batches of a stream, and in a union."""
    tables = [pa.table(levels(part, part)).replace_schema_metadata() for part in parts]
    (folder / "files").mkdir()
    with (
        pq.ParquetWriter(folder / "groups", tables[0].schema) as groups,
        pa.ipc.new_stream(folder / "stream", tables[0].schema) as stream,
    ):
        for number, table in enumerate(tables):
            pq.write_table(table, folder / "files" / str(number))
            groups.write(table), stream.write(table)
    yield from (mr.read_parquet(folder / "files"), mr.read_parquet(folder / "groups"))
    yield from (mr.read_arrow(folder / "stream"), mr.Frame.union(*map(mr.from_arrow, tables)))
    yield mr.from_arrow({"n": range(len(parts))}, partitions=len(parts)).map_batches(
        lambda batch: tables[batch["n"][0].as_py()]
    )


@pytest.mark.parametrize(
    ("parts", "order"),
    [
        ([["mid", "high"], ["low", "mid"]], ["low", "mid", "mid", "high"]),
        ([["a", "c"], ["b", "c"]], [*"abcc"]),
        ([["low", "high"], ["high", "low"]], None),
        ([["low", "high"], ["mid", "high"]], None),
    ],
)
def test_parts_with_different_categories(tmp_path, parts, order):
    for frame in combined(parts, tmp_path):
        assert frame.records("level").collect() == [*parts[0], *parts[1]]
        assert frame.reduce_by_key("level", n=mr.Count()).count() == len({*parts[0], *parts[1]})
        if order:
            assert in_order(frame) == order
            assert frame.reduce(m=mr.Min("level")) == {"m": order[0]}
        for using_order in () if order else (in_order, lambda f: f.reduce(m=mr.Min("level"))):
            with pytest.raises(mr.UsageError, match="needs one order of the categories"):
                using_order(frame)


def test_saved_states_follow_categories_that_grow(tmp_path):
    def tops(*given):
        return mr.from_pandas(levels(*given, k=0)).reduce_by_key("k", top=mr.Max("level"))

    tops(["high"], ["mid", "high"]).write_states(tmp_path / "states")
    assert rows(tops(["mid"]).merge_states(tmp_path / "states")) == [(0, "high")]
    plain = mr.from_arrow({"k": [0], "level": ["mid"]}).reduce_by_key("k", top=mr.Max("level"))
    plain.write_states(tmp_path / "plain")
    with pytest.warns(mr.InputWarning, match="categories' order is not used"):
        tops(["high"]).merge_states(tmp_path / "plain")


def test_a_witness_keeps_its_order():
    frame = mr.from_pandas(levels(["high", "low"], k=[0, 1], name=["a", "b"]))
    for by in ("k", "name"):
        assert in_order(frame.reduce_by_key("k", level=mr.ArgMax(by, "level"))) == ["low", "high"]


def test_parquet_with_no_dictionary_has_lost_the_order(tmp_path):
    levels(["mid", "high", "low"]).to_parquet(tmp_path / "t", use_dictionary=False)
    assert mr.read_parquet(tmp_path).records("level").collect() == ["mid", "high", "low"]
    with pytest.raises(mr.UsageError, match="needs one order of the categories"):
        in_order(mr.read_parquet(tmp_path))
