"""Times keep their meaning: in INT96, across zones and units, and in means and quantiles."""

import datetime as dt
import math
from fractions import Fraction

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

LAST, DAY = dt.datetime(9999, 12, 31), dt.timedelta(days=1)


def as_int96(path, **columns):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table(columns), path, row_group_size=2, **options)
    return mr.read_parquet(path, partitions=2)


@pytest.mark.parametrize(
    "far", [LAST, dt.datetime.min, dt.datetime(1677, 9, 21, 0, 12, 43, 145224)]
)
def test_int96_times_beyond_nanoseconds(tmp_path, far):
    times, fine = (
        [dt.datetime(2024, 1, 1), None, dt.datetime(1969, 1, 1, 0, 0, 0, 1), far],
        [1, 2, 3, -1],
    )
    columns = {
        "t": times,
        "l": [[{"t": t}] for t in times],
        "ns": pa.array(fine, pa.timestamp("ns")),
    }
    assert as_int96(tmp_path / "t", **columns).to_arrow() == pa.table(columns)
    frame = mr.read_parquet(tmp_path / "t")
    assert frame.filter(mr.col("t") == far).count() == 1
    assert len(rows(mr.read_parquet(tmp_path / "t").join(mr.from_arrow({"t": times}), "t"))) == 3


def test_int96_times_that_no_type_holds(tmp_path):
    (
        as_int96(tmp_path / "1", t=[LAST]),
        as_int96(tmp_path / "2", t=pa.array([1], pa.timestamp("ns"))),
    )
    with pytest.raises(mr.InputError, match="2 has nanoseconds in column 't'"):
        mr.read_parquet(tmp_path).to_arrow()
    with pytest.raises(mr.InputError, match="3 has a time in 't' that is out of range"):
        as_int96(tmp_path / "3", t=pa.array([10**13], pa.timestamp("s"))).to_arrow()


@pytest.mark.parametrize("zone", ["Etc/UTC", "+00:00", "Asia/Tokyo"])
def test_times_in_two_zones_are_instants(tmp_path, zone):
    ours, theirs = (
        pa.array([5], pa.timestamp("s", "UTC")),
        pa.array([5000], pa.timestamp("ms", zone)),
    )
    for name, times in (("1", ours), ("2", theirs)):
        pq.write_table(
            pa.table({"t": times, "l": pa.ListArray.from_arrays([0, 1], times)}), tmp_path / name
        )
    left, right = mr.read_parquet(tmp_path / "1"), mr.read_parquet(tmp_path / "2")
    instant = dt.datetime(1970, 1, 1, 0, 0, 5, tzinfo=dt.UTC)
    for both in (mr.read_parquet(tmp_path), left.union(right)):
        assert rows(both) == [(instant, [instant])] * 2
        assert rows(both.reduce_by_key("t", n=mr.Count())) == [(instant, 2)]
    filled = mr.from_arrow({"a": ours, "b": theirs}).with_columns(
        t=pc.coalesce(mr.col("a"), mr.col("b"))
    )
    assert filled.filter(mr.col("t") == mr.col("b")).count() == 1
    with pytest.raises(mr.UsageError, match="cannot join"):
        left.join(mr.from_arrow({"t": [LAST]}), "t")


@pytest.mark.parametrize("partitions", [None, 3])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.array([7, 2**64 - 1], pa.uint64()), pa.array([7, -1])),
        (pa.array([7, 2**64 - 1], pa.uint64()), pa.array([7, -1], pa.int8())),
        (pa.array([2**60, 2**53 + 1]), pa.array([2.0**60, 2.0**53])),
        (pa.array([7, 2**55], pa.duration("s")), pa.array([7 * 10**9, 0], pa.duration("ns"))),
        (
            pa.array([7, 2**55], pa.timestamp("s", "UTC")),
            pa.array([7 * 10**9, 0], pa.timestamp("ns", "+01:00")),
        ),
    ],
    ids=lambda keys: str(keys.type),
)
def test_equal_keys_join_though_others_fit_no_common_type(left, right, partitions):
    """The first keys are equal. The second would be too, if they were cut to fit."""
    sides = [
        mr.from_arrow({"k": keys, "id": [0, 1]}).with_options(partitions=partitions)
        for keys in (left, right)
    ]
    for ours, theirs in (sides, sides[::-1]):
        assert rows(ours.join(theirs, "k").select("id", "id_right")) == [(0, 0)]
        assert ours.join(theirs, "k", "anti").records("id").collect() == [1]
        assert len(rows(ours.join(theirs, "k", "outer").select("id", "id_right"))) == 3
        with pytest.raises(mr.UsageError, match=r"column 'k' holds both .* neither fits"):
            ours.join(theirs, "k", "outer").to_arrow()


