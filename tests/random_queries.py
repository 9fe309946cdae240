"""Seeded random queries, each as a Frame and as DuckDB's SQL.

Every step keeps the same columns, so any may follow any. They have nulls, NaN and zeros to divide
by, and come from files that are partitioned and sorted, with statistics of several kinds.
"""

import datetime as dt
import operator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import mrframe as mr
from mrframe import c

COLUMNS = "k", "n", "x", "m", "s", "d", "part"
WORDS = "", "a", "ab", "b" * 70, "b" * 70 + "c", "é", "z"
DAY = dt.date(2024, 1, 1)
COMPARISONS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
WRITERS = [
    {"store_decimal_as_integer": True, "data_page_size": 64, "write_batch_size": 16},
    {"use_dictionary": False, "data_page_version": "2.0", "compression": "zstd"},
    {"write_statistics": ["n", "s"]},
]


def write_tables(folder):
    """Each table as the Frames that hold it, and its name in SQL."""
    tables = []
    for number, count in enumerate([12, 150, 900]):
        table = _table(np.random.default_rng(number), count)
        for part, options in enumerate(WRITERS):
            (path := folder / str(number) / f"part={part}").mkdir(parents=True)
            some = table[part * count // 3 : (part + 1) * count // 3]
            pq.write_table(some, path / "t.parquet", 70, **options)
        frame = mr.read_parquet(folder / str(number))
        frames = [frame, frame, mr.from_arrow(frame.to_arrow())]
        tables.append((frames, f"from read_parquet('{folder}/{number}/*/*', hive_partitioning=1)"))
    return tables


def _table(rng, count):
    def holed(values, type_=None):
        nulls = (rng.random(count) < 0.1) & (np.arange(count) // 70 % 2 == 0)
        nulls |= np.arange(count) // 70 == rng.integers(0, 9)
        return pa.array(values, type_).take(pa.array(np.arange(count), mask=nulls))

    def roughly_sorted(low, high):
        return (np.sort(rng.integers(low, high, count)) + rng.integers(0, 2, count)).tolist()

    floats = np.where(rng.random(count) < 0.03, np.nan, np.array(roughly_sorted(-8, 8)) / 4)
    columns = [
        holed(roughly_sorted(0, 200)),
        holed(rng.integers(-3, 4, count)),
        holed(floats * rng.choice([1, -1])),
        holed([Decimal(v) / 20 for v in roughly_sorted(-20, 20)], pa.decimal128(12, 2)),
        holed([WORDS[v] for v in roughly_sorted(0, len(WORDS) - 1)]),
        holed([DAY + dt.timedelta(v) for v in roughly_sorted(0, 40)]),
    ]
    return pa.table(columns, names=COLUMNS[:-1])


def query(rng, tables, depth):
    frame, sql = _rows(rng, tables, depth)
    if rng.random() < 0.5:
        names = rng.sample(COLUMNS, rng.randint(1, 7))
        return frame.select(names), f"select {', '.join(names)} from ({sql})"
    key, (value, value_sql) = rng.choice(["s", "m", "d", "n", "part"]), _integer(rng, 1)
    totals = {"a": mr.Sum(c.m * value), "b": mr.Count(), "c": mr.Min("s"), "e": mr.Max("m")}
    listed = f"coalesce(sum(m * {value_sql}), 0), count(*), min(s), max(m)"
    return frame.reduce_by_key(key, **totals), f"select {key}, {listed} from ({sql}) group by 1"


def _rows(rng, tables, depth):
    if not depth:
        frames, sql = rng.choice(tables)
        return rng.choice(frames), sql
    frame, sql = _rows(rng, tables, depth - 1)
    step = rng.choice([_filter] * 4 + [_join] * 3 + [_compute, _union, _group, _swap])
    return step(rng, frame, sql, lambda: _rows(rng, tables, rng.randrange(depth)))


def _filter(rng, frame, sql, _):
    if rng.random() < 0.2:  # the first guards the second, which must not pass it
        return frame.filter(c.n != 0).filter(
            6 % c.n == 0
        ), f"from ({sql}) where 6 % nullif(n, 0) = 0"
    condition, text = _condition(rng, 2)
    return frame.filter(condition), f"from ({sql}) where {text}"


def _compute(rng, frame, sql, _):
    (value, text), name = _integer(rng, 2), rng.choice(["n", "k"])
    return frame.with_columns(**{name: value}), f"select * replace ({text} as {name}) from ({sql})"


def _swap(rng, frame, sql, _):
    swapped = frame.rename({"k": "n", "n": "k"}).select(COLUMNS).sort("m")
    return swapped, f"select * replace (n as k, k as n) from ({sql})"


def _union(rng, frame, sql, other):
    second, second_sql = other() if rng.random() < 0.7 else (frame, sql)
    return frame.union(second), f"({sql}) union all ({second_sql})"


def _group(rng, frame, sql, _, keys=None):
    keys = keys or rng.sample(["k", "s", "d", "m", "part"], 2)
    rest = {name: mr.Max(name) for name in COLUMNS if name not in keys}
    listed = ", ".join(name if name in keys else f"max({name}) as {name}" for name in COLUMNS)
    grouped = frame.reduce_by_key(keys, **rest).select(COLUMNS)
    return grouped, f"select {listed} from ({sql}) group by all"


def _join(rng, frame, sql, other):
    keys = rng.choice([["k"], ["k"], ["s"], ["d"], ["m"], ["k", "part"], ["n", "s"]])
    how = rng.choice(["inner", "inner", "left", "right", "outer", "semi", "anti"])
    right, right_sql = other()
    if keys != ["k"] or rng.random() < 0.5:  # or the rows would multiply
        right, right_sql = _group(rng, right, right_sql, None, keys)
    else:
        right, right_sql = (
            right.filter(c.k < 40).distinct(),
            f"select distinct * from ({right_sql}) where k < 40",
        )
    theirs = [] if how in ("semi", "anti") else rng.sample([n for n in COLUMNS if n not in keys], 3)
    joined = frame.join(right, keys, how).select(
        **{n: c[n + "_right" * (n in theirs)] for n in COLUMNS}
    )
    listed = ", ".join(n if n in keys else f"{'ab'[n in theirs]}.{n}" for n in COLUMNS)
    kind = f"{'full' if how == 'outer' else how} join"
    return (
        joined,
        f"select {listed} from ({sql}) a {kind} ({right_sql}) b using ({', '.join(keys)})",
    )


def _condition(rng, depth):
    if depth and rng.random() < 0.6:
        (a, a_sql), (b, b_sql) = _condition(rng, depth - 1), _condition(rng, depth - 1)
        choices = (a & b, f"({a_sql} and {b_sql})"), (a | b, f"({a_sql} or {b_sql})")
        return rng.choice([*choices, *choices, (~a, f"(not {a_sql})")])
    name, sign = rng.choice(COLUMNS), rng.choice(list(COMPARISONS))
    compare, (value, text) = getattr(operator, COMPARISONS[sign]), _constant(rng, name)
    if (chance := rng.random()) < 0.1:
        return c[name].is_null(), f"({name} is null)"
    if name == "x":  # in DuckDB, NaN is greater than every number
        return compare(c.x, value), f"if(isnan(x), {sign == '<>'}, x {sign} {text})"
    if chance < 0.25:
        second, second_text = _constant(rng, name)
        return c[name].isin([value, second]), f"({name} in ({text}, {second_text}))"
    if chance < 0.4:
        (a, a_sql), (b, b_sql) = _integer(rng, 1), _integer(rng, 1)
        return compare(a, b), f"({a_sql} {sign} {b_sql})"
    if chance < 0.5:
        return compare(value, c[name]), f"({text} {sign} {name})"
    if chance < 0.7 and name == "s":
        return c.s.str.starts_with(value), f"starts_with(s, {text})"
    return compare(c[name], value), f"({name} {sign} {text})"


def _constant(rng, name):
    value = {
        "k": rng.randrange(200) + rng.choice([0, 0, 0.5]),
        "x": rng.randint(-8, 8) / 4,
        "m": rng.randint(-40, 40) / 40,
        "s": rng.choice(WORDS),
        "d": DAY + dt.timedelta(rng.randrange(40)),
    }.get(name, rng.randint(-1, 3))
    return value, f"date '{value}'" if name == "d" else repr(value)


def _integer(rng, depth):
    if not depth:
        return rng.choice([(c.k, "k"), (c.n, "n"), (c.n, "n"), (c.part, "part")])
    (a, a_sql), (b, b_sql) = _integer(rng, depth - 1), _integer(rng, depth - 1)
    condition, text = _condition(rng, 0) if depth > 1 else (c.s > "a", "s > 'a'")
    return rng.choice(
        [
            (a, a_sql),
            (a + b, f"({a_sql} + {b_sql})"),
            (mr.lit(2) * 3 - a, f"(6 - {a_sql})"),
            (a.fill_null(b), f"coalesce({a_sql}, {b_sql})"),
            (mr.when(condition).then(a).otherwise(b), f"if({text}, {a_sql}, {b_sql})"),
            (mr.when(b != 0).then(a // b), f"floor({a_sql} / nullif({b_sql}, 0))::bigint"),
        ]
    )
