"""The operators on ints, floats and bools. An int that would pass 64 bits bails out."""

import math
import operator
from typing import Any

from mrframe.compiler.intrinsics import call_c, convert, llvm, require
from mrframe.compiler.table import MACHINE, Intrinsic, implements, intrinsic
from mrframe.compiler.translator import Translator
from mrframe.compiler.values import INT_MIN, Scalar, Value, scalar_kind

Number = int | float
EXACT = 1 << 53  # every int up to here is a float


def _checked(name: str) -> Any:
    def emit(t: Translator, a: Value, b: Value) -> Scalar:
        e, arguments = t.emitter, [f"i64 {t.emitter.integer(value)}" for value in (a, b)]
        both = e.value(e.call("{i64, i1}", f"llvm.{name}.with.overflow.i64", *arguments))
        e.require(e.value(f"xor i1 {e.value(f'extractvalue {{i64, i1}} {both}, 1')}, true"))
        return e.scalar(int, f"extractvalue {{i64, i1}} {both}, 0")

    return Intrinsic(emit)


def _on_ints(instruction: str, result: type = int) -> Any:
    def emit(t: Translator, a: Value, b: Value) -> Scalar:
        e = t.emitter
        return e.scalar(result, f"{instruction} i64 {e.integer(a)}, {e.integer(b)}")

    return Intrinsic(emit)


def _on_bools(instruction: str) -> Any:
    def emit(t: Translator, a: Value, b: Value) -> Scalar:
        e = t.emitter
        return e.scalar(bool, f"{instruction} i1 {e.operand(a)}, {e.operand(b)}")

    return Intrinsic(emit)


def _on_floats(instruction: str, result: type = float) -> Any:
    def emit(t: Translator, a: Value, b: Value) -> Scalar:
        return t.emitter.scalar(result, f"{instruction} double {_real(t, a)}, {_real(t, b)}")

    return Intrinsic(emit)


def _real(t: Translator, value: Value) -> str:
    if scalar_kind(value) is float:
        return t.emitter.operand(value)
    return t.emitter.value(f"sitofp i64 {t.emitter.integer(value)} to double")


def _exactly(test: Any) -> Any:
    """Python compares an int with a float by their exact values."""
    return lambda a, b: test(exact_float(a), exact_float(b))


def exact_float(x: float) -> float:
    if type(x) is int:
        require(-EXACT <= x <= EXACT)
    return float(x)


for _function, _name in (operator.add, "add"), (operator.sub, "sub"), (operator.mul, "mul"):
    implements(_function, int, int)(_checked(f"s{_name}"))
    implements(_function, Number, Number)(_on_floats(f"f{_name}"))
    MACHINE[_function] = _on_ints(_name)
MACHINE[operator.floordiv], MACHINE[operator.mod] = _on_ints("sdiv"), _on_ints("srem")  # truncate
MACHINE[operator.lshift], MACHINE[operator.rshift] = _on_ints("shl"), _on_ints("ashr")

for _function, _name in (operator.and_, "and"), (operator.or_, "or"), (operator.xor, "xor"):
    implements(_function, bool, bool)(_on_bools(_name))
    implements(_function, int, int)(_on_ints(_name))

for _name in "eq", "ne", "lt", "le", "gt", "ge":
    _function, _signed = getattr(operator, _name), "s" * (_name not in ("eq", "ne"))
    implements(_function, int, int)(_on_ints(f"icmp {_signed}{_name}", bool))
    _ordered = "u" if _name == "ne" else "o"
    implements(_function, float, float)(_on_floats(f"fcmp {_ordered}{_name}", bool))
    implements(_function, Number, Number)(_exactly(_function))

_divide = _on_floats("fdiv")
_to_float: Any = Intrinsic(lambda t, x: Scalar(float, (_real(t, x),)))
implements(float, Number)(_to_float)


@implements(operator.index, int)
@implements(int, int)
def _to_int(x: int, /) -> int:
    return x + 0


@implements(math.trunc, Number)
@implements(int, float)
def _truncated(x: float, /) -> int:
    if type(x) is not float:
        return int(x)
    require(abs(x) < 2.0**63)
    return convert("fptosi", x, int)


