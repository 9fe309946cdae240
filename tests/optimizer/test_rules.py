"""Each rule, by the plan that it gives. `test_results.py` checks that none changes a result."""

import textwrap

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mrframe as mr
from mrframe import c
from mrframe.optimizer import optimize
from mrframe.optimizer.distinct_to_reduce import distinct_to_reduce
from mrframe.optimizer.flatten_unions import flatten_unions
from mrframe.optimizer.fold_constants import fold_constants
from mrframe.optimizer.fuse_expressions import fuse_expressions
from mrframe.optimizer.limit_sort import MAX_ROWS, limit_sort
from mrframe.optimizer.prune_columns import prune_columns
from mrframe.optimizer.push_filters import push_filters
from mrframe.optimizer.push_limits import push_limits
from mrframe.optimizer.reuse_partitioning import reuse_partitioning
from mrframe.optimizer.reuse_subplans import reuse_subplans
from mrframe.plan.node import outline
from mrframe.plan.nodes import Read, Reuse

ROWS = mr.from_arrow({"k": [1, 2], "j": [3, 4], "x": [5, 6]})
TOTALS = ROWS.reduce_by_key("k", x=mr.Sum("x"))


def rewrites(rule, frame, expected):
    assert outline(rule(frame._plan)) == textwrap.dedent(expected).strip()


def test_flatten_unions():
    a, b, c = (mr.from_items(range(size)) for size in (1, 2, 3))
    rewrites(
        flatten_unions,
        a.union(b).union(c.union(a)),
        """
        union
          a list of 1 items
          a list of 2 items
          a list of 3 items
          a list of 1 items
        """,
    )


def test_limit_sort():
    rewrites(
        limit_sort,
        ROWS.sort("x").limit(1),
        """
        top-k: keep each task's first 1 rows, as in a sort by x
          repartition into 1, in order
            top-k: keep each task's first 1 rows, as in a sort by x
              a table of 2 rows
        """,
    )
    for unchanged in ROWS.sort("x").limit(MAX_ROWS + 1), ROWS.sort("x").select("k").limit(1):
        assert limit_sort(unchanged._plan) is unchanged._plan


def test_fold_constants():
    hour = mr.lit(60) * 60
    rewrites(
        fold_constants,
        ROWS.filter((c.x > hour) & (hour > 0)).with_columns(y=(c.k > 0) | (hour < 0)),
        """
        with_columns y = k > 0
          filter x > 3600
            a table of 2 rows
        """,
    )


def test_push_filters():
    both = ROWS.rename({"j": "i"}).join(TOTALS.union(TOTALS), "k").sort("i")
    either = ((c.i == 1) & (c.x_right == 2)) | ((c.i == 3) & (c.x_right == 4))
    plan = reuse_subplans(both.filter((c.k > 0) & either)._plan)
    filters = [
        line.strip() for line in outline(push_filters(plan)).splitlines() if "filter" in line
    ]
    assert filters == [
        f"filter {either}",
        "filter (k > 0) & ((j == 1) | (j == 3))",
        *["filter (k > 0) & ((x == 2) | (x == 4))"] * 2,
    ]
    rewrites(
        push_filters,
        TOTALS.with_columns(y=c.k, z=c.x + 1).filter((c.z > 0) & (c.y > 0)),
        """
        filter z > 0
          with_columns y = k, z = x + 1
            reduce_by_key k, partitioned by hash
              filter k > 0
                a table of 2 rows
        """,
    )


@pytest.mark.parametrize(
    ("rows", "condition"),
    [
        (ROWS.join(TOTALS, "k"), 1 / c.j > 0),
        (ROWS.join(TOTALS, "k", "anti"), c.j + 1 > 0),
        (ROWS.join(TOTALS, "k", "left"), c.x_right.is_null()),
        (ROWS.join(TOTALS, "k", "outer"), c.k > 0),
        (ROWS.with_columns(y=c.x + 1), (c.y > 0) & (1 / c.x > 0)),
        (ROWS.sort("x"), 1 / c.x > 0),
        (ROWS.limit(1), c.k > 0),
        (ROWS.sample(0.5), c.k > 0),
        (ROWS.repartition(2), c.k > 0),
        (ROWS.scan(n=mr.Count()), c.k > 0),
        (ROWS.map_batches(lambda batch: batch), c.k > 0),
        (ROWS.reduce_by_key("k", h=mr.Histogram("x", bins=2)), c.k > 0),
        (ROWS.reduce_by_key("k", own=mr.Monoid(0, max).on("x")), c.k > 0),
        (ROWS.reduce_by_key({"f": c.x / 2}), c.f > 0),
    ],
    ids=range(14),
)
def test_a_filter_that_must_stay(rows, condition):
    plan = rows.filter(condition)._plan
    assert outline(push_filters(plan)) == outline(plan)


