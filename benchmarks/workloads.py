"""What the MapReduce benchmark asks of every engine."""

from dataclasses import dataclass, replace

FAST, SLOW = ("mrframe", "duckdb", "polars"), ("ray_data", "spark")


@dataclass(frozen=True)
class WordCount:
    data: str = "text"  # a folder that `make_data` writes
    engines: tuple[str, ...] = FAST
    keys = ("word",)


@dataclass(frozen=True)
class Query:
    """Group a table by `keys`. Each output is (an aggregate's kind, its columns...)."""

    keys: tuple[str, ...]
    outputs: dict[str, tuple[str, ...]]
    data: str = "groupby"
    engines: tuple[str, ...] = FAST

    @property
    def values(self) -> set[str]:
        return {column for _, *columns in self.outputs.values() for column in columns}

    @property
    def format(self) -> str:
        return next((name for name in ("csv", "jsonl") if name in self.data), "parquet")


def sum_and_mean(key, data, summed="v1", averaged="v3"):
    return Query((key,), {summed: ("sum", summed), averaged: ("mean", averaged)}, data)


# q1 to q10 are the group-by queries of db-benchmark.
_HEADLINE = {
    "wordcount": WordCount(),
    "q1": Query(("id1",), {"v1": ("sum", "v1")}),
    "q2": Query(("id1", "id2"), {"v1": ("sum", "v1")}),
    "q3": sum_and_mean("id3", "groupby"),
    "q4": Query(("id4",), {v: ("mean", v) for v in ("v1", "v2", "v3")}),
    "q5": Query(("id6",), {v: ("sum", v) for v in ("v1", "v2", "v3")}),
    "q6": Query(("id4", "id5"), {"median": ("median", "v3"), "std": ("std", "v3")}),
    "q7": Query(("id3",), {"spread": ("spread", "v1", "v2")}),
    "q8": Query(("id6",), {"largest": ("top2", "v3")}),
    "q9": Query(("id2", "id4"), {"r2": ("r2", "v1", "v2")}),
    "q10": Query(tuple(f"id{i}" for i in range(1, 7)), {"v3": ("sum", "v3"), "n": ("count",)}),
}
_MEAN, _OURS = {"mean": ("mean", "v3")}, ("mrframe",)

SUITES = {
    "headline": {name: replace(w, engines=FAST + SLOW) for name, w in _HEADLINE.items()},
    "shapes": {
        "zipf": sum_and_mean("zipf", "shapes"),
        "nulls": sum_and_mean("holed", "shapes", "holed_v1", "holed_v3"),
        "sorted": sum_and_mean("ordered", "shapes"),
        "sparse": sum_and_mean("sparse", "shapes"),
        "long-keys": sum_and_mean("url", "shapes"),
        "prose": WordCount("prose"),
        "one-text": WordCount("one-text"),
        "one-parquet": sum_and_mean("id3", "one-parquet"),
        "small-texts": WordCount("small-texts"),
        "small-parquets": sum_and_mean("id3", "small-parquets"),
        "small-csvs": sum_and_mean("id3", "small-csvs"),
    },
    "monoids": {
        "mean-var": Query(("id6",), _MEAN | {"var": ("var", "v3")}),
        "mean-own-var": Query(("id6",), _MEAN | {"var": ("own_var", "v3")}, engines=_OURS),
        "sum": Query(("id6",), {"v3": ("sum", "v3")}, engines=_OURS),
        "exact-sum": Query(("id6",), {"v3": ("exact_sum", "v3")}, engines=_OURS),
    },
    "formats": {
        "q1-csv": replace(_HEADLINE["q1"], data="one-csv"),
        "q3-csv": replace(_HEADLINE["q3"], data="one-csv"),
        "q3-quoted": replace(_HEADLINE["q3"], data="quoted-csv"),
        "q3-jsonl": replace(_HEADLINE["q3"], data="one-jsonl"),
    },
}
WORKLOADS = {name: workload for suite in SUITES.values() for name, workload in suite.items()}

# The peers are told a text table's types, which is their fastest way.
TYPES = dict.fromkeys(["id1", "id2", "id3"], "varchar")
TYPES |= dict.fromkeys(["id4", "id5", "id6", "v1", "v2"], "integer") | {"v3": "double"}


def sql(query: Query, source: str, dialect: dict[str, str]) -> str:
    templates = {
        "count": "count(*)",
        "sum": "sum({0})",
        "exact_sum": "sum({0})",
        "mean": "avg({0})",
        "var": "var_samp({0})",
        "own_var": "var_samp({0})",
        "std": "stddev_samp({0})",
        "median": "median({0})",
        "spread": "max({0}) - min({1})",
        "r2": "pow(corr({0}, {1}), 2)",
    } | dialect
    keys = ", ".join(query.keys)
    outputs = (
        f"{templates[kind].format(*columns)} as {name}"
        for name, (kind, *columns) in query.outputs.items()
    )
    return f"select {keys}, {', '.join(outputs)} from {source} group by {keys}"
