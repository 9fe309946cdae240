"""Summarise request logs by endpoint and hour: requests, error rate, latency and users.

python jobs/log_stats.py PATH...

A line is: time user endpoint status milliseconds, as in
2025-03-01T09:15:02Z ada /api/search 200 41.5
"""

import argparse

import mrframe as mr
from mrframe import c

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("paths", nargs="+")
args = parser.parse_args()


def parse(line):
    time, user, endpoint, status, ms = line.split()
    return time[:13], user, endpoint, int(status) >= 500, float(ms)


lines = mr.read_text(args.paths).records("line").filter(bool)
requests = lines.map(parse).to_frame("hour", "user", "endpoint", "failed", "ms")
summary = requests.reduce_by_key(
    ["endpoint", "hour"],
    requests=mr.Count(),
    error_rate=mr.Mean("failed"),
    ms=mr.ApproxQuantile("ms", q=[0.5, 0.99]),
    users=mr.CountDistinct("user"),
).with_columns(p50=c.ms.call("list_element", 0), p99=c.ms.call("list_element", 1))
shown = summary.select("endpoint", "hour", "requests", "error_rate", "p50", "p99", "users")
table = shown.sort(["endpoint", "hour"]).to_arrow()

print(*table.column_names, sep="\t")
for row in table.to_pylist():
    print(*(f"{v:.4g}" if isinstance(v, float) else v for v in row.values()), sep="\t")
