"""Add one day's request logs to a dataset of visits, and report on all the days so far.

python jobs/daily_visits.py LOGS DAY OUTPUT

It reads LOGS/DAY/*.gz, whose lines are as in log_stats.py. A visit is a user's requests with no gap
of over half an hour. It writes OUTPUT/visits/day=DAY and OUTPUT/states/DAY, and replaces both if it
is run again, so a day that failed or was killed is simply repeated. Paths may be s3:// URIs.
"""

import argparse
from datetime import date, timedelta

import pyarrow as pa

import mrframe as mr
from mrframe import c

GAP = timedelta(minutes=30)

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("logs")
parser.add_argument("day", type=date.fromisoformat)
parser.add_argument("output")
args = parser.parse_args()


def parse(line):
    time, user, endpoint, status, _ = line.split()
    return time, user, endpoint, int(status) >= 500


lines = mr.read_text(f"{args.logs}/{args.day}/*.gz").records("line").filter(bool)
requests = lines.map(parse).to_frame("time", "user", "endpoint", "failed")
requests = requests.with_columns(time=c.time.cast(pa.timestamp("s", "UTC")))

by_user = mr.Window("user", order_by="time")
requests = requests.scan(by_user, previous=mr.Lag("time"))
starts_visit = (c.time - c.previous > GAP).fill_null(True)
visits = requests.scan(by_user, visit=mr.Sum(starts_visit)).reduce_by_key(
    ["user", "visit"],
    start=mr.Min("time"),
    end=mr.Max("time"),
    landing=mr.First("endpoint"),
    requests=mr.Count(),
    failures=mr.Sum("failed"),
)
visits = visits.with_columns(day=args.day).sort(["user", "visit"]).cache()
visits.write_parquet(f"{args.output}/visits", partition_by="day", mode="replace_partitions")


def by_landing(rows):
    return rows.reduce_by_key(
        "landing", visits=mr.Count(), users=mr.CountDistinct("user"), depth=mr.Mean("requests")
    )


# A user who comes on two days is counted once, and no earlier day's rows are read again.
by_landing(visits).write_states(f"{args.output}/states/{args.day}", overwrite=True)
by_landing(visits.limit(0)).merge_states(f"{args.output}/states/*").sort("landing").show(20)
