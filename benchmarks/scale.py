"""Ten times the data: time beside scale 1 and DuckDB, and a shuffle far larger than memory allows.

python -m benchmarks.scale [--small benchmarks/data] [--large benchmarks/data10]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import duckdb
import psutil

import mrframe as mr

CORES, REPEATS = 2, 3
KEYS = [f"id{number}" for number in range(1, 7)]
JOBS = {
    "wordcount": lambda data: (
        mr.read_text(data / "text").words().reduce_by_key("word", n=mr.Count())
    ),
    "q1": lambda data: mr.read_parquet(data / "groupby").reduce_by_key("id1", n=mr.Sum("v1")),
    "q3": lambda data: mr.read_parquet(data / "groupby").reduce_by_key(
        "id3", n=mr.Sum("v1"), v3=mr.Mean("v3")
    ),
}
QUERIES = {
    "wordcount": "select word, count(*) n from (select unnest(string_split(line, ' ')) word from "
    "read_csv('{}/text/*', columns={{'line': 'varchar'}}, header=false, delim='\x01', quote='', "
    "auto_detect=false)) group by word",
    "q1": "select id1, sum(v1) n from '{}/groupby/*.parquet' group by id1",
    "q3": "select id3, sum(v1) n, avg(v3) v3 from '{}/groupby/*.parquet' group by id3",
}


def timed(run):
    started = time.perf_counter()
    return run(), time.perf_counter() - started


def times(small, large, connection):
    mr.init(workers=CORES)
    print("| Seconds | Scale 1 | Scale 10 | Ratio | DuckDB at scale 10 |\n|---|---|---|---|---|")
    for name, job in JOBS.items():
        query, repeats = QUERIES[name].format(large), 1 if name == "wordcount" else REPEATS
        runs = [timed(connection.sql(query).to_arrow_table) for _ in range(repeats)]
        expected, theirs = runs[0][0], min(seconds for _, seconds in runs)
        ours = job(large).to_arrow()
        key, rounded = ours.column_names[0], "abs(a.v3 - b.v3) < 1e-9" if name == "q3" else "true"
        same = f"select count(*) from ours a join expected b using ({key}) where a.n = b.n and {rounded}"
        assert connection.sql(same).fetchall() == [(len(ours),)] == [(len(expected),)]
        rounds = [[timed(job(data).to_arrow)[1] for data in (small, large)] for _ in range(REPEATS)]
        one, ten = map(min, zip(*rounds, strict=True))
        print(
            f"| {name} | {one:.3f} | {ten:.3f} | {ten / one:.1f} | {theirs:.3f} ({theirs / ten:.1f}x) |"
        )


@contextmanager
def own_memory_peaks(pids):
    """Sampled every 10 ms. It leaves out mapped files and the object store, which has its own size."""
    peaks, done = dict.fromkeys(pids, 0), threading.Event()

    def watch():
        while not done.wait(0.01):
            for pid in pids:
                memory = psutil.Process(pid).memory_info()
                peaks[pid] = max(peaks[pid], memory.rss - memory.shared)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def spilled(small, large, connection):
    mr.init(workers=CORES, memory_limit="1GB", object_store_memory="2GB")
    workers = mr.from_items(range(CORES)).map(lambda _: os.getpid()).collect()
    for data in small, large:
        frame = mr.read_parquet(data / "groupby").reduce_by_key(KEYS, v3=mr.Sum("v3"), n=mr.Count())
        with tempfile.TemporaryDirectory(dir=large) as folder:
            with own_memory_peaks([os.getpid(), *workers]) as peaks:
                frame.write_parquet(Path(folder, "q10"))
            hashed = f"hash({', '.join(KEYS)})"
            sums = f"select sum(({hashed} >> 32) * {{}}), round(sum(v3)) from '{{}}/*.parquet'"
            given, written = sums.format(1, data / "groupby"), sums.format("n", f"{folder}/q10")
            assert connection.sql(given).fetchall() == connection.sql(written).fetchall()
            keys = f"select count(*), count(distinct {hashed}) from '{folder}/q10/*.parquet'"
            ((groups, distinct),) = connection.sql(keys).fetchall()
            assert groups == distinct
        driver, *others = (peak / 1e6 for peak in peaks.values())
        print(
            f"\nq10, {groups:,} groups: a worker {max(others):,.0f} MB, the driver {driver:,.0f} MB"
        )
        print(mr.last_report())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", type=Path, default="benchmarks/data")
    parser.add_argument("--large", type=Path, default="benchmarks/data10")
    parser.add_argument(
        "--parts", nargs="+", choices=["times", "spilled"], default=["times", "spilled"]
    )
    args = parser.parse_args()
    for data, scale in (args.small, "1"), (args.large, "10"):
        if not (data / "groupby").exists():
            maker = [sys.executable, "-m", "benchmarks.make_data", data, "--scale", scale]
            subprocess.run(maker, check=True)
    connection = duckdb.connect(config={"threads": CORES, "preserve_insertion_order": False})
    for part in args.parts:
        {"times": times, "spilled": spilled}[part](args.small, args.large, connection)


if __name__ == "__main__":
    main()
