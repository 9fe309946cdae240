"""What a warm job costs before it has any rows, and a worker's memory as its input grows.

python -m benchmarks.overheads [--data benchmarks/data]
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np
import psutil

import mrframe as mr
from benchmarks.harness import peak_bytes


def small_jobs():
    rows = {"k": ["a", "b", "a"], "v": [1, 2, 3]}
    pairs = list(zip(*rows.values(), strict=True))
    jobs = {
        "Frame": lambda: mr.from_arrow(rows).reduce_by_key("k", s=mr.Sum("v")).to_arrow(),
        "Frame, with a shuffle": lambda: (
            mr.from_arrow(rows, partitions=2).reduce_by_key("k", s=mr.Sum("v")).to_arrow()
        ),
        "Records, with a shuffle": lambda: (
            mr.from_items(pairs).reduce_by_key(lambda a, b: a + b).collect()
        ),
    }
    for name, job in jobs.items():
        times = []
        for _ in range(120):
            started = time.perf_counter()
            job()
            times.append(time.perf_counter() - started)
        print(f"three rows, {name}: median {statistics.median(times[20:]) * 1e3:.1f} ms")


def memory_growth(data):
    workers = list(map(psutil.Process, mr.from_items([0, 1]).map(lambda _: os.getpid()).collect()))
    jobs = {
        "wordcount": lambda n: (
            mr.read_text([data / "text"] * n).words().reduce_by_key("word", n=mr.Count())
        ),
        "mean-var": lambda n: mr.read_parquet([data / "groupby"] * n).reduce_by_key(
            "id6", v=mr.Var("v3")
        ),
    }
    for name, job in jobs.items():
        job(1).to_arrow()
        for copies in (1, 4, 16):
            for worker in workers:
                Path(f"/proc/{worker.pid}/clear_refs").write_text("5")
            job(copies).to_arrow()
            # Pages of the object store stay mapped once touched, but are not the worker's own.
            peak = max(peak_bytes(w) - w.memory_info().shared for w in workers) / 1e6
            print(f"{name}, the input {copies} times over: {peak:.0f} MB a worker")


def exact_sum_memory():
    """In this process, so that the peak is the job's own."""
    mr.init(workers=0)
    rng, groups = np.random.default_rng(0), 1_000_000
    rows = {"k": rng.integers(0, groups, 10 * groups), "x": rng.normal(size=10 * groups)}
    for size in 1000, 10 * groups:  # the first only loads the compiled code
        frame = mr.from_numpy({name: column[:size] for name, column in rows.items()})
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_bytes(psutil.Process())
        found = frame.reduce_by_key("k", s=mr.Sum("x", exact=True)).to_arrow().num_rows
    grown = (peak_bytes(psutil.Process()) - before) / 1e6
    print(f"an exact sum by key, {found:,} groups: {grown:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default="benchmarks/data")
    exact_sum_memory()
    mr.init(workers=2)
    small_jobs()
    memory_growth(parser.parse_args().data)
