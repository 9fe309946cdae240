"""Each rule, by the plan that it gives. `test_results.py` checks that none changes a result."""

import textwrap

import pytest

import mrframe as mr
from mrframe.optimizer import optimize
from mrframe.optimizer.distinct_to_reduce import distinct_to_reduce
from mrframe.optimizer.flatten_unions import flatten_unions
from mrframe.optimizer.limit_sort import MAX_ROWS, limit_sort
from mrframe.optimizer.prune_columns import prune_columns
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
            with_columns y = add_checked(x, 1)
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
