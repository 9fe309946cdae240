"""The symbolic values of the translation from Python to C++, and the C++ function being built.

Tuples stay Python tuples, so the C++ has only numbers and pointers. A value whose `code` is empty
is *blank*: a type, with no variable yet.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numba
import numpy as np
from numba.core.registry import cpu_target

from mrframe.kernels.compiling.tuples import like

BOOL, INT64 = np.dtype(np.bool_), np.dtype(np.int64)
MAX_LOCAL_BYTES = 4096  # of new arrays in one function: CUDA sets that aside for every thread

# What kernels can raise, by the code that they leave in the status word.
FAILURES: dict[int, tuple[type[BaseException], tuple[Any, ...]]] = {}

Value = Any  # one of the classes below, or a tuple of values


class Unsupported(Exception):
    """Raised for Python code that cannot be translated to CUDA."""


@dataclass(frozen=True)
class Number:
    """A scalar: its type, and the C++ expression for it."""

    dtype: np.dtype[Any]
    code: str
    known: Any = field(default=None, compare=False)  # the value of a literal


@dataclass(frozen=True)
class Array:
    """A contiguous one-dimensional array. `code` is the C++ expression for its pointer."""

    dtype: np.dtype[Any]
    code: str
    size: Number
    capacity: int  # the most that `size` can be
    writable: bool = True
    counters: bool = False  # shared between threads: reads as zeros, and a write adds atomically


@dataclass(frozen=True)
class Maybe:
    """An optional value, which is None at run time unless `present`."""

    present: Number
    value: Value


@dataclass(frozen=True)
class Static:
    """A value that exists only during translation: None, a function, a module or a range."""

    value: Any


NONE = Static(None)


def c_type(dtype: np.dtype[Any]) -> str:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise Unsupported(f"a GPU has no {dtype}")
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def literal(value: Any) -> Number:
    number = np.asarray(value)
    if number.dtype == np.float16:
        raise Unsupported("a GPU has no float16 arithmetic")
    name, item = c_type(number.dtype), number.item()
    if not isinstance(item, float):
        text = str(int(item)) if abs(item) < 2**31 else f"{item % 2**64:#x}ULL"
    elif np.isfinite(item):
        text = repr(item)
    else:
        text = "not_a_number()" if item != item else "-" * (item < 0) + "infinite()"
    return Number(number.dtype, f"{name}({text})", item)


def cast(number: Number, dtype: np.dtype[Any]) -> Number:
    if number.dtype == dtype:
        return number
    return Number(dtype, f"{c_type(dtype)}({number.code})")


def numba_type(value: Value) -> Any:
    if isinstance(value, Array):
        return numba.types.Array(numba.from_dtype(value.dtype), 1, "C")
    return numba.from_dtype(value.dtype)


def unified(a: Number, b: Number) -> np.dtype[Any]:
    """Numba decides, so that a variable has the type that it has on the CPU."""
    return np.dtype(str(cpu_target.typing_context.unify_pairs(numba_type(a), numba_type(b))))


def mapped(value: Value, change: Callable[[Any], Any]) -> Value:
    """`value`, with each number and pointer changed."""
    if isinstance(value, tuple):
        return like(value, [mapped(item, change) for item in value])
    if isinstance(value, Maybe):
        return Maybe(change(value.present), mapped(value.value, change))
    if isinstance(value, Array):
        return replace(change(value), size=change(value.size))
    return change(value) if isinstance(value, Number) else value


def blank(value: Value) -> Value:
    return mapped(value, lambda leaf: _recoded(leaf, ""))


def _recoded(leaf: Number | Array, code: str) -> Number | Array:
    return Number(leaf.dtype, code) if isinstance(leaf, Number) else replace(leaf, code=code)


def joined(a: Value, b: Value) -> Value:
    """The value where two control paths meet: blank in the parts where `a` and `b` differ."""
    match a, b:
        case Number(), Number():
            return a if a == b else Number(unified(a, b), "")
        case Array(), Array() if a.dtype == b.dtype and (a == b or not (a.counters or b.counters)):
            code, size = a.code if a.code == b.code else "", joined(a.size, b.size)
            most, writable = max(a.capacity, b.capacity), a.writable and b.writable
            return Array(a.dtype, code, size, most, writable, a.counters)
        case tuple(), tuple() if len(a) == len(b):
            return like(a, list(map(joined, a, b)))
        case Static(), Static() if a == b:
            return a
        case (Static(None), other) | (other, Static(None)):
            return blank(Maybe(literal(True), _inside(other)))
        case (Maybe(), _) | (_, Maybe()):
            return blank(Maybe(literal(True), joined(_inside(a), _inside(b))))
    raise Unsupported(f"one variable may be {described(a)} or {described(b)}")


def _inside(value: Value) -> Value:
    return value.value if isinstance(value, Maybe) else value


def assignments(target: Value, value: Value) -> Iterator[tuple[Number | Array, str]]:
    """Each variable of `target` that does not hold its part of `value` yet, and that part."""
    if isinstance(target, tuple):
        for pair in zip(target, value, strict=True):
            yield from assignments(*pair)
    elif isinstance(target, Maybe):
        present = value.present if isinstance(value, Maybe) else literal(value != NONE)
        yield from assignments(target.present, present)
        if value != NONE:
            yield from assignments(target.value, _inside(value))
    elif isinstance(target, Array):
        yield from [(target, value.code)] if target.code != value.code else []
        yield from assignments(target.size, value.size)
    elif isinstance(target, Number) and target != value:
        yield target, cast(value, target.dtype).code


def described(value: Value) -> str:
    match value:
        case Number():
            return str(value.dtype)
        case Array():
            return f"an array of {value.dtype}"
        case Maybe():
            return f"{described(value.value)} or None"
        case tuple():
            return f"a tuple of {len(value)}"
        case Static(slice()):
            return "a slice"
    return str(getattr(value.value, "__name__", repr(value.value)))


class ConstantPool:
    """Constants that a kernel reads at run time, so that new values cost no new compilation."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._places: dict[int, tuple[Any, int]] = {}

    def pointer(self, value: Any) -> str:
        array = np.asarray(value)
        if not array.ndim or id(value) not in self._places:
            self._places[id(value)] = value, len(self.data)
            self.data += array.astype(array.dtype.newbyteorder("=")).tobytes()
            self.data += bytes(-len(self.data) % 8)
        return f"cx.constant<{c_type(array.dtype)}>({self._places[id(value)][1]})"