@implements(operator.pos, Number)
def _positive(x: float) -> float:
    return x if type(x) is float else int(x)


implements(operator.neg, int)(lambda x: operator.sub(0, x))
implements(operator.neg, float)(
    intrinsic(lambda t, x: t.emitter.scalar(float, f"fneg double {t.emitter.operand(x)}"))
)


@implements(operator.invert, int)
def _inverted(x: int) -> int:
    return -1 - x


@implements(abs, Number)
def _absolute(x: float, /) -> float:
    if type(x) is float:
        return llvm("fabs", x)
    return -x if x < 0 else +x


@implements(operator.lshift, int, int)
def _shifted_left(x: int, by: int) -> int:
    require(0 <= by < 63)
    return operator.mul(x, 1 << by)


@implements(operator.rshift, int, int)
def _shifted_right(x: int, by: int) -> int:
    require(by >= 0)
    return x >> min(int(by), 63)


@implements(operator.truediv, Number, Number)
def _quotient(a: float, b: float) -> float:
    require(b != 0)
    if isinstance(a, int) and isinstance(b, int):  # rounded once, not three times
        return _divide(exact_float(a), exact_float(b))
    return _divide(a, b)


@implements(divmod, int, int)
def _divide_ints(a: int, b: int, /) -> tuple[int, int]:
    require(b != 0 and (b != -1 or a != INT_MIN))
    quotient, rest = a // b, a % b
    return (quotient - 1, rest + b) if rest != 0 and (rest ^ b) < 0 else (quotient, rest)


@implements(divmod, Number, Number)
def _divide_floats(a: float, b: float, /) -> tuple[float, float]:
    a, b = float(a), float(b)
    rest = math.fmod(a, b)
    quotient = (a - rest) / b
    if rest == 0:
        rest = math.copysign(0.0, b)
    elif (rest < 0) != (b < 0):
        quotient, rest = quotient - 1, rest + b
    require(abs(quotient) < 2.0**50)  # so it is within a quarter of the whole number meant
    return (llvm("rint", quotient) if quotient != 0 else math.copysign(0.0, a / b)), rest


@implements(operator.floordiv, Number, Number)
def _floor_quotient(a: float, b: float) -> float:
    if type(a) is float or type(b) is float:
        near = a / b
        whole = llvm("floor", near)
        if whole != near and abs(near) < 2.0**50:  # rounding has crossed no whole number
            return whole
    return divmod(a, b)[0]


@implements(operator.mod, Number, Number)
def _remainder(a: float, b: float) -> float:
    return divmod(a, b)[1]


@implements(pow, Number, Number)
@implements(operator.pow, Number, Number)
def _power(base: float, exponent: float, /) -> float:
    if not (isinstance(base, int) and isinstance(exponent, int)) or exponent < 0:
        return math.pow(base, exponent)
    result, base, exponent = 1, int(base), int(exponent)
    while exponent:
        if exponent & 1:
            result = operator.mul(result, base)
        exponent >>= 1
        if exponent:
            base = operator.mul(base, base)
    return result


@implements(round, Number)
def _rounded(number: float, ndigits: int | None = None) -> float:
    if type(number) is not float:
        require(ndigits is None or operator.index(ndigits) >= 0)
        return int(number)
    if ndigits is None:
        return int(llvm("rint", number))
    require(0 <= operator.index(ndigits) <= 15)
    scale = float(operator.pow(10, ndigits) + 0)
    scaled = number * scale
    whole = llvm("rint", scaled)
    if abs(scaled) < 2.0**50 and abs(scaled - whole) != 0.5:
        return whole / scale
    # The product may have been rounded to this tie. Only the number's exact digits can tell.
    require(math.isfinite(number))
    digits = call_c(int, "PyOS_double_to_string", number, ord("f"), int(ndigits), 0, 0)
    require(digits != 0)
    result = call_c(float, "PyOS_string_to_double", digits, 0, 0)
    call_c(None, "PyMem_Free", digits)
    return result
