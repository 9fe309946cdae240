"""S3, on moto's server on loopback, and another of Arrow's file systems."""

import gzip
import os
import time
from types import SimpleNamespace

import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

import mrframe as mr
from mrframe.io import listing
from tests.support import python, rows

pytestmark = pytest.mark.slow  # they start a server


@pytest.fixture(scope="module")
def endpoint():
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(endpoint, monkeypatch, tmp_path, in_process):
    for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
    }.items():
        monkeypatch.setenv(name, value)
    store = fs.S3FileSystem(
        access_key="test",
        secret_key="test",
        region="us-east-1",
        endpoint_override=endpoint,
        allow_bucket_creation=True,
    )
    store.create_dir(bucket := tmp_path.name.replace("_", "-"))

    def put(name, data):
        with store.open_output_stream(f"{bucket}/{name}", compression=None) as stream:
            stream.write(data)

    def names():
        listed = store.get_file_info(fs.FileSelector(bucket, recursive=True))
        return sorted(info.path[len(bucket) + 1 :] for info in listed if info.is_file)

    return SimpleNamespace(uri=f"s3://{bucket}", put=put, names=names, store=store)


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
    seen, moves = [], iter([True, False, True, True])

    class Watched(fs.S3FileSystem):
        def move(self, source, target):
            if not next(moves):
                raise OSError("the store is down")
            super().move(source, target)
            seen.append(read())

    watched = Watched(**s3.store.__reduce__()[1][0])
    with pytest.raises(mr.OutputError, match="the store is down"):
        write(2, overwrite=True, filesystem=watched)
    assert s3.names() == before
    write(2, overwrite=True, filesystem=watched)
    assert seen == [[0, 1, 2]] * 3 and read() == [0, 1] and len(s3.names()) == 3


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
