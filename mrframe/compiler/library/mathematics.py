"""The `math` module. It calls the C library that CPython calls, so the bits are the same.

Where CPython has an algorithm of its own, it calls CPython's function.
"""

import math
import operator
from collections.abc import Iterable
from typing import Any

from mrframe.compiler.intrinsics import call_c, llvm, require
from mrframe.compiler.library.arithmetic import Number
from mrframe.compiler.table import implements, static

# fmt: off
_OF_ONE = (
    "exp", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc",
)
_BY_CPYTHON = {
    float: ("hypot", "cbrt", "exp2", "gamma", "lgamma", "ldexp", "remainder", "nextafter", "ulp"),
    int: ("isqrt", "lcm"),
}
# fmt: on
_MAX_FACTORS = 64  # more would rarely fit in 64 bits, and may take long


def _finite(x: float) -> float:
    """CPython has rules of its own for infinities and NaN, and raises for some."""
    require(math.isfinite(x))
    return float(x)


def _of_one(name: str) -> Any:
    return lambda x, /: _finite(call_c(float, name, _finite(x)))


def _of_two(name: str) -> Any:
    return lambda x, y, /: _finite(call_c(float, name, _finite(x), _finite(y)))


def _to_whole(name: str) -> Any:
    return lambda x, /: int(llvm(name, x) if type(x) is float else x)


for _name in _OF_ONE:
    implements(getattr(math, _name), Number)(_of_one(_name))
for _name in "pow", "atan2", "fmod":
    implements(getattr(math, _name), Number, Number)(_of_two(_name))
for _name in "floor", "ceil":
    implements(getattr(math, _name), Number)(_to_whole(_name))

implements(math.fabs, Number)(lambda x, /: abs(float(x)))
implements(math.sqrt, Number)(lambda x, /: _finite(llvm("sqrt", float(x))))
implements(math.copysign, Number, Number)(lambda x, y, /: llvm("copysign", float(x), float(y)))
implements(math.isnan, Number)(lambda x, /: x != x)
implements(math.isinf, Number)(lambda x, /: math.fabs(x) == math.inf)
implements(math.isfinite, Number)(lambda x, /: math.fabs(x) < math.inf)
implements(math.radians, Number)(lambda x, /: x * (math.pi / 180.0))
implements(math.degrees, Number)(lambda x, /: x * (180.0 / math.pi))


@implements(math.log, Number)
def _logarithm(x: float, /, *base: float) -> float:
    natural = _finite(call_c(float, "log", _finite(x)))
    require(len(base) <= 1)
    return natural / math.log(base[0]) if base else natural


@implements(math.gcd, int, int)
def _greatest_common_divisor(a: int, b: int, /) -> int:
    a, b = abs(a), abs(b)
    while b:
        a, b = b, a % b
    return a


@implements(math.isclose, Number, Number)
def _is_close(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b, relative, absolute = _finite(a), _finite(b), _finite(rel_tol), _finite(abs_tol)
    require(relative >= 0 and absolute >= 0)
    return abs(b - a) <= max(relative * max(abs(a), abs(b)), absolute)


@implements(math.modf, Number)
def _fraction_and_whole(x: float, /) -> tuple[float, float]:
    whole = llvm("trunc", _finite(x))
    return math.copysign(float(x) - whole, x), whole


@implements(math.prod, object)
def _product(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = operator.mul(start, item)
    return start


# Calls of CPython's own functions. An int stands for a pointer to an object.

_address_of = static(id)


def _new_object(value: Any) -> int:
    if type(value) is float:
        return call_c(int, "PyFloat_FromDouble", value)
    if type(value) is int:
        return call_c(int, "PyLong_FromLongLong", value)
    items = call_c(int, "PyTuple_New", len(value))
    for place, item in enumerate(value):
        call_c(None, "PyTuple_SetItem", items, place, _new_object(item))
    return items


def _call(function: Any, kind: type, arguments: tuple[Any, ...]) -> Any:
    given = _new_object(arguments)
    result = call_c(int, "PyObject_CallObject", _address_of(function), given)
    value = kind(0)
    if result:
        value = call_c(kind, "PyFloat_AsDouble" if kind is float else "PyLong_AsLongLong", result)
    error = call_c(int, "PyErr_Occurred")
    call_c(None, "PyErr_Clear")
    call_c(None, "Py_DecRef", given)
    call_c(None, "Py_DecRef", result)
    require(error == 0)
    return value


def _number(value: Any) -> Any:
    require(isinstance(value, int | float))
    return +value


def _floats(values: Iterable[Any]) -> list[float]:
    return [float(_number(value)) for value in values]


def _by_cpython(function: Any, kind: type) -> Any:
    def call(*arguments: Any) -> Any:
        numbers: tuple[Any, ...] = ()
        for argument in arguments:
            numbers += (_number(argument),)
        return _call(function, kind, numbers)

    return call


def _combinatorial(function: Any) -> Any:
    count = _by_cpython(function, int)

    def call(*arguments: int) -> int:
        require(_number(arguments[-1]) <= _MAX_FACTORS)
        return count(*arguments)

    return call


for _kind, _names in _BY_CPYTHON.items():
    for _name in _names:
        implements(getattr(math, _name), Number)(_by_cpython(getattr(math, _name), _kind))
for _function in math.factorial, math.comb, math.perm:
    implements(_function, int)(_combinatorial(_function))

implements(math.fsum, object)(lambda values, /: _call(math.fsum, float, (_floats(values),)))
implements(math.dist, object, object)(
    lambda p, q, /: _call(math.dist, float, (_floats(p), _floats(q)))
)
