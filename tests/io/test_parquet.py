import uuid

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize("group_rows", [7, 1000])
def test_one_file_splits_into_any_number_of_parts(tmp_path, group_rows):
    table = pa.table({"x": range(100), "a.b": [{"c": n} for n in range(100)]})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=group_rows)
    for partitions in (1, 2, 3, 9, 150):
        frame = mr.read_parquet(tmp_path, partitions=partitions)
        assert frame.to_arrow().equals(table)
        assert frame.reduce(n=mr.Count()) == {"n": 100}
    sizes = (
        mr.read_parquet(tmp_path, partitions=2).records().map_partitions(lambda p: [len(list(p))])
    )
    assert min(sizes.collect()) > 40


def test_files_that_have_drifted_are_settled(tmp_path):
    pq.write_table(pa.table({"k": pa.array([7], pa.int32()), "v": [1]}), tmp_path / "1")
    pq.write_table(pa.table({"v": [2.5, 1], "k": [7, None], "new": ["x", "y"]}), tmp_path / "2")
    pq.write_table(pa.table({"k": pa.array([], pa.int8())}), tmp_path / "3")
    frame = mr.read_parquet(tmp_path)
    assert rows(frame.reduce_by_key("k", v=mr.Sum("v"))) == [(7, 3.5), (None, 1.0)]
    assert rows(frame.reduce_by_key("new", n=mr.Count())) == [("x", 1), ("y", 1), (None, 1)]
    pq.write_table(pa.table({"k": ["seven"]}), tmp_path / "4")
    with pytest.raises(mr.InputError, match=r"4 does not match .* 'k' holds both int64 and string"):
        frame.to_arrow()


def test_dictionaries_that_differ_by_row_group(tmp_path):
    keys = ["p"] * 500 + ["q", None] * 250 + ["q", "p"] * 250
    pq.write_table(pa.table({"k": keys}), tmp_path / "t", row_group_size=500)
    result = mr.read_parquet(tmp_path).reduce_by_key("k", n=mr.Count()).to_arrow()
    assert rows(result) == [("p", 750), ("q", 500), (None, 250)]
    assert result["k"].type == pa.string()


def test_a_file_that_is_not_parquet_or_is_damaged_is_named(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": range(1000)}), path)
    data = path.read_bytes()
    path.write_bytes(data[:4] + b"\xff" * 100 + data[104:])
    with pytest.raises(mr.InputError, match=r"cannot read .*t.parquet"):
        mr.read_parquet(path).to_arrow()
    path.write_bytes(data[:-10])
    with pytest.raises(mr.InputError, match=r"t.parquet is not a Parquet file"):
        mr.read_parquet(path)


def test_hive_folders_give_columns(tmp_path):
    table = pa.table({"v": [1, 2, 3], "year": [2023, 2024, None], "code": ["007", "7", "a/b c"]})
    pq.write_to_dataset(table, tmp_path / "run=1", partition_cols=["year", "code"])
    frame = mr.read_parquet(tmp_path / "run=1")
    assert rows(frame) == rows(mr.read_parquet(tmp_path / "run=1/*/*/*.parquet")) == rows(table)
    assert rows(frame.reduce_by_key("year", n=mr.Count())) == [(2023, 1), (2024, 1), (None, 1)]


def test_values_that_drift_out_of_a_column_are_not_lost_in_silence(tmp_path):
    pq.write_to_dataset(pa.table({"v": [1], "year": [2023]}), tmp_path, partition_cols=["year"])
    pq.write_table(pa.table({"v": [2], "year": [2024]}), tmp_path / "z")
    with pytest.warns(mr.InputWarning, match=r"year=2023/.* has nulls in column 'year'"):
        mr.read_parquet(tmp_path).to_arrow()
    assert mr.read_parquet(tmp_path).reduce(v=mr.Sum("v")) == {"v": 3}
    pq.write_table(pa.table({"V": [2]}), tmp_path / "z")
    with pytest.warns(mr.InputWarning, match="z has 'V' where earlier rows have 'v'"):
        mr.read_parquet(tmp_path)


@pytest.mark.parametrize("filesystem", [None, fs.SubTreeFileSystem("/", fs.LocalFileSystem())])
def test_a_delta_table_is_not_read_as_a_folder_of_parts(saved, tmp_path, filesystem):
    pq.write_table(pa.table({"v": [1]}), tmp_path / "part-0.parquet")
    saved("{}", "_delta_log/0.json")
    with pytest.raises(mr.InputError, match="holds a Delta Lake table"):
        mr.read_parquet(tmp_path, filesystem=filesystem)
    assert rows(mr.read_parquet(tmp_path / "*.parquet", filesystem=filesystem)) == [(1,)]


def test_the_types_of_sql(tmp_path):
    id_, u, path = uuid.UUID(int=2**127 + 1), mr.col("u"), tmp_path / "t.parquet"
    values = f"'{id_}'::uuid u, '[1]'::json j, time '24:00:00' t, 'infinity'::date d"
    duckdb.sql(f"copy (select {values}) to '{path}'")
    frame = mr.read_parquet(path)
    assert frame.schema.types[:2] == [pa.uuid(), pa.string()]
    for condition in (u == id_, u == str(id_), u == id_.bytes, u.isin([id_.bytes]), u.is_valid()):
        assert frame.filter(condition).count() == 1
    changed = frame.with_columns(a=pc.coalesce(u, u), b=u.cast("string")).select("a", "b", "j")
    assert rows(changed) == [(id_, str(id_), "[1]")]
    assert frame.join(mr.from_arrow({"u": pa.array([id_.bytes], pa.binary(16))}), "u").count() == 1
    assert frame.reduce_by_key("t", n=mr.Count()).count() == 1
    with pytest.raises(mr.UsageError, match="no 24:00"):
        frame.records("t").collect()
    with pytest.raises(mr.NumericError, match=r"Mean\(d\) cannot take a value"):
        frame.reduce(m=mr.Mean("d"))
