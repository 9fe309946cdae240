"""Jobs as people write them, in plain Python on Records. Each takes the folder of its files."""

import re
from operator import add

import mrframe as mr

REQUEST = re.compile(r'^(\S+) \S+ \S+ \[([^\]]+)\] "(\S+) (\S+) [^"]*" (\d{3}) (\S+)')


def word_count(folder):
    lines = mr.read_text(folder).records("line")
    pairs = lines.flat_map(lambda line: line.split()).map(lambda word: (word, 1))
    return pairs.reduce_by_key(add)


def temperatures(folder):
    def parse(line):
        station, text = line.split(";")
        degrees = float(text)
        return station, (degrees, degrees, degrees, 1)

    def merge(a, b):
        return min(a[0], b[0]), max(a[1], b[1]), a[2] + b[2], a[3] + b[3]

    totals = mr.read_text(folder).records("line").map(parse).reduce_by_key(merge)
    return totals.map_values(lambda t: (t[0], t[2] / t[3], t[1]))


def traffic(folder):
    def parse(line):
        found = REQUEST.match(line)
        if not found:
            return None
        _, when, _, url, status, size = found.groups()
        failed = 1 if int(status) >= 500 else 0
        return (url.split("?")[0], when[:14]), (1, failed, 0 if size == "-" else int(size))

    requests = mr.read_text(folder).records("line").map(parse).filter(lambda r: r is not None)
    return requests.reduce_by_key(lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]))


def banded_mean(folder):
    rows = mr.read_parquet(folder).records().filter(lambda row: row["v1"] > 1)
    pairs = rows.map(lambda row: ((row["id1"], int(row["v3"] // 10)), row["v3"] * row["v2"]))
    return pairs.reduce_by_key(mr.Mean())
