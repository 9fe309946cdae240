"""`map_batches` with a class, a batch size, a schema or a generator."""

import os
import uuid
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from mrframe import c

pytestmark = pytest.mark.usefixtures("in_process")


def numbers(count, partitions=1):
    return mr.from_numpy({"x": np.arange(count)}, partitions=partitions)


class Model:
    def __init__(self, scale=1):
        self.scale, self.id = scale, uuid.uuid4().hex

    def __call__(self, batch):
        rows = len(batch["x"])
        return {
            "y": batch["x"] * self.scale,
            "model": [self.id] * rows,
            "pid": [os.getpid()] * rows,
        }


def test_a_class_is_made_once_in_each_worker(ray_session):
    scored = numbers(1000, 10).map_batches(partial(Model, scale=2), format="numpy", batch_size=7)
    table = scored.to_arrow()
    assert table["y"].to_pylist() == list(range(0, 2000, 2))
    assert len(table["model"].unique()) == len(table["pid"].unique()) <= 2
    other = numbers(1000, 10).map_batches(Model, format="numpy").to_arrow()
    assert other["y"][1].as_py() == 1 and not set(other["model"].unique()) & set(
        table["model"].unique()
    )


def test_a_class_that_cannot_be_made_is_not_taken_for_bad_rows():
    class Broken(Model):
        def __init__(self):
            raise OSError("no such checkpoint")

    with pytest.raises(mr.TaskError, match=r"no such checkpoint.*making a Broken"):
        numbers(3).with_options(on_error="skip").map_batches(Broken).to_arrow()


def test_a_class_without_call_is_a_function():
    assert numbers(2).map_batches(dict, format="numpy").records("x").collect() == [0, 1]


def test_batches_have_the_size_asked_for_whatever_came_before():
    def ragged(batch):
        yield from (
            batch[:3],
            batch[3:3],
            batch[3:50],
            batch[50:].cast(pa.schema({"x": "float64"})),
        )

    def measure(batch):
        return {"rows": [len(batch)], "first": batch["x"][:1].cast("int64")}

    table = numbers(100).map_batches(ragged).map_batches(measure, batch_size=40).to_arrow()
    assert table.to_pydict() == {"rows": [40, 40, 20], "first": [0, 40, 80]}


def test_a_generator_is_not_run_further_than_is_needed_and_may_give_nothing():
    def endless(batch):
        while True:
            yield batch

    assert numbers(2).map_batches(endless).limit(5).records("x").collect() == [0, 1, 0, 1, 0]
    assert numbers(2).map_batches(
        lambda batch: iter(()), schema={"y": "int8"}
    ).to_arrow().schema.names == ["y"]


def test_a_generators_bad_rows_are_skipped_without_repeating_the_good():
    def inverses(batch):
        for x in batch["x"].to_pylist():
            yield {"y": [6 // (x - 2)]}

    with pytest.raises(mr.TaskError, match="by zero"):
        numbers(4).map_batches(inverses).to_arrow()
    assert numbers(4).with_options(on_error="skip").map_batches(inverses).records(
        "y"
    ).collect() == [-3, -6, 6]


def test_a_schema_is_known_before_the_job_and_holds_during_it():
    def declared(function):
        return numbers(300).map_batches(
            function, format="numpy", schema={"x": "int16", "s": "string"}
        )

    frame = declared(lambda b: {"s": b["x"].astype(str), "x": b["x"]})
    assert frame.schema == frame.to_arrow().schema == pa.schema({"x": "int16", "s": "string"})
    assert frame.filter(c.x > 298).select("s").records("s").collect() == ["299"]
    with pytest.raises(mr.UsageError, match="no column 'y'"):
        frame.select("y")
    with pytest.raises(mr.UsageError, match=r"has the columns \['x'\], but schema="):
        declared(lambda b: b).to_arrow()
    with pytest.raises(mr.UsageError, match="double in 'x', which schema='s int16 cannot hold"):
        declared(lambda b: {"x": b["x"] / 2, "s": b["x"].astype(str)}).to_arrow()
    with pytest.raises(mr.UsageError, match="order of the categories in 'k'"):
        numbers(1).map_batches(len, schema={"k": pa.dictionary(pa.int8(), pa.string(), True)})
    with pytest.raises(mr.UsageError, match="schema must be"):
        numbers(1).map_batches(len, schema=3)


def test_a_function_with_a_schema_is_still_shared_among_the_workers(ray_session):
    frame = mr.from_numpy({"x": np.arange(8200, dtype="i2")})
    plans = [frame.map_batches(len, schema=schema).explain() for schema in (None, frame.schema)]
    assert plans[0] == plans[1] and "2 tasks" in plans[0]
