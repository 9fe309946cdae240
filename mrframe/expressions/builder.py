"""`mr.c`, `mr.lit` and `mr.when`: the operators and methods with which users write expressions."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.datatypes import parse_type
from mrframe.errors import UsageError
from mrframe.expressions.arrow import imported, require_scalar_function
from mrframe.expressions.tree import AND, NOT, OR, Call, ColumnRef, ComputedName, Literal, Node

TIME_UNITS = (
    *("year", "quarter", "month", "week", "day"),
    *("hour", "minute", "second", "millisecond", "microsecond"),
)
# In a regular expression: an escape, a class of characters, or the start of a capturing group.
_REGEX_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^\]])*\]|(\((?:\?P?<(\w+)>|(?!\?)))")


def _operator(function: str, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def apply(self: Expr, other: Any) -> Expr:
        return _call(function, other, self) if reflected else _call(function, self, other)

    return apply


class Expr:
    """A value for each row of a Frame, computed from its columns. `mr.c` and `mr.lit` make one.

    >>> (c.price * (1 - c.discount) > 100) & c.city.str.starts_with("S")
    ((price * (1 - discount)) > 100) & starts_with(city, pattern='S')
    """

    __array_ufunc__ = None  # so that a NumPy number on the left leaves the operator to this class

    def __init__(self, node: Node) -> None:
        self._node = node

    __add__, __radd__ = _operator("add_checked"), _operator("add_checked", reflected=True)
    __sub__ = _operator("subtract_checked")
    __rsub__ = _operator("subtract_checked", reflected=True)
    __mul__ = _operator("multiply_checked")
    __rmul__ = _operator("multiply_checked", reflected=True)
    __truediv__, __rtruediv__ = _operator("true_divide"), _operator("true_divide", reflected=True)
    __floordiv__ = _operator("floor_divide")
    __rfloordiv__ = _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("floor_modulo"), _operator("floor_modulo", reflected=True)
    __pow__, __rpow__ = _operator("exponentiate"), _operator("exponentiate", reflected=True)
    __and__, __rand__ = _operator(AND), _operator(AND, reflected=True)
    __or__, __ror__ = _operator(OR), _operator(OR, reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _call("equal", self, _not_none(other, "==", "x.is_null()"))

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _call("not_equal", self, _not_none(other, "!=", "~x.is_null()"))

    __hash__ = None  # type: ignore[assignment]

    def __neg__(self) -> Expr:
        return _call("negate_checked", self)

    def __abs__(self) -> Expr:
        return _call("abs_checked", self)

    def __invert__(self) -> Expr:
        return _call(NOT, self)

    def __bool__(self) -> NoReturn:
        raise UsageError(
            f"{self} is not true or false until a job runs. Use & | ~ for and, or and not, with "
            "brackets round each comparison; x.between(a, b) for a <= x <= b; and x.isin for in"
        )

    def is_null(self) -> Expr:
        """Whether the value is missing. NaN is a value."""
        return _call("is_null", self)

    def is_nan(self) -> Expr:
        """Whether the value is NaN."""
        return _call("is_nan", self)

    def isin(self, values: Iterable[Any]) -> Expr:
        """Whether the value is one of these constants. Null gives null, unless None is listed."""
        try:
            if isinstance(values, str | bytes):
                raise TypeError("it is one text")
            if not isinstance(values, pa.Array):
                values = pa.array(values if hasattr(values, "dtype") else _listed(values))
        except (TypeError, ValueError, ArithmeticError, pa.ArrowException) as error:
            raise UsageError(f"isin takes a list of constants of one type: {error}") from None
        return _call("isin", self, values=values)

    def between(self, low: Any, high: Any) -> Expr:
        """Whether low <= the value <= high."""
        return _call(AND, _call("greater_equal", self, low), _call("less_equal", self, high))

    def fill_null(self, value: Any) -> Expr:
        """That value in place of each null."""
        return _call("coalesce", self, value)

    def cast(self, type: Any, *, strict: bool = True) -> Expr:
        """The value in another type. One that does not fit fails the job, or else becomes null."""
        return _call("convert" if strict else "try_convert", self, type=parse_type(type))

    def field(self, name: str) -> Expr:
        """One field of a struct."""
        return _call("struct_field", self, indices=[_text(name, "field")])

    def call(self, function: str, /, *arguments: Any, **options: Any) -> Expr:
        """A scalar function of `pyarrow.compute`, as in `x.call("round", ndigits=2)`."""
        require_scalar_function(function)
        if function == "cast":
            raise UsageError("write x.cast(type) to cast")
        if (arity := pc.get_function(function).arity) not in (..., 1 + len(arguments)):
            raise UsageError(f"{function} takes {arity} arguments, not {1 + len(arguments)}")
        if function == "is_in":
            return self.isin(options.get("value_set", 0)).fill_null(False)
        if options and not pc.get_function(function)._doc.options_class:
            raise UsageError(f"{function} takes no options")
        return _call(function, self, *arguments, **options)

    @property
    def str(self) -> TextMethods:
        """The methods for text."""
        return TextMethods(self)

    @property
    def dt(self) -> TimeMethods:
        """The methods for dates and timestamps."""
        return TimeMethods(self)

    def __repr__(self) -> Any:
        return self._node.text


class TextMethods:
    """`Expr.str`. Positions count characters, and regular expressions are RE2's."""

    def __init__(self, text: Expr) -> None:
        self._text = text

    def contains(self, pattern: str, *, regex: bool = False) -> Expr:
        """Whether the text has `pattern` in it."""
        function = "match_substring_regex" if regex else "match_substring"
        return _call(function, self._text, pattern=_text(pattern, "contains"))

    def starts_with(self, prefix: str) -> Expr:
        """As `str.startswith`."""
        return _call("starts_with", self._text, pattern=_text(prefix, "starts_with"))

    def ends_with(self, suffix: str) -> Expr:
        """As `str.endswith`."""
        return _call("ends_with", self._text, pattern=_text(suffix, "ends_with"))

    def lower(self) -> Expr:
        """As `str.lower`."""
        return _call("lower", self._text)

    def upper(self) -> Expr:
        """As `str.upper`."""
        return _call("upper", self._text)

    def len(self) -> Expr:
        """The number of characters."""
        return _call("length", self._text)

    def slice(self, start: int = 0, stop: int | None = None) -> Expr:
        """As `text[start:stop]`."""
        if not all(hasattr(end, "__index__") for end in (start, stop or 0)):
            raise UsageError(f"slice takes positions, not {start!r} and {stop!r}")
        ends = {"start": start} | ({} if stop is None else {"stop": stop})
        ends = {name: max(-(2**62), min(int(end), 2**62)) for name, end in ends.items()}
        return _call("utf8_slice_codeunits", self._text, **ends)

    def split(self, separator: str | None = None) -> Expr:
        """A list of texts, as `str.split` gives."""
        if separator is None:
            return _call("split_words", self._text)
        return _call("split_pattern", self._text, pattern=_text(separator, "split", empty=False))

    def replace(self, old: str, new: str, *, regex: bool = False) -> Expr:
        r"""With every `old` replaced. With `regex`, `\1` in `new` is the first group."""
        function = "replace_substring_regex" if regex else "replace_substring"
        old, new = _text(old, "replace", empty=False), _text(new, "replace")
        return _call(function, self._text, pattern=old, replacement=new)

    def extract(self, pattern: str, group: int | str | None = None) -> Expr:
        """What a group of the first match holds, by its number or name; null if nothing matches.

        Unless one is chosen, several groups give a struct, with a field for each.
        """
        names: list[str] = []

        def named(part: re.Match[str]) -> str:  # Arrow takes no group that lacks a name
            if part[1] is None:
                return part[0]
            names.append(part[2] or f"group_{len(names) + 1}")
            return f"(?P<{names[-1]}>"

        inner = _REGEX_PART.sub(named, _text(pattern, "extract"))
        if group == 0 or (group is None and not names):
            return _call("extract_regex", self._text, pattern=f"(?P<_>{inner})").field("_")
        groups = _call("extract_regex", self._text, pattern=inner)
        if group is None:
            return groups if len(names) > 1 else groups.field(names[0])
        name = names[group - 1] if isinstance(group, int) and 0 < group <= len(names) else group
        if name not in names:
            raise UsageError(f"the pattern {pattern!r} has no group {group!r}")
        return groups.field(str(name))

    def to_datetime(self, format: str | None = None, *, strict: bool = True) -> Expr:
        """A timestamp, from ISO 8601 or a format of `strptime`'s. With `%z` it is in UTC.

        Text that does not fit fails the job, or else becomes null.
        """
        if format is None:
            return self._text.cast(pa.timestamp("us"), strict=strict)
        if "%f" in re.sub("%%|:%S[.,]%f", "", _text(format, "to_datetime")):
            raise UsageError(f"%f must follow :%S and a point or a comma, unlike in {format!r}")
        return _call("to_datetime", self._text, format=format, strict=bool(strict))