def test_push_limits():
    rewrites(
        push_limits,
        ROWS.sort("x").limit(5).select("k").limit(1),
        """
        select k
          the first 1 rows
            sort by x
              a table of 2 rows
        """,
    )
    rewrites(
        push_limits,
        ROWS.filter(c.x > 0).union(ROWS.sort("x")).with_columns(y=1).limit(3),
        """
        the first 3 rows
          with_columns y = 1
            union
              keep the first 3 rows of each task
                filter x > 0
                  a table of 2 rows
              the first 3 rows
                sort by x
                  a table of 2 rows
        """,
    )


def test_fuse_expressions():
    rewrites(
        fuse_expressions,
        ROWS.with_columns(x=c.x * c.j).filter(c.x > 0).with_columns(y=c.x + 1),
        """
        filter (x * j) > 0
        with_columns x = x * j, y = (x * j) + 1
          computed once: x * j
          a table of 2 rows
        """,
    )


def test_a_fused_column_of_constants_keeps_its_own_type(in_process):
    small = mr.from_arrow({"x": pa.array([100], pa.int8())})
    assert small.with_columns(y=100).with_columns(z=c.x + c.y).records("z").collect() == [200]


def test_folding_changes_no_type(in_process):
    sixty = pc.scalar(60)
    factor = pc.if_else(pc.scalar(True), sixty * 60, 1)
    frame = mr.from_arrow({"a": pa.array([1], pa.int32())}).select(b=mr.col("a") * factor)
    for way in frame, frame.with_options(optimize=False):
        assert way.to_arrow().schema == frame.schema == pa.schema({"b": pa.int32()})


def test_fusing_neither_recurses_nor_multiplies_the_work(in_process):
    frame = mr.from_arrow({"b": [1, 99]}).with_columns(n=c.b, p=c.b > 0, q=c.b > 1)
    for _ in range(32):
        deep = c.n + 1
        for value in range(40):
            deep = mr.when(c.b != value).then(deep).otherwise(value)
        frame = frame.with_columns(n=deep, p=c.p & c.q & c.p, q=c.q & c.p)
    assert frame.select("n", "p").to_arrow().to_pydict() == {"n": [1, 131], "p": [False, True]}


def test_distinct_to_reduce():
    rewrites(
        distinct_to_reduce,
        ROWS.distinct(),
        """
        reduce_by_key k, j, x, partitioned by hash
          a table of 2 rows
        """,
    )
    hidden = ROWS.map_batches(lambda batch: batch).distinct()._plan
    assert distinct_to_reduce(hidden) is hidden


def test_reuse_subplans():
    renamed = TOTALS.rename({"x": "y"})
    plan = optimize(renamed.join(renamed, "k").select("k")._plan)
    first, second = (node for node in plan.walk() if isinstance(node, Reuse))
    assert first.input is second.input and list(first.columns) == ["k"]
    sources_only = ROWS.join(ROWS.select("k"), "k")._plan
    assert reuse_subplans(sources_only) is sources_only


def test_prune_columns():
    rewrites(
        prune_columns,
        ROWS.with_columns(y=mr.col("x") + 1, z=mr.col("j") + 1).sort("k").select("y"),
        """
        select y
          sort by k
            with_columns y = x + 1
              a table of 2 rows
                columns: k, x
        """,
    )


@pytest.mark.parametrize(
    ("frame", "read"),
    [
        (ROWS.join(ROWS, "k").select("x_right"), ["k", "k x"]),
        (ROWS.join(ROWS, "k", "semi"), ["k j x", "k"]),
        (ROWS.union(ROWS).limit(3).select("j"), ["j", "j"]),
        (ROWS.scan("k", total=mr.Sum("x")).select("total"), ["k x"]),
        (ROWS.drop("j"), ["k x"]),
        (ROWS.map_batches(lambda batch: batch).select("k"), ["k j x"]),
    ],
)
def test_what_is_read(frame, read):
    reads = [node for node in optimize(frame._plan).walk() if isinstance(node, Read)]
    assert [" ".join(node.columns) for node in reads] == read


@pytest.mark.parametrize(
    ("rows", "keys", "serving"),
    [
        (ROWS.repartition(2, by="k").filter(mr.col("x") > 0), ["j", "k"], {("k",)}),
        (ROWS.repartition(2, by=["k", "j"]), "k", set()),
        (ROWS.repartition(2, by="k").with_columns(k=mr.col("j")), "k", set()),
        (ROWS.repartition(2, by="k").map_batches(lambda batch: batch), "k", set()),
        (ROWS.repartition(2, by="j").join(TOTALS, "k"), ["k", "j"], {("k",), ("j",)}),
    ],
)
def test_reuse_partitioning(rows, keys, serving):
    assert reuse_partitioning(rows.reduce_by_key(keys)._plan).in_place == serving
