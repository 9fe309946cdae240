"""Numbers as text, and the three ways to fill a template: f-strings, `format` and `%`."""

import operator
import re
import string
from types import NoneType
from typing import Any

from mrframe.compiler.intrinsics import (
    R,
    allocate,
    byte,
    call_c,
    known,
    put_byte,
    require,
)
from mrframe.compiler.library.arithmetic import Number
from mrframe.compiler.library.text import between, concatenated
from mrframe.compiler.library.text_methods import padding
from mrframe.compiler.table import implements, static
from mrframe.compiler.values import Bailout, NotCompilable

_SPEC = re.compile(r"(?:(.)?([<>^]))?([+ ]?)(0?)(\d{0,4})(?:\.(\d{1,2}))?([sdfeg%]?)")
_PERCENT = re.compile(r"%([-0]?)(\d*)(\.\d+)?([sdfeg%])")
_ADD_POINT_ZERO = 2  # a flag of CPython's
_LONGEST_FLOAT = 512

implements(str, str)(lambda text, /: text)


@implements(repr, Number)
@implements(str, Number)
def _number_as_text(number: float, /) -> str:
    if type(number) is bool:
        return "True" if number else "False"
    if type(number) is float:
        return _float_as_text(number, "r", 0, _ADD_POINT_ZERO)
    rest, start = abs(int(number)), allocate(20) + 20
    while True:
        start -= 1
        put_byte(start, ord("0") + rest % 10)
        rest //= 10
        if rest == 0:
            break
    put_byte(start - 1, ord("-"))
    return between(start - (number < 0), R.top)


def _float_as_text(number: float, code: str, precision: int, flags: int = 0) -> str:
    start = stop = allocate(_LONGEST_FLOAT)
    digits = call_c(int, "PyOS_double_to_string", number, ord(code), precision, flags, 0)
    require(digits != 0)
    while character := byte(digits + stop - start):
        put_byte(stop, character)
        stop += 1
    call_c(None, "PyMem_Free", digits)
    R.top = stop
    return between(start, stop)


@static
def _parsed_spec(spec: str, kind: type) -> tuple[str, str, str, int, int | None, str]:
    """The fill, alignment ("=" for zeros after the sign), sign, width, precision and type."""
    if found := _SPEC.fullmatch(spec):
        fill, align, sign, zero, width, digits, code = found.groups()
        try:
            format(kind(), spec)
        except (TypeError, ValueError):
            raise Bailout from None
        if not ((zero and (align or kind is str)) or (digits and not code and kind is float)):
            align = "=" if zero else align or "><"[kind is str]
            precision = int(digits) if digits else None
            return fill or " ", align, sign, int(width or 0), precision, code
    raise NotCompilable(f"it uses the format {spec!r}")


@implements(format, str | Number | NoneType)
def _formatted(value: Any, spec: str = "", /) -> str:
    if known(spec, "a format") == "":
        return str(value)
    fill, align, sign, width, precision, code = _parsed_spec(spec, type(value))
    if type(value) is str:
        text = value if precision is None else value[:precision]
    elif code in ("", "d"):
        text = str(+value)
    elif code == "%":
        text = _float_as_text(float(value) * 100, "f", 6 if precision is None else precision) + "%"
    else:
        text = _float_as_text(float(value), code, 6 if precision is None else precision)
    if sign and not text.startswith("-"):
        text = sign + text
    if width == 0:
        return text
    if align == "=":
        return f" {text[1:].zfill(width - 1)}" if text.startswith(" ") else text.zfill(width)
    room = padding(text, width, fill)
    before = len(room) * "<^>".index(align) // 2
    return f"{room[:before]}{text}{room[before:]}"


@static
def _parsed_braces(template: str) -> tuple[tuple[str, int | None, str], ...]:
    """Each literal, and the number and the format of the field after it."""
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError:
        raise Bailout from None
    names = [name for _, name, _, _ in pieces if name is not None]
    simple = not any(conversion or "{" in (spec or "") for _, _, spec, conversion in pieces)
    if not simple or (any(names) and not all(map(str.isdecimal, names))):
        raise NotCompilable(f"it uses the template {template!r}")
    numbers = iter(int(name or number) for number, name in enumerate(names))
    return tuple((text, None if n is None else next(numbers), s or "") for text, n, s, _ in pieces)


@implements(str.format, str)
def _fill_braces(template: str, /, *values: Any) -> str:
    parts: tuple[str, ...] = ()
    for text, number, spec in _parsed_braces(known(template, "a template")):
        parts += (text,) if number is None else (text, format(values[number], spec))
    return concatenated(parts)


@static
def _parsed_percents(template: str) -> tuple[str, tuple[str, ...]]:
    """The same template for `str.format`, and each field's type."""

    def field(found: re.Match[str]) -> str:
        flag, width, precision, code = found.groups()
        if code == "%" and found[0] == "%%":
            return "%"
        if code == "%" or (code == "d" and precision) or (code == "s" and flag == "0"):
            raise NotCompilable(f"it uses the template {template!r}")
        codes.append(code)
        return f"{{:{({'-': '<', '': '>'}).get(flag, flag)}{width}{precision or ''}{code}}}"

    codes: list[str] = []
    if "%" in _PERCENT.sub("", template):
        raise NotCompilable(f"it uses the template {template!r}")
    return _PERCENT.sub(field, template.replace("{", "{{").replace("}", "}}")), tuple(codes)


@implements(operator.mod, str)
def _fill_percents(template: str, given: Any) -> str:
    braces, codes = _parsed_percents(known(template, "a template"))
    values: tuple[Any, ...] = ()
    for code, value in zip(codes, given if type(given) is tuple else (given,), strict=True):
        require(code == "s" or isinstance(value, Number))
        values += (str(value) if code == "s" else int(value) if code == "d" else value,)
    return braces.format(*values)