class TimeMethods:
    """`Expr.dt`. A timestamp that has a zone goes by that zone's clock."""

    def __init__(self, time: Expr) -> None:
        self._time = time

    def truncate(self, unit: str) -> Expr:
        """The start of its year, quarter, month, week (on Monday), day, hour, minute or second."""
        if unit not in TIME_UNITS:
            raise UsageError(f"truncate takes one of {', '.join(TIME_UNITS)}, not {unit!r}")
        return _call("truncate", self._time, unit=unit)

    def year(self) -> Expr:
        """The year, as an integer."""
        return _call("year", self._time)

    def month(self) -> Expr:
        """From 1 to 12."""
        return _call("month", self._time)

    def day(self) -> Expr:
        """The day of the month, from 1."""
        return _call("day", self._time)

    def hour(self) -> Expr:
        """From 0 to 23."""
        return _call("hour", self._time)

    def minute(self) -> Expr:
        """From 0 to 59."""
        return _call("minute", self._time)

    def second(self) -> Expr:
        """From 0 to 59."""
        return _call("second", self._time)

    def weekday(self) -> Expr:
        """From 0 for Monday to 6 for Sunday."""
        return _call("day_of_week", self._time)

    def date(self) -> Expr:
        """The date, without its time of day."""
        return _call("date", self._time)


