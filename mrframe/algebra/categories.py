"""The type of a column of ordered categories, such as low < mid < high.

Arrow holds those as an ordered dictionary, whose order is in each array and not in its type. Inside
a job the categories are part of the type, and a value is its rank. So the plan knows the order, and
whatever compares integers follows it. `tables.exported` makes a dictionary of the column again.
"""

import base64
from collections.abc import Sequence
from functools import cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import pyarrow as pa

from mrframe.errors import UsageError

_METADATA_KEY = b"mrframe.categories"


class OrderedCategories(pa.ExtensionType):  # type: ignore[misc]
    """An Arrow extension type that stores each value as its rank among ordered categories.

    `agreed` is false if the input gives no one order, as when two files' orders conflict.
    """

    def __init__(self, categories: pa.Array, index_type: pa.DataType, agreed: bool = True) -> None:
        self.categories, self.agreed = categories, agreed
        batch, sink = pa.record_batch([categories], [str(agreed)]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write(batch)
        self._serialized: bytes = sink.getvalue().to_pybytes()
        super().__init__(index_type, "mrframe.ordered_categories")

    @property
    def dictionary_type(self) -> pa.DataType:
        return pa.dictionary(self.storage_type, self.categories.type, ordered=True)

    @cached_property
    def ascending(self) -> bool:
        """Whether the values themselves have the same order."""
        values = self.categories.to_pylist()
        return self.agreed and all(a < b for a, b in pairwise(values))

    def __arrow_ext_serialize__(self) -> bytes:
        return self._serialized

    @classmethod
    def __arrow_ext_deserialize__(cls, index_type: pa.DataType, serialized: bytes) -> Any:
        return _deserialized(index_type, serialized)

    def as_metadata(self) -> dict[bytes, bytes]:
        """The categories as Parquet field metadata, since Arrow restores only those of text."""
        return {_METADATA_KEY: base64.b64encode(self._serialized)}

    @classmethod
    def of_field(cls, field: pa.Field) -> "OrderedCategories | None":
        saved = (field.metadata or {}).get(_METADATA_KEY)
        return None if saved is None else _deserialized(pa.int32(), base64.b64decode(saved))

    def __arrow_ext_scalar_class__(self) -> type:
        return _Category

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, OrderedCategories)
            and self.storage_type == other.storage_type
            and self._serialized == other._serialized
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._serialized)

    def __str__(self) -> str:
        return str(self.dictionary_type)


class _Category(pa.ExtensionScalar):  # type: ignore[misc]
    """A scalar of `OrderedCategories`, which converts to its category and not to its rank."""

    def as_py(self, **options: Any) -> Any:
        return self.type.categories[self.value.as_py()].as_py() if self.is_valid else None


@lru_cache(maxsize=64)  # Arrow asks again for most arrays
def _deserialized(index_type: pa.DataType, serialized: bytes) -> OrderedCategories:
    batch = pa.ipc.open_stream(serialized).read_next_batch()
    batch.validate(full=True)  # it may come from a file
    return OrderedCategories(batch.column(0), index_type, batch.schema.names == [str(True)])


pa.register_extension_type(OrderedCategories(pa.nulls(0), pa.int32()))  # for saved states


def is_ordered_dictionary(type_: pa.DataType) -> bool:
    """Whether this is an ordered dictionary of flat values: not of intervals or other structs."""
    if not (pa.types.is_dictionary(type_) and type_.ordered):
        return False
    values = type_.value_type
    return not (pa.types.is_nested(values) or isinstance(values, pa.BaseExtensionType))


def value_type(type_: pa.DataType) -> pa.DataType:
    """The type of a column's values, without the order of its categories."""
    return type_.categories.type if isinstance(type_, OrderedCategories) else type_


def require_order(type_: pa.DataType | None, what: str) -> None:
    if type_ == pa.month_day_nano_interval():
        raise UsageError(f"{what} needs an order, and {type_} has none: months differ in length")
    if isinstance(type_, OrderedCategories) and not type_.agreed:
        shown = ", ".join(map(repr, type_.categories[:10].to_pylist()))
        raise UsageError(
            f"{what} needs one order of the categories {shown}, but the input does not "
            f"give one; cast the column to {type_.categories.type} for the values' own order"
        )


def merged(types: Sequence[OrderedCategories], values: pa.DataType) -> OrderedCategories:
    """The union of the categories, cast to `values`, in the one order that suits every type."""
    import pyarrow.compute as pc

    each = [type_.categories.cast(values) for type_ in types]
    union = pa.concat_arrays(each).unique()
    if all(type_.ascending for type_ in types):
        order = pc.sort_indices(union).to_pylist()
    elif all(type_.agreed for type_ in types):
        order = _only_order([pc.index_in(some, union).to_pylist() for some in each])
    else:
        order = None
    indices = {type_.storage_type for type_ in types}
    index = indices.pop() if len(indices) == 1 else pa.int32()
    index = index if len(union) <= 1 << index.bit_width - 1 else pa.int32()
    return OrderedCategories(union.take(order) if order else union, index, order is not None)


def _only_order(chains: Sequence[Sequence[int]]) -> list[int] | None:
    """The one total order that the chains imply; None if they conflict or leave it open."""
    graph = TopologicalSorter[int]()
    for chain in chains:
        for place, item in enumerate(chain):
            graph.add(item, *chain[max(place - 1, 0) : place])
    try:
        graph.prepare()
    except CycleError:
        return None
    order: list[int] = []
    while len(ready := graph.get_ready()) == 1:
        order += ready
        graph.done(*ready)
    return None if ready else order
