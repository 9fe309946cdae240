"""Windows and partitioned writes beside DuckDB, and words as runs of letters beside white space.

    python -m benchmarks.pipeline [--rows 10000000] [--rounds 5] [--data build/data]

Both engines read the same Parquet files on the same cores, warm, and take turns. The answers are
compared first. Exits with 1 if a target is missed.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer

import mrframe as mr
from benchmarks.all_reduce import figure, table
from benchmarks.make_data import FILES_PER_SCALE, parts

USERS, DAYS, SHOPS = 100_000, 30, 2000
ORDERED = "partition by user order by t"


class Contest(NamedTuple):
    """Two ways to do one thing, a digest by which their results must agree, and the least ratio."""

    name: str
    ours: Callable[[], Any]
    other: Callable[[], Any]
    digest: Callable[[Any], Any] | None
    target: float | None = None


def write_events(folder: Path, rows: int) -> None:
    """Events of a month in no order, each at a time of its own."""
    rng = np.random.default_rng(0)
    t = rng.permutation(rows) * (DAYS * 86_400 * 10**6 // rows)
    events = {
        "user": rng.integers(0, USERS, rows),
        "t": pa.array(t, pa.timestamp("us")),
        "x": rng.integers(0, 10_000, rows),
        "price": rng.random(rows).round(2),
        "day": t // (86_400 * 10**6),
        "shop": rng.integers(0, SHOPS, rows),
    }
    folder.mkdir()
    size = -(-rows // FILES_PER_SCALE)
    for number in range(FILES_PER_SCALE):
        pq.write_table(pa.table(events).slice(number * size, size), folder / f"{number}.parquet")


def against_duckdb(folder: Path) -> Iterator[Contest]:
    database = duckdb.connect(config={"threads": len(os.sched_getaffinity(0))})
    database.sql("set preserve_insertion_order = false")
    source, frame = f"'{folder}/events/*.parquet'", mr.read_parquet(folder / "events")

    def window(name: str, last: Any, ours: Any, theirs: str, target: float | None) -> Contest:
        over = mr.Window("user", order_by="t", last=last)
        scanned = frame.select("user", "t", "x").scan(over, r=ours)
        query = f"select user, t, x, {theirs} as r from {source}"

        def digest(result: pa.Table) -> Any:
            return (
                database.from_arrow(result)
                .aggregate("count(*), sum(hash(t, r::bigint))")
                .fetchall()
            )

        return Contest(
            name, scanned.to_arrow, lambda: database.sql(query).to_arrow_table(), digest, target
        )

    running = f"(sum(x) over ({ORDERED} rows unbounded preceding))::bigint"
    hours = f"count(*) over ({ORDERED} range interval 86399999999 microseconds preceding)"
    yield window("Running sum", None, mr.Sum("x"), running, 1.0)
    yield window(
        "Maximum of the last 10", 10, mr.Max("x"), f"max(x) over ({ORDERED} rows 9 preceding)", 1.0
    )
    yield window("Count of the last day", timedelta(days=1), mr.Count(), hours, None)
    yield window("Lag", None, mr.Lag("x"), f"lag(x) over ({ORDERED})", None)

    def write(key: str, count: int) -> Contest:
        def ours() -> Path:
            frame.write_parquet(out := folder / "out", partition_by=key)
            return out

        def theirs() -> Path:
            database.sql(
                f"copy (from {source}) to '{folder}/out' (format parquet, partition_by {key})"
            )
            return folder / "out"

        def digest(out: Path) -> Any:
            print(f"{key}: {sum(1 for _ in out.rglob('*.parquet')):,} files", flush=True)
            written = f"read_parquet('{out}/*/*.parquet', hive_partitioning = true)"
            return database.sql(
                f"select sum(hash(user, t, x, price, day, shop)) from {written}"
            ).fetchall()

        return Contest(f"Write {count:,} partitions", ours, theirs, digest, 0.8)

    yield write("day", DAYS)
    yield write("shop", SHOPS)


def against_white_space(data: Path) -> Iterator[Contest]:
    for name in ("text", "prose"):
        lines = mr.read_text(parts(data, name, FILES_PER_SCALE))
        counts = (
            lines.words(tokens=tokens).reduce_by_key("word", n=mr.Count()).to_arrow
            for tokens in ("words", "whitespace")
        )
        yield Contest(f'Word count of {name}, `tokens="words"`', *counts, None, 0.6)


def main(rows: int = 10_000_000, rounds: int = 5, data: Path = Path("build/data")) -> None:
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        write_events((folder := Path(scratch)) / "events", rows)

        def timed(call: Callable[[], Any], digest: Any = None) -> Any:
            started = time.perf_counter()
            result = call()
            outcome = digest(result) if digest else time.perf_counter() - started
            shutil.rmtree(folder / "out", ignore_errors=True)
            return outcome

        groups = {"DuckDB": against_duckdb(folder), "White space": against_white_space(data)}
        for peer, contests in groups.items():
            lines = []
            for name, ours, other, digest, target in contests:
                if (first := timed(ours, digest)) != (second := timed(other, digest)) and digest:
                    raise AssertionError(f"{name}: {first} is not {second}")
                times = [(timed(ours), timed(other)) for _ in range(rounds)]
                ratios = [b / a for a, b in times]
                spread = (
                    f"{figure(median(ratios))} ({figure(min(ratios), 2)}-{figure(max(ratios), 2)})"
                )
                lines.append([name, *(figure(median(t)) for t in zip(*times, strict=True)), spread])
                if target is not None and median(ratios) < target:
                    missed.append(f"Missed: {name}: {median(ratios):.2f} < {target:g}")
            print("", *table(["Job", "mrframe, s", f"{peer}, s", "Times as fast"], lines), sep="\n")
    print("", *missed or ["Every speed target is met."], sep="\n")
    raise typer.Exit(bool(missed))


if __name__ == "__main__":
    typer.run(main)
