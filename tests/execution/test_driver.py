"""Jobs whose plans are graphs: sources read twice, parts that are reused, and long loops."""

import functools
import operator

import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_type_that_widens_after_an_earlier_stage_has_read_the_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("k\n" + "1.50\n" * 300_000 + "abc\n")
    frame = mr.read_csv(path, partitions=3)
    counts = frame.limit(2).union(frame).reduce_by_key("k", n=mr.Count())
    assert rows(counts) == [("1.50", 300_002), ("abc", 1)]

    path.write_text("k\n" + "".join(f"{n % 1000}\n" for n in range(400_000)) + "0.5\n")
    frame = mr.read_csv(path, partitions=3)
    frame = frame.with_options(partitions=4)
    head, whole = (f.reduce_by_key("k", n=mr.Count()) for f in (frame.limit(1000), frame))
    assert head.join(whole, "k").count() == 1000


def test_a_type_that_widens_repeats_no_stage_that_did_not_read_the_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("k\n" + "1\n" * 400_000 + "0.5\n")
    calls = []
    other = mr.from_arrow({"k": [1.0, 0.5]}).map_batches(lambda batch: calls.append(1) or batch)
    other = other.with_options(partitions=2).reduce_by_key("k")
    assert other.join(mr.read_csv(path, partitions=3), "k").count() == 400_001
    assert calls == [1] and mr.last_report().retries == 3


def test_no_stages_rows_are_held_for_a_file_that_is_yet_to_be_read(tmp_path):
    mr.init(workers=0, memory_limit="16MiB")
    (path := tmp_path / "t.csv").write_text("x\n1\n")
    frame, held = mr.from_arrow({"x": np.arange(500_000)}), []
    for _ in range(12):
        frame = frame.with_columns(x=mr.col("x") + 1).repartition(2)
    last = mr.read_csv(path).map_batches(lambda t: held.append(pa.total_allocated_bytes()) or t)
    before = pa.total_allocated_bytes()
    assert frame.union(last).count() == 500_001 and held[0] - before < 4 * 4_000_000


def test_a_limit_that_starts_over_counts_once(tmp_path):
    (path := tmp_path / "t.csv").write_text("k,v\n1,1\nbroken\n" + "7,1\n" * 400_000 + "0.5,1\n")
    frame = mr.read_csv(path, partitions=3).with_options(on_error="skip")
    assert frame.limit(10**6).to_arrow().num_rows == 400_002
    assert (mr.last_report().skipped, mr.last_report().rows_read) == (1, 400_002)


def test_distinct_sees_a_column_that_appears_late(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"k":1}\n' * 300_000 + '{"k":1,"z":2}\n')
    assert rows(mr.read_json(tmp_path).distinct()) == [(1, 2), (1, None)]


def counted(value):
    mr.increment("calls")
    return value


def test_a_function_is_counted_once_a_record():
    mr.init(workers=0, memory_limit="1MiB")
    small = mr.from_items([(n, n) for n in range(3000)]).repartition(8, by_key=True).cache()
    hot = mr.from_items([(1, n) for n in range(40_000)], partitions=20)
    assert hot.join(small.map_values(counted), partitions=8).count() == 40_000
    assert mr.last_report().counters == {"calls": 3000}
    assert mr.from_items(range(9000)).sort(counted, partitions=3).count() == 9000
    assert mr.last_report().counters == {"calls": 9000}


def test_a_part_that_is_used_twice_is_computed_once():
    pairs = mr.from_items([("k", 1)])
    for _ in range(40):
        pairs = pairs.join(pairs).map_values(sum)
    assert pairs.collect() == [("k", 2**40)] and len(pairs.explain().splitlines()) < 999


def test_long_chains_of_steps_unions_and_shuffles_have_no_limit():
    many = functools.reduce(mr.Records.union, [mr.from_items([n]) for n in range(3000)])
    assert many.collect() == list(range(3000))
    negated = functools.reduce(mr.Records.map, [operator.neg] * 3001, mr.from_items([1, 2]))
    assert negated.collect() == [-1, -2]
    frame = one = mr.from_arrow({"k": [1], "x": [1]})
    for _ in range(1500):
        frame = frame.with_columns(x=mr.col("x") + 1).map_batches(lambda batch: batch)
    assert rows(frame) == [(1, 1501)]
    frame = one
    for _ in range(400):
        frame = frame.union(one).reduce_by_key("k", x=mr.Sum("x")).join(one, "k", "semi")
    assert rows(frame) == [(1, 401)] and "stage 50:" in frame.explain()


def test_what_a_join_or_a_function_multiplies_is_not_left_to_one_call():
    mr.init(workers=0, memory_limit="4MiB")
    small = mr.from_arrow({"k": np.zeros(1000, int), "x": np.arange(1000)})
    square = small.join(small, "k")
    for result in square.sort("x_right"), square.distinct():
        assert result.count() == 1_000_000 and mr.last_report().stages[-2].calls > 10
    pairs = mr.from_items(range(10)).flat_map(
        lambda n: ((n * 3000 + i, "x" * 99) for i in range(3000))
    )
    assert len(pairs.join(pairs, "outer").collect()) == 30_000
    assert mr.last_report().stages[-1].calls > 10


def test_drop_rename_schema_and_count():
    frame = mr.from_arrow({"a": [1, 2], "b": ["x", "y"], "c": [0.5, 1.5]})
    for given in frame, frame.map_batches(lambda t: t), frame.filter(mr.col("b") != "z"):
        swapped = given.drop("b").rename({"a": "b"}).rename({"b": "c", "c": "b"})
        assert swapped.to_arrow().to_pydict() == {"c": [1, 2], "b": [0.5, 1.5]}
        assert swapped.reduce(s=mr.Sum("c")) == {"s": 3} and swapped.count() == 2
        with pytest.raises(mr.UsageError, match="two columns the name 'c'"):
            given.rename({"a": "c"}).to_arrow()
        with pytest.raises(mr.UsageError, match="no column 'd'"):
            given.drop(["a", "d"]).to_arrow()
    assert frame.select(["c", "a"]).schema == frame.to_arrow().select(["c", "a"]).schema
    assert frame.map_batches(lambda t: t).schema is None


def test_a_dictionary_column_weighs_what_it_decodes_to():
    mr.init(workers=0, memory_limit="8MiB")
    codes = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int8), ["x" * 5000])
    assert mr.from_arrow({"s": codes}).sort("s").count() == 4000
    assert mr.last_report().stages[-2].calls > 10


def test_no_rows_of_groups_keep_their_columns():
    groups = mr.from_arrow({"k": [3] * 5}, partitions=9).with_options(partitions=7)
    sizes = groups.map_groups("k", lambda group: {"n": [len(group)]})
    for none in sizes.limit(0), sizes.sort("n").limit(0):
        assert none.to_arrow().column_names == ["n"]
