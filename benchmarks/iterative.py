"""PageRank beside PySpark, the cost of a round over small cached data, and memory over many rounds.

python -m benchmarks.iterative [--edges 5000000] [--parts pagerank rounds]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

import mrframe as mr
from jobs.kmeans import as_points, kmeans
from jobs.pagerank import pagerank

ROUNDS, DAMPING, CORES = 10, 0.85, 2


def graph(edges):
    """Ten edges a node; a few nodes get most links, and a tenth have none out."""
    rng, nodes = np.random.default_rng(0), edges // 10
    names = rng.permutation(nodes)
    source, target = rng.integers(0, nodes * 0.9, edges), nodes * rng.random(edges) ** 3
    return pa.table({"source": names[source], "target": names[target.astype(int)]})


def with_scipy(table):
    nodes, ends = np.unique([table["source"], table["target"]], return_inverse=True)
    out, rank = np.bincount(ends[0], minlength=len(nodes)), np.full(len(nodes), 1 / len(nodes))
    links = scipy.sparse.csr_array((1 / out[ends[0]], ends[::-1]), shape=(len(nodes),) * 2)
    for _ in range(ROUNDS):
        rank = DAMPING * (links @ rank) + (1 - DAMPING + DAMPING * rank[out == 0].sum()) / len(rank)
    return rank


def with_mrframe(path):
    return pagerank(mr.read_parquet(path), ROUNDS, DAMPING, tolerance=0).to_arrow()


def with_spark(spark, path, broadcast):
    """DataFrames, so that no row meets Python. Edges and nodes are cached, partitioned by key."""
    from pyspark.sql import functions as f

    edges = spark.read.parquet(str(path))
    edges = (edges if broadcast else edges.repartition(CORES, "source")).cache()
    ends = [
        edges.select(f.col(end).alias("node"), f.lit(out).alias("out"))
        for end, out in (("source", 1), ("target", 0))
    ]
    nodes = ends[0].union(ends[1]).groupBy("node").agg(f.sum("out").alias("out")).cache()
    count = nodes.count()
    ranks = nodes.withColumn("rank", f.lit(1 / count))
    for _ in range(ROUNDS):
        stranded = ranks.where("out = 0").agg(f.sum("rank")).first()[0] or 0.0
        shares = ranks.where("out > 0").selectExpr("node as source", "rank / out as share")
        sent = edges.join(shares.hint("broadcast" if broadcast else "shuffle_hash"), "source")
        received = sent.groupBy(f.col("target").alias("node")).agg(f.sum("share").alias("sum"))
        rank = f.coalesce("sum", f.lit(0.0)) * DAMPING + (1 - DAMPING + DAMPING * stranded) / count
        ranks = nodes.join(received.hint("shuffle_hash"), "node", "left")
        ranks = ranks.select("node", "out", rank.alias("rank")).localCheckpoint()
    result = ranks.select("node", "rank").toArrow()
    spark.catalog.clearCache()
    return result


def best(run, expected, repeats):
    times = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - started)
        np.testing.assert_allclose(result.sort_by("node")["rank"], expected, rtol=1e-9)
    return min(times[1:])


def compare(edges):
    from benchmarks.engines.spark import Engine

    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table := graph(edges), path := Path(folder, "edges.parquet"), edges // 8)
        expected = with_scipy(table)
        ours = best(lambda: with_mrframe(path), expected, 2)
        print(f"{ROUNDS} rounds of PageRank on {edges:,} edges: mrframe {ours:.2f} s", flush=True)
        spark = Engine(folder, CORES).spark
        for how in ("shuffled", "broadcast"):
            theirs = best(lambda how=how: with_spark(spark, path, how == "broadcast"), expected, 1)
            print(f"PySpark, ranks {how}: {theirs:.2f} s ({theirs / ours:.1f}x)", flush=True)
        spark.stop()


def small_rounds():
    edges = mr.from_arrow(graph(10_000)).cache()
    points = np.random.default_rng(0).normal(size=(10_000, 2))
    vectors = as_points(mr.from_numpy({"x": points[:, 0], "y": points[:, 1]}), ["x", "y"])

    def spread(rounds):
        values = mr.from_arrow({"source": np.arange(1000), "x": np.ones(1000)}).cache()
        for _ in range(rounds):
            moved = edges.join(values, "source").reduce_by_key("target", x=mr.Mean("x"))
            values = moved.rename({"target": "source"}).cache()

    jobs = {
        "a join, a reduction and a cache, 10,000 edges": spread,
        "PageRank, 10,000 edges": lambda rounds: pagerank(edges, rounds, tolerance=0),
        "k-means, 10,000 points": lambda rounds: kmeans(vectors, points[:50], rounds),
    }
    for name, job in jobs.items():
        times = []
        for _ in range(6):
            started = time.perf_counter()
            job(20)
            times.append((time.perf_counter() - started) / 20)
        print(f"a round of {name}: median {statistics.median(times[1:]) * 1e3:.1f} ms")


def memory_over_rounds(rounds=200):
    """Of every process, Ray's own too. A page that several share counts once."""
    state = mr.from_arrow({"k": np.arange(500_000), "x": np.ones(500_000)}).cache()
    for number in range(1, rounds + 1):
        moved = state.with_columns(k=mr.c.k + 1).join(state, "k", "left")
        state = moved.reduce_by_key("k", x=mr.Sum("x")).cache()
        if number in (20, 50, 100, rounds):
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
            sizes = [process.memory_full_info().pss / 1e6 for process in processes]
            print(f"after round {number}: driver {sizes[0]:,.0f} MB, all {sum(sizes):,.0f} MB")
    assert state.reduce(x=mr.Sum("x"), k=mr.Min("k")) == {"x": 500_000, "k": rounds}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=5_000_000)
    parts = ["rounds", "memory", "pagerank"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    mr.init(workers=CORES)
    runs = [small_rounds, memory_over_rounds, lambda: compare(args.edges)]
    for part, run in zip(parts, runs, strict=True):
        if part in args.parts:
            run()


if __name__ == "__main__":
    main()
