"""Python's operators and numeric functions, as C++ statements.

Numba is asked for the type of every result, so the arithmetic is that of the compiled CPU loops:
integers wrap, and division by zero and an index out of bounds raise.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from mrframe.kernels.compiling.truncation import TRUNCATED
from mrframe.kernels.cuda.values import (
    BOOL,
    INT64,
    NONE,
    Array,
    Body,
    Maybe,
    Number,
    Static,
    Unsupported,
    Value,
    assignments,
    blank,
    c_type,
    cast,
    described,
    joined,
    literal,
    numba_type,
    unified,
)

# The arguments of these are first cast to the type of the result. Those that are not C++'s own are
# in numbers.cuh.
_ARITHMETIC: dict[Any, str] = {
    **dict.fromkeys([operator.add, np.add], "add({}, {})"),
    **dict.fromkeys([operator.sub, np.subtract], "subtract({}, {})"),
    **dict.fromkeys([operator.mul, np.multiply], "multiply({}, {})"),
    **dict.fromkeys([operator.and_, np.bitwise_and], "{} & {}"),
    **dict.fromkeys([operator.or_, np.bitwise_or], "{} | {}"),
    **dict.fromkeys([operator.xor, np.bitwise_xor], "{} ^ {}"),
    **dict.fromkeys([abs, np.abs, math.fabs], "magnitude({})"),
    np.minimum: "{0} <= {1} || {0} != {0} ? {0} : {1}",
    np.maximum: "{0} >= {1} || {0} != {0} ? {0} : {1}",
    operator.neg: "negate({})",
    operator.pos: "{}",
    operator.invert: "invert({})",
    operator.lshift: "u64({}) << ({} & 63)",
    operator.rshift: "{} >> ({} & 63)",
    operator.truediv: "{} / {}",
    operator.floordiv: "floor_divide({}, {})",
    operator.mod: "modulo({}, {})",
    int: "{}",
    float: "{}",
}
_DIVIDING = (operator.truediv, operator.floordiv, operator.mod)
_COMPARING = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_TESTS = {
    "isnan": "{0} != {0}",
    "isinf": "fabs({}) == infinite()",
    "isfinite": "fabs({}) < infinite()",
}
_ROUNDING = {math.floor: "floor", math.ceil: "ceil", math.trunc: "trunc", round: "rint"}
_C_MATH = """sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh
    hypot copysign erf erfc lgamma floor ceil trunc rint""".split()  # noqa: SIM905


def number(body: Body, value: Value) -> Number:
    if isinstance(value, Maybe):
        body.fail(TypeError, "expected a number, not None", when=f"!{value.present.code}")
        value = value.value
    if not isinstance(value, Number):
        raise Unsupported(f"it uses {described(value)} as a number")
    return value


def truth(body: Body, value: Value) -> Number:
    if isinstance(value, Maybe):
        return body.let(BOOL, f"{value.present.code} && {truth(body, value.value).code}")
    if value == NONE:
        return literal(False)
    value = number(body, value)
    return cast(value, BOOL) if value.known is None else literal(bool(value.known))


def _result(function: Any, *operands: Value) -> np.dtype[Any]:
    type_ = _signature(function, *operands).return_type
    return np.dtype(str(getattr(type_, "dtype", type_)))


def _signature(function: Any, *operands: Value) -> Any:
    if (found := _resolve(function, tuple(map(numba_type, operands)))) is None:
        raise Unsupported(f"{function.__name__} cannot take {', '.join(map(described, operands))}")
    return found


@cache
def _resolve(function: Any, types: tuple[Any, ...]) -> Any:
    context = cpu_target.typing_context
    with global_compiler_lock:
        context.refresh()
        try:
            return context.resolve_function_type(context.resolve_value_type(function), types, {})
        except Exception:  # Numba raises many kinds, not all of them its own
            return None


def _formula(template: str, dtype: np.dtype[Any], operands: list[Number]) -> str:
    return f"{c_type(dtype)}({template.format(*(cast(x, dtype).code for x in operands))})"


def _arithmetic(function: Any, body: Body, *values: Value) -> Value:
    if any(isinstance(value, Array) for value in values):
        return elementwise(function, body, *values)
    operands = [number(body, value) for value in values]
    dtype = _result(function, *operands)
    if function in _DIVIDING and not operands[1].known:
        body.fail(ZeroDivisionError, "division by zero", when=f"{operands[1].code} == 0")
    return body.let(dtype, _formula(_ARITHMETIC[function], dtype, operands))


def elementwise(function: Any, body: Body, *values: Value, out: Array | None = None) -> Array:
    if function not in _ARITHMETIC or function in _DIVIDING[1:]:
        raise Unsupported(f"it applies {function.__name__} to a whole array")
    values = tuple(v if isinstance(v, Array) else number(body, v) for v in values)
    first, *others = [value for value in values if isinstance(value, Array)]
    for other in others:
        if other.size != first.size:
            unequal = f"{other.size.code} != {first.size.code}"
            body.fail(ValueError, "the arrays' lengths differ", when=unequal)
    dtype = _result(function, *values)
    if out and out.dtype.kind in "iu" and dtype.kind == "f":
        raise Unsupported("it adds floats in place to an array of integers")
    out = _writable(out) if out else body.new_array(dtype, first.size, first.capacity)
    items = [Number(v.dtype, f"{v.code}[i]") if isinstance(v, Array) else v for v in values]
    result = Number(dtype, _formula(_ARITHMETIC[function], dtype, items))
    body.lines.append(for_each(out, f"{out.code}[i] = {cast(result, out.dtype).code};"))
    return out


def for_each(array: Array, statement: str) -> str:
    return f"for (i64 i = 0; i < {array.size.code}; ++i) {statement}"


def in_place(function: Any, body: Body, a: Value, b: Value) -> Value:
    if isinstance(a, Array):
        return elementwise(function, body, a, b, out=a)
    return FUNCTIONS[function](body, a, b)


def _compare(name: str, body: Body, a: Value, b: Value) -> Number:
    a, b = number(body, a), number(body, b)
    dtype = np.dtype(str(_signature(getattr(operator, name), a, b).args[0]))
    return body.let(BOOL, f"{cast(a, dtype).code} {_COMPARING[name]} {cast(b, dtype).code}")


def _is(body: Body, a: Value, b: Value) -> Number:
    if NONE not in (a, b):
        raise Unsupported("it uses `is` on something other than None")
    other = b if a == NONE else a
    return _not(body, other.present) if isinstance(other, Maybe) else literal(other == NONE)


def _not(body: Body, value: Value) -> Number:
    value = truth(body, value)
    return body.let(BOOL, f"!{value.code}") if value.known is None else literal(not value.known)


def _power(function: Any, body: Body, base: Value, exponent: Value) -> Number:
    base, exponent = number(body, base), number(body, exponent)
    dtype = _result(function, base, exponent)
    if exponent.known == 0.5:  # as LLVM does: a root is correctly rounded, and a power is not
        return _c_math("sqrt", dtype, body, base)
    if exponent.dtype.kind == "f":
        return _c_math("pow", dtype, body, base, exponent)
    base, count = cast(base, dtype), cast(exponent, INT64).code
    if exponent.known is None or exponent.known < 0:
        divisor = f"power({base.code}, magnitude({count}))" if dtype.kind == "f" else base.code
        body.fail(ZeroDivisionError, "division by zero", when=f"{count} < 0 && {divisor} == 0")
    return body.let(dtype, f"power({base.code}, {count})")


def _c_math(name: str, dtype: np.dtype[Any], body: Body, *operands: Number) -> Number:
    if dtype.kind != "f":  # NumPy's floor of an integer
        return cast(operands[0], dtype)
    arguments = ", ".join(cast(x, dtype).code for x in operands)
    return body.let(dtype, f"{name}{'f' * (dtype.itemsize == 4)}({arguments})")


def _math(name: str, function: Any, body: Body, *values: Value) -> Number:
    operands = [number(body, value) for value in values]
    return _c_math(name, _result(function, *operands), body, *operands)


def _test(template: str, body: Body, value: Value) -> Number:
    return body.let(BOOL, template.format(f"f64({number(body, value).code})"))


def _round(function: Any, body: Body, value: Value) -> Number:
    value = number(body, value)
    dtype = _result(function, value)
    return cast(_c_math(_ROUNDING[function], value.dtype, body, value), dtype)


def _extreme(sign: str, body: Body, *values: Value) -> Number:
    items = values[0] if len(values) == 1 and isinstance(values[0], tuple) else values
    best, *others = [number(body, item) for item in items]
    for other in others:
        a, b = (cast(x, unified(best, other)) for x in (best, other))
        best = body.let(a.dtype, f"{b.code} {sign} {a.code} ? {b.code} : {a.code}")
    return best


def _frexp(body: Body, value: Value) -> Value:
    value = number(body, value)
    dtype, exponent = _result(math.sqrt, value), body.let(np.dtype(np.int32), "0")
    return body.let(dtype, f"frexp(f64({value.code}), &{exponent.code})"), exponent


def _ldexp(body: Body, value: Value, exponent: Value) -> Number:
    value, exponent = number(body, value), number(body, exponent)
    code = f"ldexp(f64({value.code}), i32({exponent.code}))"
    return body.let(_result(math.ldexp, value, exponent), code)


def _convert(dtype: np.dtype[Any], body: Body, value: Value) -> Number:
    value = number(body, value)
    if isinstance(value.known, int) and dtype.kind in "iu":  # so that a divisor stays known
        return literal(np.array(value.known).astype(dtype))
    return body.let(dtype, cast(value, dtype).code)


def view(value: Number, body: Body, kind: Value) -> Number:
    dtype = np.dtype(kind.value)
    if dtype.itemsize != value.dtype.itemsize:
        raise Unsupported(f"it views {value.dtype} as {dtype}, which has another size")
    return body.let(dtype, f"bits_as<{c_type(dtype)}>({value.code})")


def _length(body: Body, value: Value) -> Number:
    return literal(len(value)) if isinstance(value, tuple) else _array(value).size


def _array(value: Value) -> Array:
    if not isinstance(value, Array):
        raise Unsupported(f"it uses {described(value)} as an array")
    return value


def _writable(array: Array) -> Array:
    if not array.writable:
        raise Unsupported("it changes an array that is a constant")
    return array


def copy(array: Array, body: Body) -> Array:
    out = body.new_array(array.dtype, array.size, array.capacity)
    body.lines.append(for_each(out, f"{out.code}[i] = {array.code}[i];"))
    return out


def _searchsorted(body: Body, array: Value, value: Value, side: Value = None) -> Number:
    array, value = _array(array), number(body, value)
    sought = cast(value, np.result_type(array.dtype, value.dtype)).code
    right = str(side == Static("right")).lower()
    return body.let(INT64, f"search_sorted({array.code}, {array.size.code}, {sought}, {right})")


def _place(body: Body, index: Value, size: Number) -> str:
    index = number(body, index)
    if index.dtype.kind == "f":
        raise Unsupported("it uses a float as an index")
    if index.known is not None and size.known and -size.known <= index.known < size.known:
        return str(index.known % size.known)
    signed = cast(index, INT64).code
    place = body.let(INT64, f"{signed} + ({index.code} < 0 ? {size.code} : 0)").code
    body.fail(IndexError, "index is out of bounds", when=f"u64({place}) >= u64({size.code})")
    return place


def get_item(body: Body, owner: Value, index: Value) -> Value:
    if isinstance(index, Static) and isinstance(index.value, slice):
        return _slice(body, owner, index.value)
    if not isinstance(owner, tuple):
        place = _place(body, index, _array(owner).size)
        return body.let(owner.dtype, "0" if owner.counters else f"{owner.code}[{place}]")
    place = _place(body, index, literal(len(owner)))
    if place.isdigit():
        return owner[int(place)]
    chosen = body.declared(blank(reduce(joined, owner)))
    for k, item in enumerate(owner):
        copies = " ".join(f"{to.code} = {code};" for to, code in assignments(chosen, item))
        body.lines.append(f"if ({place} == {k}) {{ {copies} }}")
    return chosen


def _slice(body: Body, owner: Value, bounds: slice) -> Value:
    ends = [None if end == NONE else number(body, end) for end in (bounds.start, bounds.stop)]
    known = slice(*(None if end is None else end.known for end in ends))
    fixed = all(end is None or end.known is not None for end in ends)
    if bounds.step is not None or (isinstance(owner, tuple) and not fixed):
        raise Unsupported("it takes a slice with a step, or of a tuple between variables")
    if isinstance(owner, tuple):
        return tuple(owner[known])
    size, capacity = _array(owner).size, owner.capacity
    if fixed and size.known is not None:
        taken = range(size.known)[known]
        start, size, capacity = str(taken.start), literal(len(taken)), len(taken)
    else:
        start, stop = (
            body.let(INT64, f"slice_end(i64({end.code}), {size.code})").code if end else default
            for end, default in zip(ends, ("0", size.code), strict=True)
        )
        size = body.let(INT64, f"{stop} > {start} ? {stop} - {start} : 0")
    return replace(owner, code=f"({owner.code} + {start})", size=size, capacity=capacity)


def set_item(body: Body, owner: Value, index: Value, value: Value) -> None:
    array = _writable(_array(owner))
    place, stored = _place(body, index, array.size), number(body, value)
    if array.dtype.kind in "iu" and stored.dtype.kind == "f":
        body.fail(ValueError, TRUNCATED, when=f"floor({stored.code}) != {stored.code}")
    code = cast(stored, array.dtype).code
    line = "{}.add({}, {});" if array.counters else "{}[{}] = {};"
    body.lines.append(line.format(array.code, place, code))


_SCALAR_TYPES = {np.dtype(letter) for letter in "?bhilBHILfd"}
FUNCTIONS: dict[Any, Callable[..., Value]] = {
    **{function: partial(_arithmetic, function) for function in _ARITHMETIC},
    **{
        getattr(operator, f"i{name.rstrip('_')}"): partial(in_place, getattr(operator, name))
        for name in ("add", "sub", "mul", "and_", "or_", "xor")
    },
    **{getattr(operator, name): partial(_compare, name) for name in _COMPARING},
    **{
        function: partial(_math, name, function)
        for name in _C_MATH
        for function in (getattr(math, name, None), getattr(np, name, None))
        if function is not None
    },
    **{getattr(home, n): partial(_test, _TESTS[n]) for n in _TESTS for home in (math, np)},
    **{function: partial(_round, function) for function in _ROUNDING},
    **{function: partial(_power, function) for function in (operator.pow, pow, math.pow)},
    **{dtype.type: partial(_convert, dtype) for dtype in _SCALAR_TYPES},
    bool: truth,
    operator.not_: _not,
    operator.is_: _is,
    operator.is_not: lambda body, a, b: _not(body, _is(body, a, b)),
    min: partial(_extreme, "<"),
    max: partial(_extreme, ">"),
    divmod: lambda body, a, b: tuple(_arithmetic(f, body, a, b) for f in _DIVIDING[1:]),
    len: _length,
    math.frexp: _frexp,
    math.ldexp: _ldexp,
    np.searchsorted: _searchsorted,
}
