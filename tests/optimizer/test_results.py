"""No rule changes a result. A new rule may need its pattern added to `random_plans`."""

from collections import Counter

import pytest

import mrframe as mr
from mrframe import optimizer
from tests import random_plans
from tests.support import close, examples


def in_any_order(rows):
    if isinstance(rows, list):
        return sorted(rows, key=repr)
    flat = [field.name for field in rows.schema if not field.type.num_fields]
    return rows.column_names, rows.sort_by([(name, "ascending") for name in flat]).to_pydict()


@pytest.mark.filterwarnings("ignore::mrframe.InputWarning")
def test_no_rule_changes_the_rows_of_a_random_plan(in_process, random_inputs, monkeypatch):
    fired = Counter()
    for seed in range(80):
        job = random_plans.job(random_inputs, seed)
        fired.update(rule for rule in optimizer.RULES if rule(job._plan) is not job._plan)
        if seed >= examples(80):
            continue
        optimized = random_plans.result(job)
        with monkeypatch.context() as patch:
            patch.setattr(optimizer, "RULES", [optimizer.reuse_subplans])  # the planner needs it
            plain = random_plans.result(job)
        optimized, plain = in_any_order(optimized), in_any_order(plain)
        assert optimized == plain or close(optimized, plain), seed
    assert fired.keys() == set(optimizer.RULES)


def test_a_column_that_is_replaced_without_being_read_keeps_its_place(in_process):
    rows = mr.from_arrow({"a": [1], "b": [10], "c": [5]}).with_options(partitions=2)
    kept = rows.with_columns(a=mr.col("b") + 1).drop("c")
    for frame in kept.union(kept), kept.distinct(), kept.join(rows.select("b"), "b"):
        assert frame.to_arrow().column_names == ["a", "b"]
