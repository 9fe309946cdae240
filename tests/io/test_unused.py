"""What a query does not use cannot fail it, and what else it asks cannot change its groups."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")


def write_arrow(table, path):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)


def drifted(write, read):
    def made(folder):
        write(pa.table({"k": ["a"], "note": [1], "v": [1]}), folder / "1")
        write(pa.table({"k": ["b"], "note": ["x"], "v": [2]}), folder / "2")
        return read(folder), "2 does not match .* 'note' holds both int64 and string"

    return made


def repeated(write, read):
    def made(folder):
        write(
            pa.table([["a", "b"], [1, 2], [*"xy"], [1, 2]], ["k", "note", "note", "v"]),
            folder / "1",
        )
        return read(folder), "1 has two columns of one name, 'note'"

    return made


def text(content, read, message):
    def made(folder):
        (folder / "1").write_text(content)
        return read(folder), message

    return made


FAULTS = {
    "parquet types": drifted(pq.write_table, mr.read_parquet),
    "arrow types": drifted(write_arrow, mr.read_arrow),
    "parquet names": repeated(pq.write_table, mr.read_parquet),
    "arrow names": repeated(write_arrow, mr.read_arrow),
    "csv names": text("k,note,note,v\na,x,y,1\nb,x,y,2\n", mr.read_csv, "'note'; give names="),
    "csv doubt": text("k,note,v\na,1/2/2024,1\nb,,2\n", mr.read_csv, "give date_order="),
    "json types": text(
        '{"k": "a", "note": 1, "v": 1}\n{"k": "b", "note": [], "v": 2}', mr.read_json, "cannot take"
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_column_fails_only_the_jobs_that_use_it(tmp_path, fault):
    frame, message = FAULTS[fault](tmp_path)
    assert frame.reduce(n=mr.Count(), s=mr.Sum("v")) == {"n": 2, "s": 3}
    assert rows(frame.select("k", "v")) == rows(frame.drop("note")) == [("a", 1), ("b", 2)]
    changed = frame.with_columns(k=mr.col("v") + 1).filter(mr.col("v") > 1).drop("note")
    assert changed.records().collect() == [{"k": 3, "v": 2}]
    assert changed.to_arrow().column_names == ["k", "v"]
    other = mr.from_arrow({"k": ["b"], "w": [5]})
    assert rows(frame.join(other, "k").sort("v").select("v", "w")) == [(2, 5)]
    assert rows(frame.repartition(2, by="k").select("v")) == [(1,), (2,)]
    for using in (frame, frame.select("note"), frame.reduce_by_key("note", n=mr.Count())):
        with pytest.raises(mr.InputError, match=message):
            using.to_arrow()


def test_an_empty_name_matters_only_if_it_is_used(saved):
    assert mr.read_csv(saved("column1,,,v\na,b,c,1\n")).reduce(s=mr.Sum("v")) == {"s": 1}


def test_dropping_a_field_still_finds_a_late_one(saved):
    path = saved('{"a": 1, "b": 1}\n' * 70_000 + '{"b": "x", "late": 2}\n', "t.jsonl")
    assert mr.read_json(path).drop("b").records().collect()[-1] == {"a": None, "late": 2}
    path = saved('{"a": 1, "b": 1}\n' * 70_000 + '{"late": 2}\n', "t.jsonl")
    assert mr.read_json(path).repartition(2).drop("b").to_arrow().column_names == ["a", "late"]


N = {"n": mr.Count()}
AS_NUMBERS = {
    "an aggregate": lambda f: f.reduce_by_key("k", m=mr.Max("k")),
    "a filter": lambda f: f.filter(mr.col("k") > 0).reduce_by_key("k", **N),
    "a sort": lambda f: f.sort("v").reduce_by_key("k", **N),
    "a cache": lambda f: f.cache().reduce_by_key("k", **N),
    "a copy": lambda f: f.with_columns(j=mr.col("k")).rename({"j": "i"}).reduce_by_key("i", **N),
    "a join": lambda f: mr.from_arrow({"j": [1.1]}).join(f, "j", right_on="k"),
    "distinct": lambda f: f.select("k").distinct(),
    "a distinct count": lambda f: f.reduce_by_key("v", n=mr.CountDistinct("k")),
    "map_groups": lambda f: f.map_groups("k", lambda group: group),
    "a scan": lambda f: f.scan("k", **N),
}


@pytest.mark.parametrize("query", AS_NUMBERS)
def test_keys_that_merge_because_of_what_else_is_asked_are_said(saved, query):
    path = saved("k,v\n1.1,1\n1.10,2\n")
    assert rows(mr.read_csv(path).reduce_by_key("k", **N)) == [("1.1", 1), ("1.10", 1)]
    with pytest.warns(
        mr.InputWarning, match=r"line 3 has '1.10' .* one key with another spelling of 1.1; types="
    ):
        AS_NUMBERS[query](mr.read_csv(path)).to_arrow()
    AS_NUMBERS[query](mr.read_csv(path, types={"k": float})).to_arrow()  # in silence
    AS_NUMBERS[query](mr.read_csv(saved("k,v\n1.1,1\n1.20,2\n"))).to_arrow()


def test_keys_that_merge_far_into_the_file_are_said(saved):
    frame = mr.read_csv(saved("k\n" + "1.1\n" * 400_000 + "1.10\n"), partitions=3)
    with pytest.warns(mr.InputWarning, match="line 400002 has '1.10'"):
        assert frame.reduce_by_key("k", m=mr.Max("k")).count() == 1
    assert frame.reduce(s=mr.Max("k")) == {"s": 1.1}


def test_a_cache_outlives_its_files(saved):
    cached = mr.read_csv(path := saved("k,v\na,1.5\nb,2.50\n")).cache()
    path.unlink()
    assert cached.sort("k").reduce_by_key("v", **N).count() == 2


def test_keys_that_were_grouped_as_text_do_not_merge_later_without_a_word(saved):
    groups = mr.read_csv(saved("k\n1.1\n1.10\n")).reduce_by_key("k", **N)
    other = mr.from_arrow({"k": [1.1], "n": [5]})
    with pytest.raises(mr.UsageError, match="cannot join 'k', which holds string"):
        groups.join(other, "k").to_arrow()
    with pytest.warns(mr.InputWarning, match="one key with another spelling of 1.1"):
        groups.union(other).to_arrow()
