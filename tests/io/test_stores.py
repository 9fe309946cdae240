"""S3, on moto's server on loopback, and another of Arrow's file systems."""

import gc
import gzip
import pickle
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest
from pyarrow import fs

import mrframe as mr
from mrframe.io import listing, stores
from mrframe.io.storage import locate
from tests.support import python, rows

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process")]  # they start a server


def test_folders_globs_and_splits(s3):
    s3.put("in/day=1/a.csv", b'k,v\n"a\nb",1\nc,2\n')
    s3.put("in/day=2/b.csv.gz", gzip.compress(b"k,v\nc,3\n"))
    s3.put("in/_SUCCESS", b"x")
    for partitions in (1, 9):
        frame = mr.read_csv(f"{s3.uri}/in/", partitions=partitions)
        assert rows(frame) == [("a\nb", 1, 1), ("c", 2, 1), ("c", 3, 2)]
    frame = mr.read_text(f"{s3.uri}/**/*.gz", path_column="path")
    assert rows(frame)[0] == ("c,3", f"{s3.uri}/in/day=2/b.csv.gz")
    for name, message in [("in/*.txt", "no file matches"), ("gone", "no such file")]:
        with pytest.raises(mr.InputError, match=f"{message}.* s3://"):
            mr.read_text(f"{s3.uri}/{name}")


def test_an_empty_object_that_marks_a_folder(s3):
    for name in ("logs", "logs/day=1", "empty"):
        s3.put(name, b"")
    s3.put("logs/a.txt", b"one\n"), s3.put("logs/day=1/b.txt", b"two\n")
    frame = mr.read_text(f"{s3.uri}/logs")
    assert rows(frame) == [("one",), ("two",)] and "2 files" in frame.explain()
    assert rows(mr.read_text(f"{s3.uri}/empty")) == []


@pytest.mark.parametrize("recent", [True, False])
def test_an_object_that_is_replaced_during_the_job_is_named(s3, monkeypatch, recent):
    def replacing(batch):
        s3.put("t.csv", b"v\n3\n4\n")  # with the same size, and mostly in the same second
        return batch

    s3.put("t.csv", b"v\n1\n2\n")
    if not recent:
        monkeypatch.setattr(listing, "RECENT_SECONDS", -10)
        time.sleep(2.1)
    frame = mr.read_csv(f"{s3.uri}/t.csv", partitions=2)
    assert frame.reduce(s=mr.Sum("v")) == {"s": 3}
    with pytest.raises(mr.InputError, match=r"t\.csv has changed since the job started"):
        frame.map_batches(replacing).to_arrow()
    assert frame.reduce(s=mr.Sum("v")) == {"s": 7}


def test_output_is_whole_or_absent(s3, monkeypatch):
    def write(count, **options):
        frame = mr.from_arrow({"x": range(count)}, partitions=count)
        frame.write_parquet(f"{s3.uri}/out", **options)

    def read():
        return mr.read_parquet(f"{s3.uri}/out").records("x").collect()

    write(3)
    before = s3.names()
    with pytest.raises(mr.OutputError, match="exists"):
        write(2)
    with pytest.raises(mr.TaskError):
        mr.from_items([1, 0], partitions=2).map(lambda x: 1 / x).to_frame().write_parquet(
            f"{s3.uri}/out", overwrite=True
        )
    copies = iter([True])
    s3.server.rule = lambda request: 403 if request.copies and not next(copies, False) else None
    with pytest.raises(mr.OutputError, match="cannot write"):
        write(2, overwrite=True)
    assert s3.names() == before

    seen = []
    s3.server.rule = lambda request: seen.append(read()) if request.changes else None
    write(2, overwrite=True)
    old, new = seen.count([0, 1, 2]), seen.count([0, 1])
    assert old > 2 and new > 2 and old + new == len(seen)
    assert read() == [0, 1] and len(s3.names()) == 3


