import dataclasses
import functools

import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.operators.transforms import Select
from mrframe.plan.node import rewrite
from mrframe.plan.nodes import Limit

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_rewrite_leaves_the_old_plan_as_it_was_and_keeps_what_is_shared():
    head = mr.from_arrow({"k": [1, 2, 3]}).limit(2)
    plan = head.union(head)._plan
    new = rewrite(plan, lambda node: Limit(node.input, 1) if isinstance(node, Limit) else node)
    assert [side.rows for side in (*plan.sides, *new.sides)] == [2, 2, 1, 1]
    assert new.sides[0] is new.sides[1] and new.sides[0].input is head._plan.input
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.sides = ()


def test_each_node_is_typed_a_fixed_number_of_times_however_long_the_plan(monkeypatch):
    calls, columns = [], Select.columns
    monkeypatch.setattr(Select, "columns", lambda *given: calls.append(1) or columns(*given))
    frame = functools.reduce(mr.Frame.select, ["k"] * 2000, mr.from_arrow({"k": [1]}))
    assert frame.count() == 1 and 2000 <= len(calls) <= 3 * 2000


def test_every_plan_over_a_source_follows_a_change_in_its_types(tmp_path):
    (path := tmp_path / "t.csv").write_text("k\n1\n")
    frame = mr.read_csv(path)
    doubled = frame.with_columns(twice=mr.col("k") * 2)
    assert doubled.schema.types == [pa.int64()] * 2
    path.write_text("k\n0.25\n")
    frame.to_arrow()
    assert doubled.schema.types == [pa.float64()] * 2
