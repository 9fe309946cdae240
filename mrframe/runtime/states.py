"""A `reduce_by_key` that starts from saved states, or that gives its states in place of results.

The stored format is described in docs/saved-states.md. Every later release must read it.
"""

import base64
import json
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mrframe.algebra.builtin import is_number
from mrframe.algebra.categories import OrderedCategories
from mrframe.algebra.extrema import Pick
from mrframe.algebra.histogram import Histogram
from mrframe.algebra.monoid import Monoid
from mrframe.algebra.products import Product
from mrframe.algebra.sums import Sum
from mrframe.dataflow import Batch, Columns
from mrframe.errors import InputError, InputWarning, UsageError
from mrframe.io.files import File
from mrframe.io.listing import Paths, find_files, patterns_of
from mrframe.io.storage import FileSystem, translated
from mrframe.kernels import columns, tables
from mrframe.kernels.bytes import Keys
from mrframe.kernels.folding.python_kernel import PythonKernel, takes_nanoseconds
from mrframe.kernels.grouping import keys
from mrframe.kernels.grouping.partition import Partials
from mrframe.mapreduce.aggregation import ByKey, Shard
from mrframe.mapreduce.folds import Folds, GroupStates
from mrframe.mapreduce.partitioner import Partitioner, Run
from mrframe.mapreduce.plan import Plan, Scattered, Shuffle
from mrframe.mapreduce.reducer import Reducer
from mrframe.mapreduce.state_columns import from_column, to_column, with_nanoseconds
from mrframe.metrics import current_metrics

VERSION = 1
METADATA_KEY = b"mrframe.states"
BATCH_STATES = 1 << 16


@dataclass(frozen=True)
class Saved:
    file: File
    schema: pa.Schema  # of the input that the states were folded from


@dataclass(frozen=True, kw_only=True)
class Resumable(ByKey):
    merges: ClassVar[bool] = False
    splits: ClassVar[bool] = False
    saved: tuple[Saved, ...] = ()
    writing: str | None = None  # an id, if the states are wanted

    def columns(self, given: Columns) -> Columns:
        super().columns(given)
        if self.schema is not None and given is not None:
            known = pa.schema([(n, given[n] or pa.null()) for n in self.needs()])
            wider = tables.columns_of(tables.common_schema([self.schema, known]))
            given = {name: given[name] and type_ for name, type_ in wider.items()}
        result = super().columns(given)
        return dict.fromkeys(result or ()) if self.writing else result

    def grouping(self) -> None:
        return None  # the saved states are dealt out by hash, wherever the rows are

    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int | None
    ) -> Iterator[Scattered]:
        for flush in super().scatter(batches, partitions, budget):
            places = [(shard, index, partitions) for index, shard in enumerate(flush.shards)]
            yield replace(flush, shards=places)

    def gather(self, places: Iterable[Any]) -> Iterator[Batch]:
        places = list(places)
        shards: list[Shard] = [shard for shard, _, _ in places]
        _, index, partitions = places[0]
        schema = self._schema_of(shards) if self.schema is None else self.schema
        folds = self._folds(schema)
        partitioner = Partitioner(folds, partitions, self.partitioner)
        runs: list[Run] = []  # the saved states are of earlier rows, so they come first
        for saved in self.saved:
            for partials in self._load(saved, schema):
                run = partitioner([partials], False)[index]
                own = run.partials.states  # copied, so that the other partitions' are let go
                states = [part.copy() if isinstance(part, np.ndarray) else part for part in own]
                own_keys = Keys(run.partials.keys.data.copy(), run.partials.keys.offsets)
                runs.append(run._replace(partials=Partials(own_keys, states)))
        runs += [run for shard in shards for run in shard.contents]
        if self.writing is None:
            return Reducer(folds)(runs)
        description = _description(self) | {
            "id": self.writing,
            "input_schema": base64.b64encode(schema.serialize()).decode(),
        }
        return _StateReducer(folds, self.aggregates, json.dumps(description))(runs)

    def _load(self, saved: Saved, schema: pa.Schema) -> Iterator[Partials]:
        then, now = self._folds(saved.schema), self._folds(schema)
        current_metrics.get().files.append(saved.file)
        with saved.file.reading(), saved.file.open_for_arrow() as data:
            reader = pq.ParquetFile(data, page_checksum_verification=True)
            for batch in reader.iter_batches(BATCH_STATES, use_threads=False):
                states = []
                for i, (name, monoid) in enumerate(self.aggregates.items()):
                    old, new = (
                        monoid._input_types([given.field(c).type for c in monoid.columns])
                        for given in (saved.schema, schema)
                    )
                    types = list(zip(old, new, strict=True))
                    try:
                        states.append(
                            _widened(batch[name], monoid, then.makers[i], now.makers[i], types)
                        )
                    except (ValueError, TypeError, KeyError, pa.ArrowException) as error:
                        cannot = f"the states of {name} in {saved.file.path} do not fit {monoid}"
                        raise InputError(f"{cannot}: {error}") from None
                arrays = [columns.cast(batch[key], schema.field(key).type) for key in self.keys]
                yield Partials(keys.encode(arrays), states)

    def __str__(self) -> str:
        return super().__str__() + f", after {len(self.saved):,} files of states" * bool(self.saved)