def days(*values, x=0):
    return mr.from_arrow({"day": list(values), "x": [x] * len(values)})


def test_a_throttled_bucket_is_waited_for_by_workers_too(s3):
    tries = Counter()

    def throttle(request):
        tries[request] += 1
        return 503 if tries[request] <= 4 and request.path.endswith("a.txt") else None

    s3.put("a.txt", b"one\n")
    store = pickle.loads(pickle.dumps(locate(s3.uri).filesystem))  # as a worker gets it
    s3.server.rule = throttle
    assert rows(mr.read_text(f"{s3.uri}/a.txt", filesystem=store)) == [("one",)]
    assert max(tries.values()) > 4


def test_copies_may_be_slow_and_wait_together(s3):
    together = threading.Barrier(8)

    def slow_copy(request):
        if request.copies:
            together.wait(60)
            time.sleep(5)  # Arrow's own limit is 3 s

    s3.server.rule = slow_copy
    days(*range(8)).write_parquet(f"{s3.uri}/out", partition_by="day")
    assert sum(request.copies for request in s3.server.seen) == 8
    assert len(rows(mr.read_parquet(f"{s3.uri}/out"))) == 8


def test_the_buckets_own_region_comes_before_the_callers(s3, monkeypatch):
    def resolve(bucket):
        if bucket == "private":
            raise OSError("no route")
        return "eu-north-1"

    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(fs, "resolve_s3_region", resolve)
    regions = [locate(f"s3://{bucket}/a").filesystem.region for bucket in ("abroad", "private")]
    assert regions == ["eu-north-1", "us-east-1"]


def test_a_role_that_is_limited_to_a_prefix(s3):
    def policy(request):
        in_body = request.query.startswith("delete")  # the keys, which it has just listed
        return None if request.key.startswith("team/out/") or in_body else 403

    s3.server.rule = policy
    for mode, x in [("error", 1), ("append", 2), ("replace_partitions", 3), ("overwrite", 4)]:
        days("a", x=x).write_parquet(f"{s3.uri}/team/out", partition_by="day", mode=mode)
        assert (x, "a") in rows(mr.read_parquet(f"{s3.uri}/team/out"))
    days("a").write_csv(f"{s3.uri}/team/out/one.csv")
    with pytest.raises(mr.OutputError, match="ACCESS_DENIED"):
        days("a").write_parquet(f"{s3.uri}/elsewhere")


def test_empty_markers_do_not_stand_in_a_writers_way(s3):
    for name in ("out", "out/day=a", "out/day=gone", "out/day=b_$folder$"):
        s3.put(name, b"")
    days("a").write_parquet(f"{s3.uri}/out", partition_by="day", mode="append")
    assert rows(mr.read_parquet(f"{s3.uri}/out")) == [(0, "a")]
    days("b").write_parquet(f"{s3.uri}/out", partition_by="day", mode="overwrite")
    assert rows(mr.read_parquet(f"{s3.uri}/out")) == [(0, "b")]


@pytest.mark.parametrize("apart", [0, 256])
def test_a_glob_lists_only_the_folders_that_it_can_match(s3, monkeypatch, apart):
    monkeypatch.setattr(stores, "MOST_LISTED_APART", apart)
    for name in ("2024-12/a", "2025-01/a", "2025-01/b", "2025-02/a"):
        s3.put(f"logs/{name}/x.txt", f"{name}\n".encode())
    assert len(rows(mr.read_text(f"{s3.uri}/logs"))) == 4
    s3.server.seen.clear()
    assert rows(mr.read_text(f"{s3.uri}/logs/2025-*/a/*.txt")) == [("2025-01/a",), ("2025-02/a",)]
    listed = {request for request in s3.server.seen if "list-type" in request.query}
    assert all("delimiter" in request.query or "*" in request.key for request in listed)
    assert not any("2024" in request.key or "/b" in request.key for request in listed)


