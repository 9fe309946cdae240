"""Partitioned output, the modes of writing, and compression, on a disk."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import count

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from mrframe.io.commit import disk
from mrframe.operators import write
from tests.io.test_writing import names_in
from tests.support import frame_of, rows

pytestmark = pytest.mark.usefixtures("in_process")

AWKWARD = ["a b", "a/b", "x=y", "50%", "%41", "é😀", "..", " ", "a\nb", "*?[", "a+b", "A", "", None]


def days(*values, x=0):
    return mr.from_arrow({"day": list(values), "x": [x] * len(values)})


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def by_duckdb(folder, columns="x, day"):
    source = (
        f"read_parquet('{folder}/**/*.parquet', hive_partitioning=true, hive_types_autocast=false)"
    )
    return duckdb.sql(f"select {columns} from {source} order by all").fetchall()


def test_other_programs_read_awkward_values(tmp_path):
    wanted = list(enumerate([*AWKWARD, "NULL"]))
    table = {"x": range(len(wanted)), "day": [value for _, value in wanted]}
    mr.from_arrow(table, partitions=3).write_parquet(out := tmp_path / "out", partition_by="day")
    assert rows(mr.read_parquet(out)) == sorted(wanted, key=repr)
    assert by_duckdb(out) == wanted
    found = pl.scan_parquet(out, hive_partitioning=True).sort("x").collect().rows()
    assert found == wanted
    assert {"day=a b", "day=a%2Fb", "day=é😀", "day=__HIVE_DEFAULT_PARTITION__"} < set(
        names_in(out)
    )


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["1", "2", "__HIVE_DEFAULT_PARTITION__"]),
        pa.array(["1", "2"]),
        pa.array([-1, None], pa.int8()),
        pa.array([True, False]),
        pa.array([0.1, 1e300, float("inf")]),
        pa.array([Decimal("1.50")]),
        pa.array([date(2025, 3, 1), None]),
        pa.array([datetime(2025, 3, 1, 9, 30, 0, 5)]),
        pa.array([datetime(2025, 3, 1, 9, tzinfo=UTC)], pa.timestamp("s", "Europe/Paris")),
    ],
    ids=lambda values: str(values.type),
)
def test_parquet_gives_a_partitions_column_back_with_its_type(values, tmp_path):
    table = pa.table({"x": range(len(values)), ".k/1": values, "more": ["m"] * len(values)})
    mr.from_arrow(table).write_parquet(tmp_path / "out", partition_by=[".k/1", "more"])
    assert mr.read_parquet(tmp_path / "out").sort("x").to_arrow() == table


def test_parts_that_declare_different_types_have_theirs_inferred(tmp_path):
    for day in (7, "007"):
        days(day).write_parquet(tmp_path / "out", partition_by="day", mode="append")
    assert rows(mr.read_parquet(tmp_path / "out")) == [(0, "007"), (0, "7")]


def test_many_partitions_get_a_file_each_and_large_ones_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "OWN_FILE_BYTES", 4000)
    key = np.random.default_rng(0).integers(0, 300, 20_000)
    key[5000:12_000:2] = 7
    frame = mr.from_numpy({"x": np.arange(len(key)), "k": key}, partitions=8)
    frame.write_parquet(out := tmp_path / "out", partition_by="k")
    assert len(files_in(out / "k=7")) == 5  # three tasks' own, and what came before and after
    assert len(files_in(out)) == 299 + 5 + 1
    found = mr.read_parquet(out).to_numpy()
    for k in range(300):
        assert found["x"][found["k"] == k].tolist() == np.flatnonzero(key == k).tolist()


def test_types_that_drift_are_widened_in_every_partition(tmp_path):
    frame = frame_of({"day": [1], "x": [1]}, {"day": [2], "x": [2.5]})
    frame.write_parquet(tmp_path / "out", partition_by="day")
    assert {pq.read_schema(path).types[0] for path in tmp_path.rglob("*.parquet")} == {pa.float64()}


@pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
def test_the_modes(kind, tmp_path):
    def after(mode, frame):
        getattr(frame, f"write_{kind}")(tmp_path / "out", partition_by="day", mode=mode)
        assert names_in(tmp_path) == ["out"] and (tmp_path / "out/_SUCCESS").exists()
        table = getattr(mr, f"read_{kind}")(tmp_path / "out").to_arrow()
        return " ".join(f"{row['day']}{row['x']}" for row in table.to_pylist())

    assert after("append", days("a", "b", x=1)) == "a1 b1"
    assert after("append", days("b", "c", x=2)) == "a1 b1 b2 c2"
    assert after("replace_partitions", days("b", x=3)) == "a1 b3 c2"
    assert after("replace_partitions", days("a", "d", x=4)) == "a4 b3 c2 d4"
    assert after("replace_partitions", days("a").limit(0)) == "a4 b3 c2 d4"
    with pytest.raises(mr.OutputError, match="exists"):
        after("error", days("e"))
    assert after("overwrite", days("e", x=5)) == "e5"


def test_appending_to_a_plain_folder_and_from_the_dataset_itself(tmp_path):
    out = tmp_path / "out"
    for x in range(3):
        days("a", x=x).write_parquet(out, mode="append")
    mr.read_parquet(out).write_parquet(out, mode="append")
    days("a").limit(0).write_parquet(out, mode="append")
    assert mr.read_parquet(out).records("x").collect() == [0, 1, 2] * 2 and len(files_in(out)) == 5


def test_a_partition_that_another_program_spelled_otherwise_is_replaced(tmp_path):
    (theirs := tmp_path / "out" / "day=a%20b").mkdir(parents=True)
    pq.write_table(pa.table({"x": [1]}), theirs / "part-0.parquet")
    days("a b", x=2).write_parquet(theirs.parent, partition_by="day", mode="replace_partitions")
    assert by_duckdb(theirs.parent) == [(2, "a b")]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("01", 1),
        ("1.5", Decimal("1.50")),
        ("2025-03-01 09%3A00%3A00", datetime(2025, 3, 1, 9)),
        ("2025-03-01 10%3A00%3A00.000000000+0100", datetime(2025, 3, 1, 9, tzinfo=UTC)),
    ],
)
def test_a_partition_is_known_by_its_value_and_may_change_its_types(theirs, ours, tmp_path):
    (folder := tmp_path / f"day={theirs}").mkdir()
    pq.write_table(pa.table({"x": ["text"]}), folder / "part-0.parquet")
    days(ours, x=2).write_parquet(tmp_path, partition_by="day", mode="replace_partitions")
    assert mr.read_parquet(tmp_path).records("x").collect() == [2]


def test_rows_are_not_added_where_they_would_be_misread(tmp_path):
    pl.DataFrame({"day": ["a"], "x": [1]}).write_parquet(tmp_path / "theirs", partition_by="day")
    with pytest.raises(mr.OutputError, match="hold 'day' themselves"):
        days("b").write_parquet(tmp_path / "theirs", partition_by="day", mode="append")
    for day, x in (("c", None), ("b", 1)):
        days(day, x=x).write_parquet(tmp_path / "ours", partition_by="day", mode="append")
    with pytest.raises(mr.OutputError, match="int64 and string"):
        days("a", x="").write_parquet(tmp_path / "ours", partition_by="day", mode="append")


def test_what_would_spoil_a_dataset_is_refused(tmp_path):
    days("a").write_parquet(out := tmp_path / "out", partition_by="day")
    (out / "day=a" / "mine.parquet").write_bytes(next(out.rglob("part*")).read_bytes())
    before = files_in(tmp_path)
    for attempt, text in [
        (lambda: days("b").write_parquet(out, mode="append"), "not written with no partition_by"),
        (
            lambda: days("b").write_parquet(out, mode="append", partition_by="x"),
            "not partitioned by x",
        ),
        (lambda: days("b").write_csv(out, mode="append", partition_by="day"), "holds Parquet"),
        (
            lambda: days("b", x="").write_parquet(out, mode="append", partition_by="day"),
            "int64 and string",
        ),
        (
            lambda: days("a").write_parquet(out, mode="replace_partitions", partition_by="day"),
            "mine",
        ),
        (lambda: days("a").write_parquet(out, overwrite=True), "holds day=a,"),
        (
            lambda: days("b", "c" * 300).write_parquet(out, mode="append", partition_by="day"),
            "too long",
        ),
    ]:
        with pytest.raises(mr.OutputError, match=text):
            attempt()
        assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "options", "text"),
    [
        ("o", {"mode": "add"}, "mode must be one of"),
        ("o", {"mode": "append", "overwrite": True}, "cannot go with"),
        ("o", {"mode": "replace_partitions"}, "needs partition_by"),
        ("o.csv", {"mode": "append"}, "only a folder"),
        ("o", {"partition_by": "dya"}, "did you mean 'day'"),
        ("o", {"partition_by": ["day", "x"]}, "leaves none for the files"),
        ("o", {"partition_by": mr.c.x + 1}, "takes one or more column names"),
        ("o", {"partition_by": ""}, "has no name"),
        ("o", {"compression": "snappy"}, "one of gzip, bz2, zstd, none"),
        ("o.csv", {"compression": "gzip"}, "stands for no compression"),
    ],
)
def test_bad_arguments(name, options, text, tmp_path):
    with pytest.raises(mr.UsageError, match=text):
        days("a").write_csv(tmp_path / name, **options)
    assert names_in(tmp_path) == []


def test_compression(tmp_path):
    for codec in ("zstd", "gzip", "none"):
        days("a").write_parquet(path := tmp_path / f"{codec}.parquet", compression=codec)
        found = pq.read_metadata(path).row_group(0).column(0).compression
        assert found == {"none": "UNCOMPRESSED"}.get(codec, codec.upper())
        days("a", x=1).write_csv(out := tmp_path / codec, compression=codec, partition_by="day")
        (part,) = out.rglob("part*")
        assert part.suffix == {"zstd": ".zst", "gzip": ".gz", "none": ".csv"}[codec]
        assert duckdb.sql(f"from '{part}'").fetchall() == rows(mr.read_csv(out)) == [(1, "a")]


def test_a_part_that_is_full_is_followed_by_another(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "PART_BYTES", 10_000)
    table = pa.concat_tables([pa.table({"x": range(n, n + 3000)}) for n in range(0, 9000, 3000)])
    mr.from_arrow(table, partitions=1).write_csv(tmp_path / "out")
    assert len(files_in(tmp_path)) == 3 + 1 and mr.read_csv(tmp_path / "out").to_arrow() == table


@pytest.mark.parametrize("swaps", [True, False])
@pytest.mark.parametrize("mode", ["append", "replace_partitions"])
def test_a_driver_that_is_killed_at_any_step_leaves_all_or_nothing(
    mode, swaps, tmp_path, monkeypatch
):
    def write_until_killed(out, steps):
        for name in ("rename", "replace", "link", "unlink", "rmdir"):

            def step(*args, real=getattr(os, name), **options):  # noqa: B008
                if not next(steps):
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*args, **options)

            setattr(os, name, step)
        days("b", "c", x=2).write_parquet(out, partition_by="day", mode=mode)

    if not swaps:
        monkeypatch.setattr(disk.ctypes, "CDLL", lambda _: None)
    before = [(1, "a"), (1, "b")]
    after = sorted([(1, "a"), (2, "b"), (2, "c"), *[(1, "b")] * (mode == "append")])
    outcomes = []
    for survived in count():
        out = tmp_path / str(survived) / "out"
        days("a", "b", x=1).write_parquet(out, partition_by="day")
        if not (child := os.fork()):
            try:
                write_until_killed(out, count(survived, -1))
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1] != 0
        left = by_duckdb(out) if swaps else None
        days("d").write_parquet(out, partition_by="day", mode="append")
        outcomes.append(by_duckdb(out)[1:])
        assert left in (None, outcomes[-1]) and names_in(out.parent) == ["out"]
        if not killed:
            break
    assert outcomes == [before] * outcomes.count(before) + [after] * outcomes.count(after)
    assert outcomes.count(before) > 2 < outcomes.count(after)


def test_jobs_that_append_at_once_lose_nothing_and_disturb_no_reader(tmp_path):
    days("a").write_parquet(out := tmp_path / "out", partition_by="day")
    all_begun = threading.Barrier(4)

    def append(x):
        def once_all_have_begun(batch):
            all_begun.wait(60)
            return batch

        frame = days("a", "b", x=x).map_batches(once_all_have_begun)
        frame.write_parquet(out, partition_by="day", mode="append")

    def while_reading(batch):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(append, range(1, 5)))
        return batch

    assert rows(mr.read_parquet(out).map_batches(while_reading)) == [(0, "a")]
    assert by_duckdb(out) == [(0, "a"), *((x, day) for x in range(1, 5) for day in "ab")]


def test_workers_write_partitions(ray_session, tmp_path):
    x = np.arange(1_500_000)
    frame = mr.from_numpy({"x": x, "day": np.where(x % 3, 0, x % 50)}, partitions=2)
    frame.write_parquet(tmp_path / "out", partition_by="day")
    assert len(files_in(tmp_path)) == 2 + 49 + 1
    found = duckdb.sql(f"select x, day from '{tmp_path}/out/*/*.parquet' order by x").fetchnumpy()
    assert np.array_equal(found["x"], x) and np.array_equal(found["day"], frame.to_numpy()["day"])
