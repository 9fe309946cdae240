import json
import operator
from collections import Counter
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from tests.support import close, rows

pytestmark = pytest.mark.usefixtures("in_process")

# Written by release 0.1 as `reduced(EARLIER, **EVERY_KIND).write_states(...)`. Never write it anew.
VERSION_1 = Path(__file__).parent / "samples" / "states-v1.parquet"

EARLIER = {
    "k": ["a", "b", "a", None, "a", "gone"],
    "x": [1e16, 2.5, 1.0, None, -3.0, 7.0],
    "i": [3, 2**62, 5, 1, -2, None],
    "s": ["p", "q", "o", None, "p", "r"],
    "d": [date(2024, 1, day) for day in (5, 1, 2, 9, 7, 3)],
    "m": [Decimal("1.25")] * 6,
    "t": [True, False, True, None, True, False],
    "v": [[1.0, 2.0], [3.0, 4.0]] * 3,
}
LATER = {name: values[:4] for name, values in EARLIER.items()}
LATER |= {"k": ["a", "new", "b", None], "x": [-1e16, 0.5, 4.0, 6.0], "i": [7, 1, 1, 3]}
BOTH = {name: EARLIER[name] + LATER[name] for name in EARLIER}


@dataclass
class Seen:
    counts: Counter
    last: tuple


def merge_seen(a, b):
    return Seen(a.counts + b.counts, b.last or a.last)


SEEN = mr.Monoid(
    Seen(Counter(), ()),
    merge_seen,
    lift=lambda s, d: Seen(Counter([s]), (d, s.encode())),
    finalize=lambda seen: f"{sorted(seen.counts.items())} {seen.last}",
    name="seen",
)
SQUARES = mr.Monoid(0.0, operator.add, lift=lambda x: x * x, compiled=True, name="squares")
EVERY_KIND = {
    "count": mr.Count(),
    "sum": mr.Sum("i"),
    "money": mr.Sum("m"),
    "exact": mr.Sum("x", exact=True),
    "exact_mean": mr.Mean("x", exact=True),
    "kahan": mr.KahanSum("x"),
    "product": mr.Product("x"),
    "mean": mr.Mean("i"),
    "vector": mr.Mean("v"),
    "var": mr.Var("x"),
    "kurtosis": mr.Kurtosis("x"),
    "correlation": mr.Correlation("x", "i"),
    "min": mr.Min("d"),
    "max": mr.Max("s"),
    "first": mr.First("x"),
    "argmax": mr.ArgMax("x", "s"),
    "all": mr.All("t"),
    "top": mr.TopK("x", k=2),
    "histogram": mr.Histogram("x", bins=2, range=(0, 8)),
    "median": mr.Median("x"),
    "sketch": mr.ApproxQuantile("x"),
    "distinct": mr.CountDistinct("s"),
    "about": mr.ApproxDistinct("s", precision=4),
    "collect": mr.Collect("i"),
    "set": mr.SetUnion("s"),
    "segment": mr.MaxSegmentSum("x"),
    "seen": SEEN.on("s", "d"),
    "squares": SQUARES.on("x"),
}


def reduced(table, **aggregates):
    return mr.from_arrow(table, partitions=2).reduce_by_key("k", **aggregates)


def by_key(frame):
    return {row["k"]: row for row in frame.to_arrow().to_pylist()}


def test_version_1_and_fresh_states_give_what_one_run_gives(tmp_path):
    reduced(EARLIER, **EVERY_KIND).write_states(tmp_path / "fresh")
    expected = by_key(reduced(BOTH, **EVERY_KIND))
    assert expected["a"]["exact"] == -2 and expected["a"]["collect"] == [3, 5, -2, 7]
    for path in (VERSION_1, tmp_path / "fresh"):
        found = by_key(reduced(LATER, **EVERY_KIND).merge_states(path))
        assert found.keys() == expected.keys()
        for key, row in expected.items():
            assert [name for name in row if not close(found[key][name], row[name])] == [], key