class _StateReducer(Reducer):
    def __init__(self, folds: Folds, aggregates: Mapping[str, Monoid], description: str) -> None:
        super().__init__(folds)
        self._aggregates, self._description = aggregates, description

    def _batch(self, keys: Keys, states: GroupStates) -> pa.RecordBatch:
        arrays = [
            *self._folds.decode(keys),
            *map(to_column, states.packed(), self._aggregates.values()),
        ]
        names, metadata = (
            self._folds.key_names + self._folds.names,
            {METADATA_KEY: self._description},
        )
        return pa.RecordBatch.from_arrays(arrays, names=names, metadata=metadata)


def giving_states(plan: Plan) -> Plan:
    parent, exchange = _resumable(plan, "write_states")
    return Plan(Shuffle(parent, replace(exchange, writing=uuid.uuid4().hex)))


def resumed(plan: Plan, paths: Paths, filesystem: FileSystem) -> Plan:
    parent, exchange = _resumable(plan, "merge_states")
    wanted = _description(exchange)
    found = (_saved(file, wanted) for file in find_files(patterns_of(paths, filesystem)))
    saved = (*found, *exchange.saved)
    if len({one.file.path for one in saved}) < len(saved):
        raise UsageError("merge_states was given the same states twice")
    schema: pa.Schema = exchange.revised([one.schema for one in saved]).schema
    for name in {n: None for m in exchange.aggregates.values() for n in m._ranked_columns()}:
        ordered = not getattr((parent.columns() or {}).get(name), "ascending", True)
        if ordered and not isinstance(schema.field(name).type, OrderedCategories):
            plain = f"the saved states hold plain values of {name!r}"
            warnings.warn(
                InputWarning(f"{plain}, so its categories' order is not used"), stacklevel=3
            )
    return Plan(Shuffle(parent, replace(exchange, saved=saved, schema=schema)))


def _resumable(plan: Plan, method: str) -> tuple[Plan, Resumable]:
    origin = plan.origin
    if plan.steps or not (isinstance(origin, Shuffle) and isinstance(origin.exchange, ByKey)):
        raise UsageError(f"{method} must directly follow reduce_by_key")
    exchange = origin.exchange
    if not exchange.keys or exchange.device != "cpu":
        raise UsageError(f"{method} must directly follow a reduce_by_key that runs on the CPU")
    for monoid in exchange.aggregates.values():
        monoid._require_single_pass()
    _description(exchange)
    return origin.parent, Resumable(**{f.name: getattr(exchange, f.name) for f in fields(exchange)})


def _description(exchange: ByKey) -> dict[str, Any]:
    aggregates = {name: monoid._description() for name, monoid in exchange.aggregates.items()}
    return {"version": VERSION, "keys": list(exchange.keys), "aggregates": aggregates}


def _saved(file: File, wanted: dict[str, Any]) -> Saved:
    with (
        translated(InputError, f"{file.path} holds no saved states"),
        file.open_for_arrow() as data,
    ):
        text = (pq.read_schema(data).metadata or {}).get(METADATA_KEY)
        if text is None or not isinstance(found := json.loads(text), dict):
            raise ValueError("write_states did not write it")
        if (version := found.get("version")) != VERSION:
            raise InputError(f"{file.path} is in version {version} of the format; upgrade mrframe")
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(found.get("input_schema", ""))))
    theirs, ours = found.get("aggregates", {}), wanted["aggregates"]
    if found.get("keys") != wanted["keys"]:
        raise InputError(f"{file.path} has the keys {found.get('keys')}, not {wanted['keys']}")
    for name in ours | theirs:
        if theirs.get(name) != ours.get(name):
            there, here = (json.dumps(one.get(name, "absent"))[:200] for one in (theirs, ours))
            raise InputError(
                f"{file.path} holds the states of other aggregates: {name} is {there} there, "
                f"and {here} here"
            )
    return Saved(file, schema)


def _widened(
    column: pa.Array, monoid: Monoid, then: Any, now: Any, types: list[tuple[Any, Any]]
) -> Any:
    """States that were folded from columns of some types, as if those had been the wider ones."""
    buffer, ids = now(), np.arange(len(column), dtype=np.int32)
    changed = [(old, new) for old, new in types if old != new]
    if any(pa.types.is_null(old) for old, _ in changed):  # every row was skipped
        buffer.extend(len(column))
        return buffer.packed()
    retyped = changed and then.kernel is not None and now.binding.coordinates is None
    if isinstance(monoid, Sum | Product) and all(is_number(old) for old, _ in changed):
        retyped = retyped and (now.kernel is None or then.kernel.dtype != now.kernel.dtype)
    if retyped and isinstance(monoid, Sum | Product | Pick):
        # These results can stand for the values that made them.
        (before := then()).extend(len(column))
        before.merge(ids, from_column(column, then().packed(), monoid))
        buffer.extend(len(column))
        buffer.fold(ids, [before.finalize()])
        return buffer.packed()
    for old, new in changed if now.binding.inputs else ():
        alike = any(is_kind(old) and is_kind(new) for is_kind in (is_number, columns.is_text))
        # NumPy gives float32 values float32 edges, which are other bins.
        if not alike or (isinstance(monoid, Histogram) and pa.types.is_floating(old)):
            raise ValueError(f"they are of {old}, and the column is now {new}")
    states = from_column(column, buffer.packed(), monoid)
    if isinstance(now.kernel, PythonKernel) and takes_nanoseconds(now.binding):
        return np.fromiter(map(with_nanoseconds, states), object, len(states))
    return states
