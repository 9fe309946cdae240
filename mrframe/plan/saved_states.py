"""The plan node of `merge_states` and `write_states`, which takes a `reduce_by_key`'s place."""

import uuid
import warnings
from dataclasses import fields, replace

import pyarrow as pa

from mrframe.algebra.categories import OrderedCategories
from mrframe.errors import InputWarning, UsageError
from mrframe.io.listing import Paths, find_files, patterns_of
from mrframe.io.storage import FileSystem
from mrframe.operators.saved_states import ResumableAggregation, StatesFile, describe, inspect
from mrframe.plan.keyed import ReduceByKey
from mrframe.plan.node import Plan, node


@node
class ResumableReduce(ReduceByKey):
    """A `reduce_by_key` that starts from saved states, or that gives its states."""

    saved: tuple[StatesFile, ...] = ()
    schema: pa.Schema | None = None  # holds the input that each of those was folded from
    writing: str | None = None  # an id, if the states are wanted

    def shuffle(self) -> ResumableAggregation:
        return ResumableAggregation(
            keys=self.keys,
            aggregates=self.aggregates,
            partitioner=self.partitioner,
            schema=self.schema,
            saved=self.saved,
            writing=self.writing,
        )

    def takes_any_partitioning(self) -> bool:
        return False  # the saved states are partitioned by hash, wherever the rows are

    def __str__(self) -> str:
        return super().__str__() + f", after {len(self.saved):,} files of states" * bool(self.saved)


def giving_states(plan: Plan) -> Plan:
    return replace(_resumable(plan, "write_states"), writing=uuid.uuid4().hex)


def resumed(plan: Plan, paths: Paths, filesystem: FileSystem) -> ResumableReduce:
    plan = _resumable(plan, "merge_states")
    wanted = describe(plan.shuffle())
    found = (inspect(file, wanted) for file in find_files(patterns_of(paths, filesystem)))
    saved = (*found, *plan.saved)
    if len({one.file.path for one in saved}) < len(saved):
        raise UsageError("merge_states was given the same states twice")
    schema: pa.Schema = plan.shuffle().widened([one.schema for one in saved]).schema
    for name in {n: None for m in plan.aggregates.values() for n in m._ranked_columns()}:
        ordered = not getattr((plan.input.columns or {}).get(name), "ascending", True)
        if ordered and not isinstance(schema.field(name).type, OrderedCategories):
            plain = f"the saved states hold plain values of {name!r}"
            warnings.warn(
                InputWarning(f"{plain}, so its categories' order is not used"), stacklevel=3
            )
    return replace(plan, saved=saved, schema=schema)


def _resumable(plan: Plan, method: str) -> ResumableReduce:
    if not isinstance(plan, ReduceByKey):
        raise UsageError(f"{method} must directly follow reduce_by_key")
    if plan.device != "cpu":
        raise UsageError(f"{method} must directly follow a reduce_by_key that runs on the CPU")
    for monoid in plan.aggregates.values():
        monoid._require_single_pass()
    resumable = ResumableReduce(**{field.name: getattr(plan, field.name) for field in fields(plan)})
    describe(resumable.shuffle())  # refuses a monoid with no name
    return resumable
