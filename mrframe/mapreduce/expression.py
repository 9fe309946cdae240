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

from mrframe.algebra.categories import OrderedCategories, require_order, value_type
from mrframe.dataflow import require
from mrframe.errors import UsageError
from mrframe.kernels import columns

Value = Any  # a `pa.Array`, or a `pa.Scalar` that stands for every row

_UNITS = ("s", "ms", "us", "ns")
# The functions that use their operands' order, and those that give one of their operands, which
# follow this many conditions.
_EXTREMES = {"min_element_wise": 0, "max_element_wise": 0}
_TESTS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_COMPARISONS = _TESTS - {"equal", "not_equal"} | set(_EXTREMES)
_CHOICES = {"coalesce": 0, "if_else": 1, "case_when": 1, "choose": 1, **_EXTREMES}


class _Node(ABC):
    @abstractmethod
    def value(self, batch: pa.RecordBatch) -> Value: ...


@dataclass(frozen=True)
class Expression:
    root: _Node
    names: tuple[str, ...]  # of the columns that it reads
    text: str
    ranked: tuple[str, ...] = ()  # those whose order it uses

    @classmethod
    def of(cls, given: Any, *, constant: bool) -> "Expression":
        """From an Arrow expression or, if allowed, a constant."""
        import pyarrow.compute as pc

        try:
            if isinstance(given, pc.Expression):
                reader = _Reader(given)
                root = reader.node(*next(reader.parts))
                return cls(root, tuple(reader.names), str(given), tuple(reader.ranked))
            if constant and not pa.types.is_nested((scalar := pa.scalar(given)).type):
                return cls(_Constant(scalar), (), str(pc.scalar(scalar)))
        except (pa.ArrowException, OverflowError):
            pass
        raise UsageError(f"expected an expression such as mr.col('x') > 0, not {given!r}")

    @property
    def column(self) -> str | None:
        """The name of the column that it is, if it is no more than that."""
        return self.root.name if isinstance(self.root, _Column) else None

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
class _Column(_Node):
    name: str

    def value(self, batch: pa.RecordBatch) -> Value:
        return batch.column(self.name)


@dataclass(frozen=True)
class _Constant(_Node):
    scalar: pa.Scalar

    def value(self, batch: pa.RecordBatch) -> Value:
        return self.scalar


@dataclass(frozen=True)
class _Call(_Node):
    function: str
    arguments: tuple[_Node, ...]
    options: bytes | None

    def value(self, batch: pa.RecordBatch) -> Value:
        import pyarrow.compute as pc

        values = [argument.value(batch) for argument in self.arguments]
        options = self.options and pc.FunctionOptions.deserialize(pa.py_buffer(self.options))
        if any(isinstance(value.type, OrderedCategories) for value in values):
            if (result := self._on_ranks(values, options)) is not None:
                return result
            values = list(map(_plain, values))
        if self.function == "divide_checked" and all(map(_is_integer, values)):  # what `/` makes
            values = [value.cast(pa.float64(), safe=False) for value in values]
        if self.function in _TESTS and all(pa.types.is_timestamp(v.type) for v in values):
            values = _in_one_unit(values)
        try:
            return pc.call_function(self.function, _alike(values), options)
        except pa.ArrowNotImplementedError:
            plain = list(map(_plain, values))  # few functions take a dictionary
            if self.function in _TESTS:
                plain = list(map(_comparable, plain))
            return pc.call_function(self.function, _alike(_in_one_zone(plain)), options)

    def _on_ranks(self, values: list[Value], options: Any) -> Value | None:
        """Compare ordered categories, or choose among them. None if their values must be used."""
        import pyarrow.compute as pc

        compares, chooses = self.function in _COMPARISONS, self.function in _CHOICES
        conditions = values[: _CHOICES.get(self.function, 0)]
        operands = values[len(conditions) :]
        types = [value.type for value in operands if isinstance(value.type, OrderedCategories)]
        if not (types and (compares or chooses)):
            return None
        type_ = columns.common_type(types)
        try:
            ranks = [_ranks(value, type_) for value in operands]
        except pa.ArrowException:
            if compares and not type_.ascending:
                raise
            return None
        if compares:
            require_order(type_, self.function)
        result = pc.call_function(self.function, [*conditions, *ranks], options)
        return type_.wrap_array(result) if chooses else result


