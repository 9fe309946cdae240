"""A job reads one version of each file, or says which file changed."""

import gzip
import os
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from mrframe.io import files, listing, text
from mrframe.io.parquet import source

ROWS = 300_000  # more than a batch


def content(kind, value, rows=ROWS):
    table, sink = pa.table({"value": np.full(rows, value)}), pa.BufferOutputStream()
    if kind == "parquet":
        pq.write_table(table, sink, compression="none", use_dictionary=False, row_group_size=10**5)
    elif kind == "arrow":
        with pa.ipc.new_file(sink, table.schema) as writer:
            writer.write_table(table, 10**5)
    elif kind == "numpy":
        np.save(sink, table["value"].to_numpy())
    else:
        line = f'{{"value": {value}}}\n' if kind == "json" else f"{value}\n"
        sink.write(("value\n" * (kind == "csv") + line * rows).encode())
    return sink.getvalue().to_pybytes()


def renamed_over(path, kind):
    path.with_name("new").write_bytes(content(kind, 22222))
    path.with_name("new").replace(path)


def rewritten_with_the_old_time(path, kind):
    before = path.stat()
    with path.open("r+b") as stream:
        stream.write(content(kind, 22222))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "renamed over": renamed_over,
    "rewritten with the old time": rewritten_with_the_old_time,
    "rewritten longer": lambda path, kind: path.write_bytes(content(kind, 22222, ROWS + 9)),
    "emptied": lambda path, kind: path.write_bytes(b""),
    "removed": lambda path, kind: path.unlink(),
}


def once(action):
    """A function for `map_batches` that does this at its first batch."""
    pending = [action]
    return lambda batch: (pending and pending.pop()(), batch)[1]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["text", "csv", "json", "parquet", "arrow", "numpy"])
def test_a_file_that_changes_under_the_job_is_named(in_process, saved, monkeypatch, kind, change):
    monkeypatch.setattr(source, "MIN_INPUT_ROWS", 0)
    for partitions, limit in [(1, 2 * ROWS), (3, 2 * ROWS), (1, 5)]:
        path = saved(content(kind, 11111), "data")
        frame = getattr(mr, f"read_{kind}")(path, partitions=partitions)
        changing = frame.map_batches(once(lambda: CHANGES[change](path, kind)))  # noqa: B023
        with pytest.raises(mr.InputError, match="data has changed since the job started"):
            changing.limit(limit).to_arrow()


def test_a_log_that_grows_is_read_as_it_was(in_process, saved, monkeypatch):
    def append(path, data):
        with path.open("ab") as stream:
            stream.write(data)

    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    frame = mr.read_text(path := saved("line\n" * 100, "log"), partitions=3)
    assert frame.map_batches(once(lambda: append(path, b"more\n"))).count() == 100
    assert frame.count() == 101
    frame = mr.read_text(path := saved(member := gzip.compress(b"line\n" * 100), "log.gz"))
    with pytest.raises(mr.InputError, match=r"log\.gz has changed"):
        frame.map_batches(once(lambda: append(path, member))).count()


def test_new_permissions_and_links_are_no_change(in_process, saved):
    frame = mr.read_csv(path := saved("v\n1\n"))
    for action in (lambda: path.chmod(0o400), lambda: path.with_name("backup").hardlink_to(path)):
        assert frame.map_batches(once(action)).count() == 1


def test_a_retry_does_not_read_another_version(ray_session, saved):
    def replace_and_die(batch):
        if batch["value"][0].as_py() == 11111:
            renamed_over(path, "csv")
            os._exit(1)
        return batch

    path = saved(content("csv", 11111))
    with pytest.raises(mr.InputError, match=r"t\.csv has changed"):
        mr.read_csv(path, partitions=1).map_batches(replace_and_die).count()


def test_the_driver_checks_a_file_that_another_host_could_take_for_a_copy(
    ray_session, saved, monkeypatch
):
    def replacing(batch):
        renamed_over(path, "csv")
        return batch

    monkeypatch.setattr(files, "this_host", lambda: "the driver's")
    monkeypatch.setattr(listing, "File", partial(files.File, host="the driver's"))
    frame = mr.read_csv(path := saved(content("csv", 11111)), partitions=1)
    assert frame.count() == ROWS
    with pytest.raises(mr.InputError, match=r"t\.csv has changed") as error:
        frame.map_batches(replacing).count()
    assert not hasattr(error.value, "__notes__")  # which would hold a worker's traceback