@pytest.mark.parametrize(
    ("values", "middle"),
    [
        ([DAY, None, 3 * DAY], 2 * DAY),
        ([LAST.date(), (LAST - DAY).date()], LAST - DAY / 2),
        ([dt.time(1), dt.time(2)], dt.time(1, 30)),
        (
            [LAST.replace(tzinfo=dt.UTC), LAST.replace(hour=3, tzinfo=dt.timezone(DAY / 24))],
            LAST.replace(hour=1, tzinfo=dt.UTC),
        ),
    ],
)
def test_means_and_medians_on_every_path(values, middle):
    frame = mr.from_arrow({"k": [0] * len(values), "t": values}, partitions=2)
    for kind in (mr.Mean, mr.Median):
        assert kind().reduce(values) == mr.from_items(values, partitions=2).reduce(kind()) == middle
        assert frame.reduce(r=kind("t")) == {"r": middle}
        assert rows(frame.reduce_by_key("k", r=kind("t"))) == [(0, middle)]
        assert frame.scan(r=kind("t")).records("r").collect()[-1] == middle
        assert frame.filter(mr.col("k") > 0).reduce(r=kind("t")) == {"r": None}


@given(
    st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=9), st.sampled_from([1, 300])
)
def test_every_nanosecond_counts(ticks, times):
    frame = mr.from_arrow(
        {"k": [0] * len(ticks * times), "t": pa.array(ticks * times, pa.timestamp("ns"))},
        partitions=2,
    )
    found = frame.reduce_by_key("k", mean=mr.Mean("t"), q=mr.Quantile("t", q=[0, 0.5])).to_arrow()
    ordered = sorted(ticks * times)
    middle = ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]
    assert found["mean"][0].value == math.floor(Fraction(sum(ticks), len(ticks)) + Fraction(1, 2))
    assert [each.value for each in found["q"][0]] == [ordered[0], (middle + 1) // 2]


def test_a_sketch_takes_durations_but_not_instants():
    frame = mr.from_arrow({"d": pa.array([1, 60, 900], pa.duration("s")), "t": [LAST] * 3})
    sketch = mr.ApproxQuantile("d")
    for found in (frame.reduce(r=sketch)["r"], frame.scan(r=sketch).records("r").collect()[-1]):
        assert found.total_seconds() == pytest.approx(60, rel=0.01)
    with pytest.raises(mr.UsageError, match="Quantile takes times"):
        frame.reduce(r=mr.ApproxQuantile("t"))


def test_two_instants_with_one_local_time_stay_apart_in_built_ins_that_run_as_python():
    # 02:10 in winter time, and before it 02:30 and 02:10 in summer time.
    ticks = [1_698_541_800, 1_698_539_400, 1_698_538_200]
    times = pa.array(ticks, pa.timestamp("s", "Europe/Amsterdam"))
    frame = mr.from_arrow({"k": [0] * 3, "t": times, "s": ["last", "middle", "first"]})
    found = frame.reduce_by_key("k", all=mr.SetUnion("t"), latest=mr.ArgMax("t", "s")).to_arrow()
    assert found["all"][0].values == times.sort() and found["latest"][0].as_py() == "last"
    assert frame.scan(n=mr.CountDistinct("t")).to_arrow()["n"].to_pylist() == [1, 2, 3]
    top = frame.reduce(top=mr.TopK("t", k=3, witness="s"), at=mr.ArgMax("s", "t"))
    assert top["top"] == ["last", "middle", "first"] and str(top["at"].tzinfo) == "Europe/Amsterdam"