def _ranks(value: Value, type_: OrderedCategories) -> Value:
    if isinstance(value, pa.Scalar):
        return _ranks(pa.repeat(value, 1), type_)[0]
    columns.common_type([value.type, type_])  # or a number would be cast to text
    return columns.cast(value, type_).storage


def _comparable(value: Value) -> Value:
    """Arrow compares neither half floats nor UUIDs."""
    if value.type in (pa.uuid(), pa.json_()):
        return value.storage if isinstance(value, pa.Array) else pa.repeat(value, 1).storage[0]
    return value.cast(pa.float32()) if pa.types.is_float16(value.type) else value


def _in_one_unit(values: list[Value]) -> list[Value]:
    """Arrow compares in the finer unit, which may not reach as far as 9999-12-31."""
    constants = [value for value in values if isinstance(value, pa.Scalar)]
    if len(constants) != 1:
        return values
    constant, column = values if values[0] is constants[0] else values[::-1]
    try:
        found = constant.cast(pa.timestamp(column.type.unit, constant.type.tz)), column
    except pa.ArrowInvalid:
        if _UNITS.index(constant.type.unit) > _UNITS.index(column.type.unit):
            return values
        # It is beyond all of the column's values, so their last digits cannot matter.
        found = constant, column.cast(pa.timestamp(constant.type.unit, column.type.tz), safe=False)
    return list(found if values[0] is constant else found[::-1])


def _in_one_zone(values: list[Value]) -> list[Value]:
    """Few functions take times in several zones, though each is an instant."""
    zoned = [value.type for value in values if getattr(value.type, "tz", None)]
    return [
        value.cast(columns.common_type(zoned)) if value.type in zoned else value for value in values
    ]


def _is_integer(value: Value) -> bool:
    return bool(pa.types.is_integer(columns.decoded(value.type)))


def _plain(value: Value) -> Value:
    if isinstance(value, pa.Scalar):
        return value
    return columns.cast(value, value_type(columns.decoded(value.type)))


def _alike(values: list[Value]) -> list[Value]:
    """A number takes the type of the column beside it, if it is of that kind and loses nothing."""
    types = {value.type for value in values if isinstance(value, pa.Array)} - {pa.bool_()}
    if len(types) != 1:
        return values
    (type_,) = types
    return [_as(value, type_) if isinstance(value, pa.Scalar) else value for value in values]


def _as(scalar: pa.Scalar, type_: pa.DataType) -> pa.Scalar:
    whole = pa.types.is_integer(scalar.type) and pa.types.is_integer(type_)
    if whole or (pa.types.is_float32(type_) and scalar.type in (pa.int64(), pa.float64())):
        try:
            if (cast := scalar.cast(type_)).as_py() == scalar.as_py():
                return cast
        except pa.ArrowInvalid:
            pass
    return scalar


class _Reader:
    def __init__(self, expression: Any) -> None:
        _, (pickled,) = expression.__reduce__()
        file = pa.ipc.open_file(pickled)
        self._row, self.parts = file.get_batch(0), _metadata(file.schema)
        self.names: dict[str, None] = {}
        self.ranked: list[str] = []

    def node(self, kind: str, text: str) -> _Node:
        import pyarrow.compute as pc

        if kind == "literal":
            return _Constant(self._row.column(int(text))[0])
        if kind == "field_ref":
            self.names[text] = None
            return _Column(text)
        if kind == "nested_field_ref":
            outer, *path = [next(self.parts)[1] for _ in range(int(text))]
            options = pc.StructFieldOptions(path).serialize().to_pybytes()
            return _Call("struct_field", (self.node("field_ref", outer),), options)
        if text != "cast" and pc.get_function(text).kind != "scalar":
            raise UsageError(f"an expression works row by row, which {text} does not")
        arguments, options = [], None
        while (part := next(self.parts))[0] != "end":
            if part[0] == "options":
                options = self._options(int(part[1]))
            else:
                arguments.append(self.node(*part))
        if text in _COMPARISONS:
            self.ranked += [node.name for node in arguments if isinstance(node, _Column)]
        return _Call(text, tuple(arguments), options)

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
