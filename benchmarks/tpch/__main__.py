"""Filters, joins and decimals beside DuckDB: TPC-H's queries, and look-ups that skip most input.

    python -m benchmarks.tpch [--queries 1 6 partition] [--repeats 15]

Each time is the best of several, from the files to Python's rows, and every answer is checked
against DuckDB's. The engines take turns, so that a noisy moment hits both.
"""

import argparse
import math
import subprocess
import sys
import time
from datetime import date
from pathlib import Path
from statistics import geometric_mean

import duckdb

import mrframe as mr
from benchmarks.tpch import frames
from benchmarks.tpch.sql import SQL
from mrframe import c

TABLES = "customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"
HEADLINE = "1", "3", "5", "6", "10", "12", "14", "18", "19"
MONTH, ORDER = date(1995, 6, 1), 3_000_000


def make_data(folder, scale):
    if not (folder / "by_month").exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "parquet", "-s", scale, "--output-dir", folder], check=True)
        month = "date_trunc('month', l_shipdate)::date as month"
        lines = f"select *, {month} from '{folder}/lineitem.parquet'"
        duckdb.sql(f"copy ({lines}) to '{folder}/by_month' (format parquet, partition_by month)")


def workloads(folder):
    """For each: a function that gives a Frame or a dict of results, and the same in SQL."""

    def read(table):
        return mr.read_parquet(folder / f"{table}.parquet")

    def partition():
        month = mr.read_parquet(folder / "by_month").filter(c.month == MONTH)
        return month.reduce(price=mr.Sum("l_extendedprice"))

    found = {str(n): (lambda n=n: getattr(frames, f"q{n}")(read), text) for n, text in SQL.items()}
    months = f"read_parquet('{folder}/by_month/*/*', hive_partitioning=true)"
    return found | {
        "partition": (
            partition,
            f"select sum(l_extendedprice) from {months} where month = '{MONTH}'",
        ),
        "row": (
            lambda: read("orders").filter(c.o_orderkey == ORDER),
            f"from orders where o_orderkey = {ORDER}",
        ),
    }


def rows(result):
    records = [result] if isinstance(result, dict) else result.to_arrow().to_pylist()
    return [tuple(record.values()) for record in records]


def agree(ours, theirs):
    """In the same order; and exactly, but for floats."""
    values = [[value for row in side for value in row] for side in (ours, theirs)]
    return len(ours) == len(theirs) > 0 and all(
        math.isclose(a, b, rel_tol=1e-12) if isinstance(a, float) else a == b
        for a, b in zip(*values, strict=True)
    )


def timed(function):
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def measure(name, job, text, connection, repeats):
    ours = theirs = math.inf
    for _ in range(repeats + 1):  # the first may compile
        found, seconds = timed(lambda: rows(job()))
        expected, their_seconds = timed(lambda: connection.sql(text).fetchall())
        if not agree(found, expected):
            raise SystemExit(f"{name} disagrees with DuckDB: {found[:3]} against {expected[:3]}")
        ours, theirs = min(ours, seconds), min(theirs, their_seconds)
    report = mr.last_report()
    skipped = f"{report.files_skipped} | {report.row_groups_skipped}"
    times = f"{ours:.3f} | {theirs:.3f} | {theirs / ours:.2f}"
    print(
        f"| {name} | {times} | {len(report.stages)} | {report.rows_read:,} | {skipped} |",
        flush=True,
    )
    return theirs / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=lambda p: Path(p).absolute(), default="benchmarks/data/tpch")
    parser.add_argument("--scale", default="1", help="of the data, if it has to be made")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--workers", type=int, help="by default one a core; 0 runs in process")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--queries", nargs="+", choices=workloads(Path()))
    args = parser.parse_args()
    make_data(args.data, args.scale)
    mr.init(workers=args.cores if args.workers is None else args.workers)
    connection = duckdb.connect(config={"threads": args.cores})
    connection.sql("set parquet_metadata_cache = true")
    for table in TABLES:
        connection.sql(f"create view {table} as from '{args.data}/{table}.parquet'")

    headings = "mrframe, s", "DuckDB, s", "Times as fast", "Stages", "Rows read"
    print(
        f"| Query | {' | '.join(headings)} | Files skipped | Row groups skipped |",
        "|---" * 8 + "|",
        sep="\n",
    )
    ratios = {
        name: measure(name, *workload, connection, args.repeats)
        for name, workload in workloads(args.data).items()
        if name in (args.queries or [name])
    }
    if headline := {name: ratio for name, ratio in ratios.items() if name in HEADLINE}:
        mean, least = geometric_mean(headline.values()), min(headline.values())
        summary = f"a geometric mean of {mean:.2f}x, and at least {least:.2f}x"
        print(f"\nQueries {', '.join(headline)}: {summary}.")


if __name__ == "__main__":
    main()
