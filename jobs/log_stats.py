"""Summarise request logs by endpoint and hour: requests, error rate, latency and users.

python jobs/log_stats.py PATH...

A line is: time user endpoint status milliseconds, as in
2025-03-01T09:15:02Z ada /api/search 200 41.5
"""

import argparse

import pyarrow as pa
import pyarrow.compute as pc

import mrframe as mr
from mrframe import c

LINE = r"^(?P<hour>\S{13})\S* (?P<user>\S+) (?P<endpoint>\S+) (?P<status>\d+) (?P<ms>\S+)$"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("paths", nargs="+")
args = parser.parse_args()


def parse(batch):
    fields = pc.extract_regex(batch["line"], LINE)
    if fields.null_count:
        raise ValueError(f"not a request: {batch['line'].filter(fields.is_null())[0]}")
    return pa.Table.from_struct_array(fields)


requests = (
    mr.read_text(args.paths)
    .filter(c.line != "")
    .map_batches(parse)
    .with_columns(failed=c.status.cast("int32") >= 500, ms=c.ms.cast("float64"))
)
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
