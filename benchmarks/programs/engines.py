"""Each engine's way to run the programs. Spark and Ray Data get the programs' own functions."""

import multiprocessing
import pickle
import zlib
from collections import Counter
from functools import partial
from importlib import import_module

import pyarrow as pa

import mrframe as mr
from benchmarks.programs import jobs
from mrframe.plan.keyed import ReduceRecords
from mrframe.plan.nodes import Map

INPUTS = {
    "word_count": "text",
    "temperatures": "readings",
    "traffic": "weblogs",
    "banded_mean": "groupby",
}
KEYS = {"word_count": 1, "temperatures": 1, "traffic": 2, "banded_mean": 2}  # leading columns
COLUMNS = ["id1", "v1", "v2", "v3"]  # that banded_mean reads

_CSV = "header=false, quote='', escape='', auto_detect=false"
_LINES = f"read_csv('FILES', columns={{'line': 'varchar'}}, delim='\x01', {_CSV})"
# Only the groups that are used capture, which lets RE2 use its fastest engine.
_REQUEST = r'^\S+ \S+ \S+ \[([^\]]+)\] "\S+ (\S+) [^"]*" (\d{3}) (\S+)'
SQL = {
    "word_count": f"""
        select word, count(*) from (select unnest(string_split(line, ' ')) as word from {_LINES})
        group by word""",
    "temperatures": f"""
        select station, min(degrees), avg(degrees), max(degrees)
        from read_csv(
            'FILES', columns={{'station': 'varchar', 'degrees': 'double'}}, delim=';', {_CSV})
        group by station""",
    "traffic": f"""
        select split_part(m.url, '?', 1), m.at[:14], count(*),
            count_if(m.status::int >= 500)::bigint,
            sum(if(m.size = '-', '0', m.size)::bigint)::bigint
        from (select regexp_extract(line, '{_REQUEST}', ['at', 'url', 'status', 'size']) as m
            from {_LINES})
        where m.url <> '' group by all""",
    "banded_mean": """
        select id1, floor(v3 / 10)::bigint, avg(v3 * v2) from read_parquet('FILES')
        where v1 > 1 group by all""",
}


def flat(value):
    return [leaf for part in value for leaf in flat(part)] if isinstance(value, tuple) else [value]


def as_table(pairs):
    columns = list(zip(*map(flat, pairs), strict=True))
    return pa.table(columns, names=[f"c{number}" for number in range(len(columns))])


def parts_of(name, folder):
    """A program's map functions, as (method, function); its reduction; and the maps after that."""
    before, reduction, after = [], None, []
    for node in getattr(jobs, name)(folder)._plan.walk():
        if isinstance(node, ReduceRecords):
            reduction = node.reduction.operation
        elif isinstance(node, Map) and hasattr(node.operator, "verb"):
            (after if reduction else before).append((node.operator.verb, node.operator.function))
    if isinstance(reduction, mr.Mean):
        before.append(("map_values", lambda value: (value, 1)))
        after.insert(0, ("map_values", lambda total: total[0] / total[1]))
        return before, lambda a, b: (a[0] + b[0], a[1] + b[1]), after
    return before, reduction, after


def applied(steps, records):
    for verb, function in steps:
        if verb == "map_values":
            records = [(key, function(value)) for key, value in records]
        elif verb == "flat_map":
            records = [result for record in records for result in function(record)]
        else:
            records = list((map if verb == "map" else filter)(function, records))
    return records


def combine(states, pairs, function):
    for key, value in pairs:
        states[key] = function(states[key], value) if key in states else value


def count_words(paths):
    counts = {}
    for path in paths:
        with path.open(encoding="utf-8") as lines:
            for line in lines:
                for word in line.split():
                    counts[word] = counts.get(word, 0) + 1
    return counts


class Engine:
    """`run(name)` computes a program's rows, and gives a function that makes a table of them."""

    def __init__(self, engine, data, cores):
        self.data, self.cores, self.run = data, cores, getattr(self, engine)
        if engine in ("mrframe", "interpreter"):
            mr.init(workers=cores)
        elif engine == "dict_loop":
            self.pool = multiprocessing.get_context("spawn").Pool(cores)
        else:
            module = import_module(f"benchmarks.engines.{engine}")
            self.peer = module.Engine(data, cores)

    def mrframe(self, name, mode="auto"):
        job = getattr(jobs, name)(self.data / INPUTS[name])
        return partial(as_table, job.with_options(compile=mode).collect())

    def interpreter(self, name):
        return self.mrframe(name, False)

    def dict_loop(self, name):
        if name != "word_count":
            return None
        paths = sorted((self.data / INPUTS[name]).iterdir())
        total, *others = self.pool.map(
            count_words, [paths[n :: self.cores] for n in range(self.cores)]
        )
        total = Counter(total)
        for other in others:
            total.update(other)
        return partial(as_table, list(total.items()))

    def duckdb(self, name):
        self.peer.connection.sql("set enable_progress_bar = false")
        text = SQL[name].replace("FILES", f"{self.data / INPUTS[name]}/*")
        return partial(as_table, self.peer.connection.sql(text).fetchall())

    def spark(self, name):
        folder, spark = str(self.data / INPUTS[name]), self.peer.spark
        before, reduction, after = parts_of(name, folder)
        if name == "banded_mean":
            records = spark.read.parquet(folder).select(COLUMNS).rdd
        else:
            records = spark.sparkContext.textFile(folder)
        methods = {"flat_map": "flatMap", "map_values": "mapValues"}
        for verb, function in [*before, ("reduceByKey", reduction), *after]:
            partitions = [self.cores] * (verb == "reduceByKey")
            records = getattr(records, methods.get(verb, verb))(function, *partitions)
        return partial(as_table, records.collect())

    def ray_data(self, name):
        """It has no reduction by a function. So each block is combined, and sent on pickled."""
        import ray

        folder, cores = str(self.data / INPUTS[name]), self.cores
        before, reduction, after = parts_of(name, folder)

        def write(block):
            states, shards = {}, [[] for _ in range(cores)]
            for batch in block.to_batches(1024):
                is_text = batch.num_columns == 1
                records = batch[0].to_numpy(False).tolist() if is_text else batch.to_pylist()
                combine(states, applied(before, records), reduction)
            for pair in states.items():
                shards[zlib.crc32(repr(pair[0]).encode()) % cores].append(pair)
            return pa.table({"part": range(cores), "pairs": list(map(pickle.dumps, shards))})

        def read(block):
            states = {}
            for shard in block["pairs"].to_pylist():
                combine(states, pickle.loads(shard), reduction)
            return pa.table({"pairs": [pickle.dumps(applied(after, list(states.items())))]})

        if name == "banded_mean":
            rows = ray.data.read_parquet(folder).select_columns(COLUMNS)
        else:
            rows = ray.data.read_text(folder)
        shards = rows.map_batches(write, batch_format="pyarrow", batch_size=None)
        merged = shards.groupby("part", num_partitions=cores).map_groups(
            read, batch_format="pyarrow"
        )
        return partial(
            as_table, [p for row in merged.take_all() for p in pickle.loads(row["pairs"])]
        )
