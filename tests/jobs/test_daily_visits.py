"""The nightly job, against DuckDB: run twice, and killed and run again."""

import gzip
import signal
import subprocess
import sys
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from tests.support import ROOT, environment, rows

DAYS = [date(2025, 3, 1), date(2025, 3, 2)]
VISITS = """
    with marked as (select *, coalesce(time - lag(time) over w > interval 30 minutes, true) as new
                    from requests window w as (partition by day, "user" order by time, id)),
    numbered as (select *, sum(new::int) over (partition by day, "user" order by time, id) visit
                 from marked)
    select "user", visit, epoch(min(time)), epoch(max(time)),
           first(endpoint order by time, id) landing, count(*) requests, sum(failed::int), day
    from numbered group by day, "user", visit
"""
# Dies as its first part has been put in place, in the middle of the commit.
KILLED = """
import os, runpy, signal, sys
import mrframe as mr
from mrframe.io.commit import disk, store

def fatal(step):
    return lambda *args: (step(*args), os.kill(os.getpid(), signal.SIGKILL))

store.StoreOutput._publish = fatal(store.StoreOutput._publish)
disk.DiskOutput._move_in = fatal(disk.DiskOutput._move_in)
mr.init(workers=0)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_day_may_be_run_again_even_after_a_kill(place, run_job, request, tmp_path):
    rng, requests = np.random.default_rng(0), []
    s3 = request.getfixturevalue("s3") if place == "s3" else None
    root = s3.uri if s3 else tmp_path
    for day, name in [(day, name) for day in DAYS for name in "ab"]:
        lines = []
        for minute, user, page, status in rng.integers(0, [1440, 20, 3, 9], (400, 4)).tolist():
            time = datetime(day.year, day.month, day.day) + timedelta(minutes=minute)
            lines.append(f"{time.isoformat()}Z u{user} /p{page} {200 if status else 500} 1.5\n")
            row = day, len(requests), time, f"u{user}", f"/p{page}", not status
            requests.append(
                dict(zip(["day", "id", "time", "user", "endpoint", "failed"], row, strict=True))
            )
        data, path = gzip.compress("".join(lines).encode()), tmp_path / f"logs/{day}/{name}.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        s3.put(f"logs/{day}/{name}.gz", data) if s3 else path.write_bytes(data)
    database = duckdb.connect().register("requests", pa.Table.from_pylist(requests))
    wanted = sorted(database.sql(VISITS).fetchall())
    totals = (
        f'select landing, count(*), count(distinct "user") from ({VISITS}) group by 1 order by 1'
    )

    def dataset():
        found = rows(mr.read_parquet(f"{root}/out/visits"))
        return sorted((*r[:2], r[2].timestamp(), r[3].timestamp(), *r[4:]) for r in found)

    def files():
        return s3.names() if s3 else [p for p in (tmp_path / "out").rglob("*") if p.is_file()]

    def kill(day):
        command = [sys.executable, "-c", KILLED, ROOT / "jobs/daily_visits.py", *arguments(day)]
        assert subprocess.run(command, env=environment(), timeout=150).returncode == -signal.SIGKILL

    def arguments(day):
        return f"{root}/logs", str(day), f"{root}/out"

    run_job("daily_visits", *arguments(DAYS[0]))
    kill(DAYS[1])
    assert dataset() == [visit for visit in wanted if visit[-1] == DAYS[0]]
    report, count = run_job("daily_visits", *arguments(DAYS[1])), len(files())
    assert dataset() == wanted
    printed = [line.split()[:3] for line in report.splitlines()[3:]]
    assert printed == [list(map(str, row)) for row in database.sql(totals).fetchall()]
    kill(DAYS[0])
    assert dataset() == wanted
    assert run_job("daily_visits", *arguments(DAYS[0])) == report
    assert dataset() == wanted and len(files()) == count
    assert not any("draft" in str(name) or "UNCOMMITTED" in str(name) for name in files())
