"""The `math` module. It calls the C library that CPython calls, so the bits are the same."""

import math
from typing import Any

from mrframe.compiler.intrinsics import call_c, llvm, require
from mrframe.compiler.library.arithmetic import Number
from mrframe.compiler.table import implements

# fmt: off
_OF_ONE = (
    "exp", "expm1", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc",
)
# fmt: on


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
