"""What the MapReduce benchmark asks of every engine."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Query:
    """Group the table by `keys`. Each output is (an aggregate's kind, its columns...)."""

    keys: tuple[str, ...]
    outputs: dict[str, tuple[str, ...]]
    only: tuple[str, ...] = field(default=())  # the engines that run it, if not all


WORD_COUNTS = {"wordcount": (), "wordcount-lambdas": ("mrframe", "spark")}

# q1 to q10 are the group-by queries of db-benchmark.
QUERIES = {
    "q1": Query(("id1",), {"v1": ("sum", "v1")}),
    "q2": Query(("id1", "id2"), {"v1": ("sum", "v1")}),
    "q3": Query(("id3",), {"v1": ("sum", "v1"), "v3": ("mean", "v3")}),
    "q4": Query(("id4",), {v: ("mean", v) for v in ("v1", "v2", "v3")}),
    "q5": Query(("id6",), {v: ("sum", v) for v in ("v1", "v2", "v3")}),
    "q6": Query(("id4", "id5"), {"median": ("median", "v3"), "std": ("std", "v3")}),
    "q7": Query(("id3",), {"spread": ("spread", "v1", "v2")}),
    "q8": Query(("id6",), {"largest": ("top2", "v3")}),
    "q9": Query(("id2", "id4"), {"r2": ("r2", "v1", "v2")}),
    "q10": Query(tuple(f"id{i}" for i in range(1, 7)), {"v3": ("sum", "v3"), "n": ("count",)}),
    "mean-var": Query(("id6",), {"mean": ("mean", "v3"), "var": ("var", "v3")}),
    "mean-own-var": Query(
        ("id6",), {"mean": ("mean", "v3"), "var": ("own_var", "v3")}, ("mrframe",)
    ),
    "sum": Query(("id6",), {"v3": ("sum", "v3")}, ("mrframe",)),
    "exact-sum": Query(("id6",), {"v3": ("exact_sum", "v3")}, ("mrframe",)),
}
NAMES = [*WORD_COUNTS, *QUERIES]


def runs_on(name: str, engine: str) -> bool:
    only = WORD_COUNTS[name] if name in WORD_COUNTS else QUERIES[name].only
    return not only or engine in only


def keys_of(name: str) -> tuple[str, ...]:
    return ("word",) if name in WORD_COUNTS else QUERIES[name].keys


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