def test_day_after_day_on_ray_with_other_partitions(ray_session, tmp_path):
    def day(number, count):
        table = mr.from_arrow({"k": range(count), "x": [number] * count}, partitions=2)
        return table.with_options(partitions=number).reduce_by_key("k", x=mr.Collect("x"))

    day(3, 50).write_states(path := tmp_path / "states")
    (second := day(2, 100).merge_states(path)).write_states(path, overwrite=True)
    with pytest.raises(mr.InputError, match="since"):
        second.to_arrow()  # would count the second day twice
    assert by_key(day(5, 0).merge_states(path)) == {
        k: {"k": k, "x": [3, 2] if k < 50 else [2]} for k in range(100)
    }


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ([1, 2], [0.5]),
        ([0.5, 1.0], [2]),
        ([None, None], [0.5]),
        (pa.array([2**30, 2**30], pa.int32()), pa.array([1])),
    ],
)
def test_a_column_may_widen_between_runs(tmp_path, earlier, later):
    kinds = {"s": mr.Sum("x"), "m": mr.Mean("x"), "low": mr.Min("x"), "n": mr.CountDistinct("x")}
    parts = pa.table({"k": [1, 1], "x": earlier}), pa.table({"k": [1], "x": later})
    reduced(parts[0], **kinds).write_states(tmp_path)
    whole = pa.concat_tables(parts, promote_options="permissive")
    assert rows(reduced(parts[1], **kinds).merge_states(tmp_path)) == rows(reduced(whole, **kinds))


@pytest.mark.parametrize(
    ("then", "now"),
    [
        (mr.Min("x"), mr.Max("x")),
        (mr.Sum("x"), mr.Sum("i")),
        (mr.Sum("x"), mr.Sum("x", exact=True)),
        (mr.Histogram("x", range=(0, 1)), mr.Histogram("x", range=(0, 2))),
        (mr.TopK("x"), mr.TopK("x", largest=False)),
        (mr.ApproxQuantile("x"), mr.ApproxQuantile("x", relative_error=0.1)),
        (SQUARES.on("x"), mr.Monoid(0.0, max, name="squares").on("x")),
    ],
)
def test_other_aggregates_states_are_refused(tmp_path, then, now):
    reduced(EARLIER, a=then).write_states(tmp_path)
    with pytest.raises(mr.InputError, match=r"states of (other aggregates|a in)"):
        reduced(LATER, a=now).merge_states(tmp_path).to_arrow()


def test_what_cannot_be_saved_or_merged(tmp_path):
    for monoid, message in [
        (mr.Monoid(0, max).on("i"), "needs a name"),
        (mr.Histogram("x"), "needs a range"),
        (mr.Monoid(None, lambda a, b: b, lift=Path, name="path").on("s"), "holds a PosixPath"),
    ]:
        with pytest.raises(mr.UsageError, match=message):
            reduced(EARLIER, a=monoid).write_states(tmp_path / "out")
    counts = reduced(EARLIER, n=mr.Count())
    with pytest.raises(mr.UsageError, match="directly follow"):
        counts.select("k").write_states(tmp_path / "out")
    counts.write_parquet(tmp_path / "results")
    with pytest.raises(mr.InputError, match="holds no saved states"):
        counts.merge_states(tmp_path / "results")
    table = pq.read_table(VERSION_1)
    later = json.loads(table.schema.metadata[b"mrframe.states"]) | {"version": 3}
    table = table.replace_schema_metadata({"mrframe.states": json.dumps(later)})
    pq.write_table(table, tmp_path / "later")
    with pytest.raises(mr.InputError, match="version 3"):
        counts.merge_states(tmp_path / "later")


def test_version_1_states_that_hold_pythons_times_for_nanoseconds(in_process):
    """They were saved from the times 2000 and 1000, with the witnesses a and b."""
    new = mr.from_arrow({"k": [0, 0], "t": pa.array([1000, 1], pa.time64("ns")), "s": [*"cd"]})
    aggregates = {"all": mr.Collect("t"), "set": mr.SetUnion("t"), "first": mr.ArgMin("t", "s")}
    saved = VERSION_1.with_name("states-v1-times.parquet")
    found = new.reduce_by_key("k", **aggregates).merge_states(saved).to_arrow()
    ticks = [[time.value for time in found[name][0]] for name in ("all", "set")]
    assert ticks == [[2000, 1000, 1000, 1], [1, 1000, 2000]] and found["first"][0].as_py() == "d"
