import csv
import gzip
import itertools
import json
import os
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from tests.support import frame_of, rows

TEXT = st.none() | st.text('a é😀,;"\\\r\n\t\x1b', max_size=6)
ROW = st.fixed_dictionaries(
    {"i": st.integers(-(2**63), 2**63 - 1), 'a "b"': TEXT, "x": st.floats()}
)


def numbers(count, partitions=1):
    return mr.from_arrow({"x": range(count)}, partitions=partitions)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.usefixtures("in_process")
class TestInProcess:
    @given(st.lists(ROW, min_size=1, max_size=9), st.integers(1, 4))
    def test_pythons_modules_read_what_is_written(self, tmp_path_factory, records, partitions):
        folder = tmp_path_factory.mktemp("out")
        frame = mr.from_arrow(pa.Table.from_pylist(records), partitions=partitions)
        frame.write_csv(folder / "t.tsv.gz"), frame.write_json(folder / "t.json")
        with gzip.open(folder / "t.tsv.gz", "rt", newline="", encoding="utf-8") as stream:
            cells = list(csv.DictReader(stream, delimiter="\t"))
        objects = json.loads((folder / "t.json").read_bytes(), parse_constant=pytest.fail)
        for record, row, item in zip(records, cells, objects, strict=True):
            assert (int(row["i"]), row['a "b"']) == (record["i"], record['a "b"'] or "")
            assert (item["i"], item['a "b"']) == (record["i"], record['a "b"'])
            assert repr(float(row["x"])) == repr(float(item["x"])) == repr(record["x"])

    @pytest.mark.parametrize("kind", ["parquet", "csv", "json"])
    @pytest.mark.parametrize("suffix", ["", ".{}"])
    def test_a_round_trip_and_types_that_drift(self, tmp_path, kind, suffix):
        parts = [
            {"k": [None], "v": [1]},
            {"k": ["b"], "v": [2.5], "new": ["x"]},
            {"v": [3], "k": [""]},
        ]
        path = tmp_path / "deep" / f"out{suffix.format(kind)}"
        getattr(frame_of(*parts), f"write_{kind}")(path)
        assert path.is_file() == bool(suffix) and names_in(path.parent) == [path.name]
        assert getattr(mr, f"read_{kind}")(path).to_arrow() == frame_of(*parts).to_arrow()

    def test_a_question_mark_starts_options_only_in_a_uri(self, tmp_path):
        numbers(1).write_csv(tmp_path / "why?" / "a?b=c.csv.gz")
        assert gzip.decompress((tmp_path / "why?" / "a?b=c.csv.gz").read_bytes()) == b"x\n0\n"
        numbers(1).write_json(f"{tmp_path.as_uri()}/t.json?a=b")
        assert json.loads((tmp_path / "t.json").read_text()) == [{"x": 0}]

    def test_no_rows_keep_their_columns(self, tmp_path):
        empty = numbers(9, 3).filter(mr.col("x") < 0)
        empty.write_parquet(tmp_path / "p"), empty.write_csv(tmp_path / "t.csv")
        empty.write_json(tmp_path / "t.json")
        assert pq.read_table(tmp_path / "p").schema == pa.schema({"x": "int64"})
        assert [(tmp_path / name).read_text() for name in ("t.csv", "t.json")] == ["x\n", "[]\n"]

    def test_other_types_and_spreadsheets(self, tmp_path):
        row = {"=n": -1, "s": "=1+1", "f": 2.0, "d": date(2024, 1, 5), "t": datetime(2024, 1, 5, 6)}
        row |= {"m": Decimal("1.10"), "l": [1, None], "b": True}
        frame = mr.from_arrow(pa.Table.from_pylist([row]))
        (
            frame.write_csv(tmp_path / "t.csv", spreadsheet=True),
            frame.write_json(tmp_path / "t.jsonl"),
        )
        assert (tmp_path / "t.csv").read_text("utf-8").splitlines() == [
            "\ufeff'=n,s,f,d,t,m,l,b",
            '-1,\'=1+1,2.0,2024-01-05,2024-01-05 06:00:00,1.10,"[1, null]",true',
        ]
        written = json.loads((tmp_path / "t.jsonl").read_text(), parse_float=Decimal)
        assert written == row | {"d": "2024-01-05", "t": "2024-01-05 06:00:00"}

    @pytest.mark.parametrize("name", ["out", "out.parquet"])
    def test_overwriting(self, tmp_path, name):
        def failing(batch):
            return {"x": [1 // (x - 8) for x in batch["x"].to_pylist()]}

        numbers(9, 3).write_parquet(path := tmp_path / name)
        before = snapshot(tmp_path)
        with pytest.raises(mr.OutputError, match="exists; to replace it, give overwrite="):
            numbers(2).write_parquet(path)
        with pytest.raises(mr.TaskError):
            numbers(9, 3).map_batches(failing).write_parquet(path, overwrite=True)
        assert snapshot(tmp_path) == before
        mr.read_parquet(path, partitions=1).filter(mr.col("x") < 2).write_parquet(
            path, overwrite=True
        )
        assert pq.read_table(path)["x"].to_pylist() == [0, 1] and names_in(tmp_path) == [name]

    @pytest.mark.parametrize("name", ["out", "out.csv"])
    def test_an_output_that_appears_during_the_job_is_kept(self, tmp_path, name):
        def rival(batch):
            (tmp_path / name).write_text("theirs")
            return batch

        with pytest.raises(mr.OutputError, match="exists"):
            numbers(1).map_batches(rival).write_csv(tmp_path / name)
        assert snapshot(tmp_path) == {tmp_path / name: b"theirs"}

    def test_the_jobs_own_error_is_no_failure_to_write(self, tmp_path):
        def finalize(state):
            if next(results) > 70_000:  # by then, a reducer's first batch is in its part
                raise OSError("mine")
            return state

        results, monoid = itertools.count(), mr.Monoid(0, max, finalize=finalize).on("x")
        with pytest.raises(mr.TaskError, match="OSError: mine"):
            numbers(100_000).reduce_by_key("x", m=monoid).write_csv(tmp_path / "out")
        assert names_in(tmp_path) == []

    def test_what_is_no_output_is_never_replaced(self, saved, tmp_path):
        notes = saved("mine", "notes.txt")
        with pytest.raises(mr.OutputError, match=r"holds notes.txt"):
            numbers(1).write_csv(tmp_path, overwrite=True)
        with pytest.raises(mr.OutputError, match=r"cannot write .*Not a directory"):
            numbers(1).write_csv(notes / "below")
        assert snapshot(tmp_path) == {notes: b"mine"}


def test_a_writer_that_dies_leaves_each_row_once(ray_session, tmp_path):
    def dying(batch):
        if batch["x"][0].as_py() == 1 << 18 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)  # with one batch already in its part
        return batch

    numbers(600_000, 2).map_batches(dying).write_csv(tmp_path / "out")
    assert mr.last_report().retries == 1 and names_in(tmp_path) == ["died", "out"]
    assert names_in(tmp_path / "out") == ["_SUCCESS", "part-00000.csv", "part-00001.csv"]
    totals = mr.read_csv(tmp_path / "out").reduce(n=mr.Count(), s=mr.Sum("x"))
    assert totals == {"n": 600_000, "s": sum(range(600_000))}
    assert rows(mr.read_text(tmp_path / "out").filter(mr.col("line") == "x")) == [("x",)] * 2


def test_overwriting_a_folder_removes_markers_but_no_hidden_file_of_the_users(
    in_process, saved, tmp_path
):
    saved("", "out/.part-0.csv.crc"), saved("", "out/_SUCCESS")
    numbers(2).write_csv(tmp_path / "out", overwrite=True)
    theirs = saved("mine", "out/.env")
    with pytest.raises(mr.OutputError, match=r"holds \.env"):
        numbers(2).write_csv(tmp_path / "out", overwrite=True)
    assert theirs.read_text() == "mine"
