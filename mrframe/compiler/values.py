"""What the translator computes with, in place of a program's values.

A value is one of these:

- a constant, which is the Python object itself;
- a `Scalar`, a number or text that is known only at run time;
- a tuple or a `Struct` of values, whose form is known and whose parts may not be;
- a `Reference` to a value that can change: a list, a cell or an iterator.

A value's *shape* is the value with each number and text replaced by its type.
"""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

Value = Any
Shape = Any

INT_MIN, INT_MAX = -(1 << 63), (1 << 63) - 1
WORD = 8  # bytes
SCALAR_WORDS = {int: 1, float: 1, bool: 1, str: 2}


class _Null(enum.Enum):
    NULL = "the empty place beside a function on the stack, or an unbound variable"


NULL = _Null.NULL


class NotCompilable(Exception):
    """Code that cannot be compiled. The message says why, as in "it calls print"."""


class Bailout(Exception):
    """The path being translated can never be taken by compiled code."""


@dataclass(frozen=True, slots=True)
class Scalar:
    """An int, float, bool or str in LLVM's registers. Text is UTF-8: an address and a size."""

    kind: type
    operands: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Reference:
    """The number of a value in the translator's heap."""

    number: int


class Struct:
    """Base of the dataclasses whose fields are values. The library reads them as attributes."""

    kind: ClassVar[type] = object  # the Python type that it stands for
    fixed: ClassVar[int] = 0  # this many leading fields are not values, but part of the shape

    @property
    def parts(self) -> tuple[Value, ...]:
        return tuple(vars(self).values())[self.fixed :]

    def with_parts(self, parts: tuple[Value, ...]) -> Self:
        return type(self)(*tuple(vars(self).values())[: self.fixed], *parts)


@dataclass(frozen=True)
class List(Struct):
    """A list whose items have one shape, and lie one after another in memory."""

    kind, fixed = list, 1
    item: Shape
    address: int
    length: int
    capacity: int | None  # None once it has been stored, as the copy would not see a change


@dataclass(frozen=True)
class Display(Struct):
    """A list whose length is known, such as `[a, 1]`."""

    kind, fixed = list, 1
    stored: bool
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Dict(Struct):
    """A dict whose keys are known text."""

    kind, fixed = dict, 1
    keys: tuple[str, ...]
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Opaque(Struct):
    """An object that compiled code can only pass on: item `index` of one of the input's columns."""

    fixed = 2
    source: Any
    description: str
    index: int


@dataclass(frozen=True)
class Column:
    """How compiled code reads a column of a batch."""

    name: str
    form: Any  # a NumPy dtype, str, None if it holds only nulls, or object if it is opaque
    nullable: bool
    description: str
    nulls_bail_out: bool = False


@dataclass(frozen=True)
class Row(Struct):
    """A row of a Frame as a dict, whose values are read when they are asked for."""

    kind, fixed = dict, 1
    columns: tuple[Column, ...]
    index: int


def is_scalar(value: Value) -> bool:
    """Whether it is a `Scalar`, or a constant that could be one."""
    kind = type(value)
    if kind is int:
        return bool(INT_MIN <= value <= INT_MAX)
    if kind is str:
        return bool(value.isascii()) or not any("\ud800" <= c <= "\udfff" for c in value)
    return kind is Scalar or kind is float or kind is bool


def scalar_kind(value: Value) -> type:
    return value.kind if type(value) is Scalar else type(value)


def is_constant(value: Value) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return not isinstance(value, Scalar | Reference | Struct)


def transform(value: Value, change: Callable[[Value], Value]) -> Value:
    """The value with each of its `leaves` changed, in order."""
    if type(value) is tuple:
        return tuple([transform(part, change) for part in value])
    if isinstance(value, Struct):
        return value.with_parts(transform(value.parts, change))
    return change(value)


def leaves(value: Value) -> Iterator[Value]:
    """What a value or a shape holds, other than tuples and structs."""
    if type(value) is tuple or isinstance(value, Struct):
        for part in value.parts if isinstance(value, Struct) else value:
            yield from leaves(part)
    else:
        yield value


def within(shape: Shape) -> Iterator[Shape]:
    """A shape, and all that it is made of."""
    yield shape
    if type(shape) is tuple or isinstance(shape, Struct):
        for part in shape.parts if isinstance(shape, Struct) else shape:
            yield from within(part)
    if isinstance(shape, List):
        yield from within(shape.item)


def words_in(shape: Shape) -> int:
    """How many words of memory a value of this shape takes."""
    return sum(SCALAR_WORDS.get(leaf, 0) for leaf in leaves(shape))
