"""Walk the lists, structs and maps of a nested Arrow type or array."""

from collections.abc import Callable, Iterator

import pyarrow as pa

Change = Callable[[pa.DataType], pa.DataType]


def parts(type_: pa.DataType) -> Iterator[pa.DataType]:
    """The type, and every type within it."""
    yield type_
    for index in range(type_.num_fields):
        yield from parts(type_.field(index).type)


def with_children(type_: pa.DataType, change: Change) -> pa.DataType:
    """A list, struct or map whose items' or fields' types are changed; any other type as it is."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(change(field.type))

    if pa.types.is_struct(type_):
        return pa.struct(map(changed, type_))
    if pa.types.is_map(type_):
        return pa.map_(changed(type_.key_field), changed(type_.item_field), type_.keys_sorted)
    if pa.types.is_large_list(type_):
        return pa.large_list(changed(type_.value_field))
    if pa.types.is_list(type_) or pa.types.is_fixed_size_list(type_):
        return pa.list_(changed(type_.value_field), getattr(type_, "list_size", -1))
    return type_


def with_leaves(type_: pa.DataType, change: Change) -> pa.DataType:
    """The type, with `change` applied at every depth to what is not nested."""
    if not type_.num_fields:
        return change(type_)
    return with_children(type_, lambda child: with_leaves(child, change))


def children(array: pa.Array) -> list[pa.Array]:
    """A struct's fields, or a list's items; for a map, its entries."""
    if pa.types.is_struct(array.type):
        return list(array.flatten())
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(array.type.field(0)))
    return [array.flatten()]


def leaves(array: pa.Array) -> Iterator[pa.Array]:
    """The values at the bottom of its lists, structs and maps."""
    if array.type.num_fields and hasattr(array, "flatten"):
        for child in children(array):
            yield from leaves(child)
    else:
        yield array
