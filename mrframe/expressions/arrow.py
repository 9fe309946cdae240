"""Import an Arrow expression, such as `mr.col("x") > 0`, into mrframe's own tree.

Arrow's evaluator narrows constants until `x / 1000.0` of an integer is a float32, and has `/` drop
the remainder. So only its notation is used. The parts of an expression are read from its pickle: an
IPC file whose metadata lists them in prefix order, and whose one row holds its constants and
options.
"""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mrframe.errors import UsageError
from mrframe.expressions.tree import Call, ColumnRef, Literal, Node, broadcast


def imported(expression: pc.Expression) -> Node:
    _, (pickled,) = expression.__reduce__()
    file = pa.ipc.open_file(pickled)
    row, parts = file.get_batch(0), _metadata(file.schema)
    calls: list[list[Any]] = [[]]  # the arguments so far, and any options, of each open call
    for kind, text in parts:
        if kind == "literal":
            calls[-1].append(Literal(row.column(int(text))[0]))
        elif kind == "field_ref":
            calls[-1].append(ColumnRef(text))
        elif kind == "nested_field_ref":
            outer, *path = [next(parts)[1] for _ in range(int(text))]
            calls[-1].append(Call("struct_field", [ColumnRef(outer)], indices=path))
        elif kind == "options":
            calls[-1].append(row.select([int(text)]))
        elif kind == "call":
            require_scalar_function(text)
            calls.append([])
        else:
            node = _call(text, calls.pop())
            calls[-1].append(node)
    root: Node = calls[0][0]
    return root


def require_scalar_function(name: str) -> None:
    try:
        kind = "scalar" if name == "cast" else pc.get_function(name).kind
    except (KeyError, TypeError):
        raise UsageError(f"pyarrow.compute has no function {name!r}") from None
    if kind != "scalar":
        raise UsageError(f"an expression works row by row, which {name} does not")


def _call(function: str, parts: Sequence[Any]) -> Node:
    if not (parts and isinstance(options := parts[-1], pa.RecordBatch)):
        first = parts[0] if parts else None
        if function == "case_when" and isinstance(first, Call) and first.function == "make_struct":
            return _when(first.arguments, list(map(broadcast, parts[1:])))
        return Call(function, parts)
    fields = options.column(0)[0]
    if function == "is_in":  # whose values a reader's statistics are held against
        values = fields["value_set"].values
        values = values.drop_null() if fields["null_matching_behavior"].as_py() else values
        return Call("is_in", parts[:-1], values=values)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, options.schema) as writer:
        writer.write(options)
    return Call(function, parts[:-1], options=ArrowOptions(sink.getvalue()))


def _when(conditions: Sequence[Node], values: Sequence[Node]) -> Node:
    if len(values) - len(conditions) not in (0, 1):
        raise UsageError("case_when takes a value for each condition, and at most one more")
    branches = [node for branch in zip(conditions, values, strict=False) for node in branch]
    return Call("when", [*branches, *(values[len(conditions) :] or [Literal(pa.NA)])])


class ArrowOptions:
    """The options of one of Arrow's functions, in a form that can be pickled."""

    def __init__(self, serialized: pa.Buffer) -> None:
        self.value = pc.FunctionOptions.deserialize(serialized)

    def serialize(self) -> pa.Buffer:
        return self.value.serialize()

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowOptions, (self.serialize(),)

    def __repr__(self) -> str:
        return " ".join(repr(self.value).split())


def _metadata(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    """With the repeated keys that `schema.metadata` drops, from the C data interface."""
    exported = schema.__arrow_c_schema__()
    opened = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    at = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(exported, b"arrow_schema")[2]
    texts = []
    for _ in range(2 * ctypes.c_int32.from_address(at).value):  # a count; then each text's size
        size = ctypes.c_int32.from_address(at + 4).value
        texts.append(ctypes.string_at(at + 8, size).decode())
        at += 4 + size
    return zip(texts[::2], texts[1::2], strict=True)
