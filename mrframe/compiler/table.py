"""The table of the functions, methods and operators that can be compiled."""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import BuiltinMethodType, ModuleType
from typing import Any, NamedTuple, TypeVar

from mrframe.compiler.bytecode import OPERATORS, Syntax
from mrframe.compiler.values import Value

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Intrinsic:
    """A function that runs during translation. It gets the translator, and then its arguments."""

    function: Callable[..., Value]


class Entry(NamedTuple):
    """What stands in for a function, when its first arguments have these forms."""

    forms: tuple[Any, ...]  # for each, a type or a union: Python's for constants, or a `Struct`
    implementation: Any
    last: bool


TABLE: dict[Any, list[Entry]] = {}
# These are never called on constants while translating, as others are.
NOT_FOLDED: set[Any] = {operator.iadd, list.append, list.extend, range, slice, *Syntax}
NOT_FOLDED.add(operator.itemgetter.__call__)
# The library's own arithmetic on ints wraps, as addresses need no check.
MACHINE: dict[Any, Intrinsic] = {}

_GROWING = {pow, operator.pow, operator.mul, operator.lshift, str.ljust, str.rjust, str.zfill}
_GROWING |= {math.factorial, math.comb, math.perm}
_FOLDED_SIZE = 1 << 10
_SYMBOLS = {function: symbol for symbol, function in OPERATORS.items()}
_SYMBOLS |= {operator.getitem: "indexing", operator.contains: "in", iter: "a loop"}


def implements(function: Any, *forms: Any, last: bool = False) -> Callable[[F], F]:
    """Add an entry. The first that fits is used, and one that is `last` comes after the others."""

    def register(implementation: F) -> F:
        TABLE.setdefault(function, []).append(Entry(forms, implementation, last))
        TABLE[function].sort(key=operator.attrgetter("last"))
        return implementation

    return register


def intrinsic(function: Callable[..., Value]) -> Callable[..., Any]:
    return Intrinsic(function)  # type: ignore[return-value]


def static(function: Callable[..., Value]) -> Callable[..., Any]:
    """Mark a function that rearranges values while translating, and emits no code."""
    return intrinsic(lambda _, *arguments: function(*arguments))


def is_folded(function: Any, constants: tuple[Any, ...]) -> bool:
    """Whether to make this call while translating, though no record may ever come to it."""
    is_large = any(type(value) is int and abs(value) > _FOLDED_SIZE for value in constants)
    return function not in NOT_FOLDED and not (is_large and function in _GROWING)


def is_listed(function: Any) -> bool:
    try:
        return function in TABLE
    except TypeError:
        return False


def unbound(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """The function inside a partial or a built-in type's method, and the arguments bound to it."""
    if type(function) is partial:
        return function.func, function.args, function.keywords
    if type(function) is operator.itemgetter:
        return operator.itemgetter.__call__, (function.__reduce__()[1],), {}
    owner = getattr(function, "__self__", None)
    if isinstance(function, BuiltinMethodType) and not isinstance(owner, ModuleType | type | None):
        return getattr(type(owner), function.__name__, None), (owner,), {}
    return None


def unwrapped(value: Any) -> Any:
    """A broadcast's value, which never changes, or else the object itself."""
    return value.value if getattr(type(value), "_holds_a_constant", False) is True else value


def name_of(function: Any) -> str:
    """As a message names it."""
    if isinstance(function, Syntax):
        return function.value
    if is_listed(function) and function in _SYMBOLS:
        return _SYMBOLS[function]
    name, module = getattr(function, "__qualname__", None), getattr(function, "__module__", None)
    if name is None:
        return type(function).__name__
    return f"{module}.{name}" if module in sys.stdlib_module_names - {"builtins"} else str(name)
