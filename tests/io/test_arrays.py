"""Arrow and NumPy files, and other libraries' tables."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

TABLE = pa.table({"k": [*"abcde"] * 10, "v": range(50)})


@pytest.mark.parametrize("chunk", [7, 100, "stream"])
def test_an_arrow_file_splits_anywhere(tmp_path, chunk):
    if chunk == "stream":
        with pa.ipc.new_stream(tmp_path / "t", TABLE.schema) as writer:
            writer.write_table(TABLE, 7)
    else:
        feather.write_feather(TABLE, tmp_path / "t", chunksize=chunk)
    for partitions in (1, 2, 3, 11, 70):
        frame = mr.read_arrow(tmp_path, partitions=partitions)
        assert frame.to_arrow().equals(TABLE) and frame.reduce(n=mr.Count()) == {"n": 50}
    (tmp_path / "t").write_bytes((tmp_path / "t").read_bytes()[:-30])
    with pytest.raises(mr.InputError, match=str(tmp_path / "t")):
        mr.read_arrow(tmp_path).to_arrow()


@pytest.mark.parametrize(
    "array",
    [
        np.arange(20, dtype=">i4"),
        np.arange(20.0).reshape(10, 2),
        np.asfortranarray(np.arange(24).reshape(4, 3, 2)),
        np.array(["a", "é", "ccc"]),
        np.zeros(0),
    ],
)
def test_a_numpy_file_splits_anywhere(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    for partitions in (1, 3, 30):
        values = mr.read_numpy(tmp_path, partitions=partitions).records("value").collect()
        assert values == array.tolist()


def test_numpy_records_pickles_and_damage(tmp_path):
    np.save(path := tmp_path / "a.npy", np.array([(1, 2.5), (3, 4)], [("a", "i2"), ("b", ">f8")]))
    assert rows(mr.read_numpy(path)) == [(1, 2.5), (3, 4)]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(mr.InputError, match="its header describes"):
        mr.read_numpy(path)
    np.save(path, np.array([{}]))
    with pytest.raises(mr.InputError, match="pickled"):
        mr.read_numpy(path)


def test_other_libraries_tables_come_in_and_go_out():
    for theirs in (pl.from_arrow(TABLE), duckdb.from_arrow(TABLE), TABLE.to_pandas()):
        assert rows(mr.from_arrow(theirs)) == rows(TABLE)
    sums = mr.from_arrow(TABLE).reduce_by_key("k", v=mr.Sum("v"))
    assert pl.DataFrame(sums)["v"].sum() == 1225
    assert duckdb.sql("select sum(v) from sums").fetchall() == [(1225,)]


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_the_size_of_arrow_columns_is_about_what_they_take(tmp_path, new, compression):
    table = pa.table({"n": np.arange(30_000), "text": ["x" * 50] * 30_000})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new(tmp_path / "t.arrow", table.schema, options=options) as writer:
        writer.write_table(table, 10_000)
    files = mr.read_arrow(tmp_path)._plan.source
    for name in table.column_names:
        assert 0.8 < files.size_of({name: None}) / table[name].nbytes < 1.25


def test_a_second_stream_in_a_file_is_not_dropped(tmp_path):
    with pa.ipc.new_stream(path := tmp_path / "t", TABLE.schema) as writer:
        writer.write_table(TABLE)
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(mr.InputError, match="goes on after the end of its stream"):
        mr.read_arrow(path).to_arrow()


def test_numpy_fields_with_names_beyond_latin_1(tmp_path):
    with pytest.warns(UserWarning, match="format 3.0"):
        np.save(tmp_path / "a.npy", np.array([(1, 2)], [("東京", "i4"), ("é", "i4")]))
    assert mr.read_numpy(tmp_path).to_arrow().to_pydict() == {"東京": [1], "é": [2]}


def test_a_file_that_is_replaced_during_the_job_is_refused(tmp_path):
    def replacing(batch):
        feather.write_feather(pa.concat_tables([TABLE] * 9), tmp_path / "b")
        return batch

    for name in "ab":
        feather.write_feather(TABLE, tmp_path / name)
    with pytest.raises(mr.InputError, match="b has changed since the job started"):
        mr.read_arrow(tmp_path, partitions=2).map_batches(replacing).to_arrow()


@pytest.mark.parametrize(
    "array",
    [
        np.array([3, "NaT", -7], "M8[10ms]"),
        np.array([3, "NaT"], "m8[25s]"),
        np.array([3], "M8[2D]"),
        np.array([b"a\0b", b"\0c", b""]),
        np.array(["é\0b", "c"]),
    ],
)
def test_numpy_values_that_arrow_alone_would_change(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    masked = np.ma.array(array, mask=np.arange(len(array)) == 1)
    assert mr.read_numpy(tmp_path).to_arrow()["value"].to_pylist() == array.tolist()
    assert mr.from_arrow({"v": masked}).to_arrow()["v"].to_pylist() == masked.tolist()


@pytest.mark.parametrize("array", [np.array([2**62], "M8[10ms]"), np.array([2**40], "M8[D]")])
def test_numpy_times_do_not_wrap(array):
    with pytest.raises(mr.UsageError, match="out of range"):
        mr.from_arrow({"v": array})