class When:
    """A condition that waits for its value."""

    def __init__(self, *earlier: Node) -> None:
        self._earlier = earlier

    def then(self, value: Any) -> Then:
        """The value where the condition is true, and no earlier one is."""
        return Then(Call("when", [*self._earlier, node_of(value), Literal(pa.NA)]))

    def __repr__(self) -> str:
        return f"when({self._earlier[-1]}), which lacks its then()"


class Then(Expr):
    """A choice by conditions, which is null where none is true."""

    def when(self, condition: Any) -> When:
        """Add a branch."""
        return When(*self._node.arguments[:-1], node_of(condition))

    def otherwise(self, value: Any) -> Expr:
        """The value where no condition is true."""
        return Expr(Call("when", [*self._node.arguments[:-1], node_of(value)]))


class ColumnFactory:
    """`mr.c`: `c.price` and `c["any name"]` are columns."""

    __iter__ = None  # or Python would iterate by indexing

    def __getattr__(self, name: str) -> Expr:
        if name.startswith(("__", "_repr_", "_ipython_")):  # protocols' probes
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> Expr:
        return Expr(ColumnRef(_text(name, "mr.c[]")))

    def __repr__(self) -> str:
        return "mr.c"


c = ColumnFactory()


def lit(value: Any) -> Expr:
    """A constant, as an expression."""
    return Expr(node_of(value))


def when(condition: Any) -> When:
    """Start a choice, as in `when(c.x > 0).then(c.x).otherwise(0)`.

    A branch is computed only for the rows that take it. A null condition is not true.
    """
    return When(node_of(condition))


def col(name: str) -> pc.Expression:
    """A column, as an Arrow expression: for `pyarrow.compute`'s functions, which take no other."""
    if not isinstance(name, str):
        raise UsageError(f"col takes a column's name, not {name!r}")
    return pc.field(name)


def is_expression(value: Any) -> bool:
    return isinstance(value, Expr | pc.Expression)


def node_of(value: Any, *, constant: bool = True) -> Node:
    """The tree of an expression, ours or Arrow's, or if that is allowed, of a constant."""
    try:
        if isinstance(value, Expr):
            return value._node
        if isinstance(value, pc.Expression):
            return imported(value)
        if constant and not pa.types.is_nested((scalar := _scalar(value)).type):
            return Literal(scalar)
    except UsageError:
        raise
    except (TypeError, ValueError, OverflowError, pa.ArrowException):
        pass
    raise UsageError(f"expected an expression such as mr.c.x > 0, not {value!r}")


def name_of(column: Any) -> str | None:
    """A column's name, or a `ComputedName` for any other expression. None for anything else."""
    if not is_expression(column):
        return column if isinstance(column, str) else None
    node = node_of(column)
    return node.name if isinstance(node, ColumnRef) else ComputedName.of(node)


def _call(function: str, /, *arguments: Any, **options: Any) -> Expr:
    return Expr(Call(function, list(map(node_of, arguments)), **options))


def _scalar(value: Any) -> pa.Scalar:
    if isinstance(value, np.datetime64):
        return pa.array(np.array([value]))[0]
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return pa.scalar(value, pa.uint64()) if 0 < value < 2**64 else pa.scalar(Decimal(value))
    if isinstance(value, Decimal) and not value.is_finite():
        return pa.scalar(float(value))
    return value if isinstance(value, pa.Scalar) else pa.scalar(value)


def _listed(values: Iterable[Any]) -> list[Any]:
    """A set is sorted, so that its text is the same in every process."""
    items = sorted(values, key=repr) if isinstance(values, set | frozenset) else list(values)
    if any(isinstance(v, Decimal) or (isinstance(v, int) and abs(v) >= 2**63) for v in items):
        return [Decimal(str(v)) if isinstance(v, int | float) else v for v in items]
    if any(isinstance(item, datetime) for item in items):  # or Arrow may cut them all to dates
        return [datetime.combine(v, time()) if type(v) is date else v for v in items]
    return items


def _not_none(value: Any, operator: str, instead: str) -> Any:
    if value is None:
        raise UsageError(f"x {operator} None is never true; write {instead}")
    return value


def _text(value: Any, method: str, *, empty: bool = True) -> str:
    if not isinstance(value, str) or not (value or empty):
        raise UsageError(f"{method} takes text{' that is not empty' * (not empty)}, not {value!r}")
    return value