def test_a_file_too_large_to_copy_is_uploaded_whole_or_not_at_all(s3, monkeypatch):
    monkeypatch.setattr(stores, "LARGEST_COPY", 10)
    monkeypatch.setattr(stores, "_CHUNK_BYTES", 1000)
    frame, reads = mr.from_arrow({"x": range(1000)}), count()

    def fail_midway(request):
        whole = request.method == "GET" and request.key.endswith("whole")
        return 403 if whole and next(reads) == 2 else None

    s3.server.rule = fail_midway
    with pytest.raises(mr.OutputError, match="ACCESS_DENIED"):
        frame.write_csv(f"{s3.uri}/t.csv")
    gc.collect()
    assert s3.names() == []
    frame.write_csv(f"{s3.uri}/t.csv")
    assert mr.read_csv(f"{s3.uri}/t.csv").to_arrow() == frame.to_arrow()
    assert not any(request.copies for request in s3.server.seen)


def test_a_write_that_is_cut_off_at_any_request_is_whole_or_absent_and_cleared_up(s3):
    mode = "replace_partitions"
    before, after = [(1, "a"), (1, "b")], [(1, "a"), (2, "b"), (2, "c")]
    outcomes = []
    for allowed in count():
        path, changes = f"{s3.uri}/{allowed}", count()
        days("a", "b", x=1).write_parquet(path, partition_by="day")
        s3.server.rule = lambda r, n=allowed, seen=changes: (
            403 if r.changes and next(seen) >= n else None
        )
        with suppress(mr.OutputError):
            days("b", "c", x=2).write_parquet(path, partition_by="day", mode=mode)
        s3.server.rule = lambda request: None
        outcomes.append(found := rows(mr.read_parquet(path)))
        assert rows(mr.read_parquet(f"{path}/day=b")) == [(x,) for x, day in found if day == "b"]
        days("d").write_parquet(path, partition_by="day", mode="append")
        assert rows(mr.read_parquet(path)) == [(0, "d"), *found]
        assert sum(name.startswith(f"{allowed}/") for name in s3.names()) == len(found) + 2
        if next(changes) <= allowed:
            break
    assert outcomes == [before] * outcomes.count(before) + [after] * outcomes.count(after)
    assert before in outcomes and after in outcomes


def test_a_listing_that_a_commit_overtakes_is_made_again(s3):
    days("a", "b", x=1).write_parquet(f"{s3.uri}/out", partition_by="day")
    listed_first, once = threading.Event(), iter([True])

    def overtake(request):
        if request.key == "out/day=b/" and "list-type" in request.query and next(once, False):
            time.sleep(0.3)  # the other folder has been listed by now
            days("a", "b", x=2).write_parquet(f"{s3.uri}/out", partition_by="day", mode="overwrite")
            listed_first.set()

    s3.server.rule = overtake
    frame = mr.read_parquet(f"{s3.uri}/out")
    assert listed_first.is_set() and rows(frame) == [(2, "a"), (2, "b")]


def test_a_command_on_ray_reads_and_writes_a_bucket(s3):
    s3.put("t.csv", b"k,v\n" + b"a,1\nb,3\n" * 20_000)
    line = f"aggregate {s3.uri}/t.csv --by k --agg sum:v --workers 2 --output {s3.uri}/sums.json"
    done = python("-m", "mrframe", *line.split())
    assert (done.returncode, done.stderr) == (0, "") and s3.names() == ["sums.json", "t.csv"]
    assert rows(mr.read_json(f"{s3.uri}/sums.json")) == [("a", 20_000), ("b", 60_000)]


def test_any_file_system(tmp_path, in_process):
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    for name in ("out", "one.csv"):
        mr.from_arrow({"x": [1, 2]}, partitions=2).write_csv(name, filesystem=store)
        assert rows(mr.read_csv(name, filesystem=store)) == [(1,), (2,)]
        assert rows(mr.read_csv((tmp_path / name).as_uri())) == [(1,), (2,)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.csv", "out"]