class Body:
    """Builds one void C++ function. Its variables are declared first, so that it may use `goto`."""

    def __init__(self, constants: ConstantPool) -> None:
        self.constants = constants
        self.lines: list[str | list[str]] = []  # a list is a gap, to be filled in later
        self.loops = 0  # that the next line is inside
        self._variables: list[str] = []
        self._local_bytes = self._labels = 0

    def of(self, value: Any, *, at_run_time: bool = False) -> Value:
        """The symbolic value for a Python value that is known during translation."""
        if isinstance(value, tuple):
            return like(value, [self.of(item, at_run_time=at_run_time) for item in value])
        if isinstance(value, np.ndarray) and value.ndim:
            if value.ndim > 1:
                raise Unsupported("arrays on a GPU must be one-dimensional")
            pointer, dtype = self.constants.pointer(value), value.dtype.newbyteorder("=")
            return Array(dtype, pointer, literal(len(value)), len(value), writable=False)
        if not isinstance(value, int | float | complex | np.number | np.bool_ | np.ndarray):
            return Static(value)
        number = literal(value)
        return Number(number.dtype, f"*{self.constants.pointer(value)}") if at_run_time else number

    def declared(self, value: Value) -> Value:
        """`value`, with a new variable for each blank."""

        def declare(leaf: Number | Array) -> Number | Array:
            if leaf.code:
                return leaf
            name = f"v{len(self._variables)}"
            self._variables.append(
                f"{c_type(leaf.dtype)}{'*' * isinstance(leaf, Array)} {name}{{}};"
            )
            return _recoded(leaf, name)

        return mapped(value, declare)

    def let(self, dtype: np.dtype[Any], code: str) -> Number:
        number: Number = self.declared(Number(dtype, ""))
        self.lines.append(f"{number.code} = {code};")
        return number

    def new_array(self, dtype: np.dtype[Any], size: Number, capacity: int) -> Array:
        if self.loops:
            raise Unsupported("it makes a new array inside a loop")
        self._local_bytes += capacity * dtype.itemsize
        if self._local_bytes > MAX_LOCAL_BYTES:
            raise Unsupported(f"it makes over {MAX_LOCAL_BYTES} bytes of arrays; work in place")
        name = f"v{len(self._variables)}"
        self._variables.append(f"{c_type(dtype)} {name}[{max(capacity, 1)}];")
        return Array(dtype, name, size, capacity)

    def label(self) -> str:
        self._labels += 1
        return f"at{self._labels}"

    def fail(self, kind: type[BaseException], *arguments: Any, when: str = "") -> None:
        code = zlib.crc32(repr((kind.__module__, kind.__qualname__, arguments)).encode()) or 1
        FAILURES[code] = kind, arguments
        self.lines.append(f"{when and f'if ({when}) '}return cx.fail({code}u);")

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes all that is written from now on."""
        lines, variables, local = len(self.lines), len(self._variables), self._local_bytes

        def undo() -> None:
            del self.lines[lines:], self._variables[variables:]
            self._local_bytes = local

        return undo

    def text(self, signature: str) -> str:
        lines = [
            line for item in self.lines for line in ([item] if isinstance(item, str) else item)
        ]
        inside = "".join(f"    {line}\n" for line in [" ".join(self._variables), *lines] if line)
        return f"  static __device__ __forceinline__ void {signature} {{\n{inside}  }}\n"
