"""Arrow's expressions, taken apart and evaluated one function at a time.

Arrow's own evaluator narrows constants until `x / 1000.0` of an integer is a float32, has `/` drop
the remainder, and does not say which columns it reads. So only its notation is used. The parts of
an expression are read from its pickle: an IPC file whose metadata lists them in prefix order, and
whose one row holds its constants and options.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mrframe.dataflow import require
from mrframe.errors import UsageError
from mrframe.operators.functions import ORDERING, Value, call


class _ExpressionNode(ABC):
    """A node of an expression."""

    @abstractmethod
    def value(self, batch: pa.RecordBatch) -> Value: ...


@dataclass(frozen=True)
class Expression:
    """An Arrow expression as a tree, which evaluates itself on a batch."""

    root: _ExpressionNode
    names: tuple[str, ...]  # of the columns that it reads
    text: str
    ranked: tuple[str, ...] = ()  # those whose order it uses

    @classmethod
    def of(cls, given: Any, *, constant: bool) -> "Expression":
        """From an Arrow expression or, if allowed, a constant."""
        import pyarrow.compute as pc

        try:
            if isinstance(given, pc.Expression):
                reader = _PickleParser(given)
                root = reader.node(*next(reader.parts))
                return cls(root, tuple(reader.names), str(given), tuple(reader.ranked))
            if constant and not pa.types.is_nested((scalar := pa.scalar(given)).type):
                return cls(_Literal(scalar), (), str(pc.scalar(scalar)))
        except (pa.ArrowException, OverflowError):
            pass
        raise UsageError(f"expected an expression such as mr.col('x') > 0, not {given!r}")

    @property
    def column(self) -> str | None:
        """The name of the column that it is, if it is no more than that."""
        return self.root.name if isinstance(self.root, _ColumnRef) else None

    def __call__(self, batch: pa.RecordBatch) -> pa.Array:
        require(self.names, batch.schema.names)
        try:
            value = self.root.value(batch)
        except pa.ArrowException as error:
            raise UsageError(f"cannot compute {self}: {str(error).splitlines()[0]}") from None
        return pa.repeat(value, batch.num_rows) if isinstance(value, pa.Scalar) else value

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class _ColumnRef(_ExpressionNode):
    name: str

    def value(self, batch: pa.RecordBatch) -> Value:
        return batch.column(self.name)


@dataclass(frozen=True)
class _Literal(_ExpressionNode):
    scalar: pa.Scalar

    def value(self, batch: pa.RecordBatch) -> Value:
        return self.scalar


@dataclass(frozen=True)
class _FunctionCall(_ExpressionNode):
    function: str
    arguments: tuple[_ExpressionNode, ...]
    options: bytes | None

    def value(self, batch: pa.RecordBatch) -> Value:
        import pyarrow.compute as pc

        values = [argument.value(batch) for argument in self.arguments]
        options = self.options and pc.FunctionOptions.deserialize(pa.py_buffer(self.options))
        return call(self.function, values, options)


class _PickleParser:
    """Parses an Arrow expression's pickle into nodes."""

    def __init__(self, expression: Any) -> None:
        _, (pickled,) = expression.__reduce__()
        file = pa.ipc.open_file(pickled)
        self._row, self.parts = file.get_batch(0), _metadata(file.schema)
        self.names: dict[str, None] = {}
        self.ranked: list[str] = []

    def node(self, kind: str, text: str) -> _ExpressionNode:
        import pyarrow.compute as pc

        if kind == "literal":
            return _Literal(self._row.column(int(text))[0])
        if kind == "field_ref":
            self.names[text] = None
            return _ColumnRef(text)
        if kind == "nested_field_ref":
            outer, *path = [next(self.parts)[1] for _ in range(int(text))]
            options = pc.StructFieldOptions(path).serialize().to_pybytes()
            return _FunctionCall("struct_field", (self.node("field_ref", outer),), options)
        if text != "cast" and pc.get_function(text).kind != "scalar":
            raise UsageError(f"an expression works row by row, which {text} does not")
        arguments, options = [], None
        while (part := next(self.parts))[0] != "end":
            if part[0] == "options":
                options = self._options(int(part[1]))
            else:
                arguments.append(self.node(*part))
        if text in ORDERING:
            self.ranked += [node.name for node in arguments if isinstance(node, _ColumnRef)]
        return _FunctionCall(text, tuple(arguments), options)

    def _options(self, column: int) -> bytes:
        sink, batch = pa.BufferOutputStream(), self._row.select([column])
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write(batch)
        return bytes(sink.getvalue())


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
