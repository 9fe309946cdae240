import dataclasses
import functools
import itertools
import pickle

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


def test_a_frame_works_again_once_its_file_is_repaired(tmp_path):
    (path := tmp_path / "t.csv").write_text("k\n1\n")
    frame = mr.read_csv(path, path_column="origin")
    path.write_text("k,origin\n1,a\n")
    with pytest.raises(mr.UsageError, match="already have a column"):
        frame.to_arrow()
    path.write_text("k\n1\n2\n")
    assert frame.to_arrow().num_rows == 2


def test_a_union_of_unions_has_the_schema_of_its_result():
    types = pa.int64(), pa.uint8(), pa.float32(), pa.decimal128(5, 2)
    for triple in itertools.permutations(types, 3):
        a, b, c = (mr.from_arrow({"x": pa.array([1], pa.int8()).cast(t)}) for t in triple)
        nested = a.union(b).union(c)
        assert nested.schema == nested.to_arrow().schema == a.union(b, c).schema


def test_a_long_plan_can_be_pickled():
    frame = functools.reduce(mr.Frame.select, ["k"] * 2000, mr.from_arrow({"k": [1]}))
    assert pickle.loads(pickle.dumps(frame)).count() == 1
