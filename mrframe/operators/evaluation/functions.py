"""Call a function of an expression by its name."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mrframe.algebra.categories import OrderedCategories, value_type
from mrframe.expressions.arrow import ArrowOptions
from mrframe.expressions.tree import COMPARISONS
from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation import (
    arithmetic,
    arrow_functions,
    casts,
    comparisons,
    decimal_arithmetic,
    texts,
    times,
)
from mrframe.operators.evaluation.values import Value, as_array

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(comparisons.compare, name) for name in COMPARISONS},
    **{name: partial(arithmetic.basic, name) for name in decimal_arithmetic.OPERATIONS},
    "true_divide": arithmetic.true_divide,
    "divide_checked": arithmetic.arrow_divide,
    "floor_divide": partial(arithmetic.floor_division, remainder=False),
    "floor_modulo": partial(arithmetic.floor_division, remainder=True),
    "exponentiate": arithmetic.exponentiate,
    "negate_checked": arithmetic.negate,
    "is_in": comparisons.is_in,
    "isin": comparisons.isin,
    "has_key": lambda column, keys: keys.contains(column),
    "convert": casts.convert,
    "try_convert": casts.try_convert,
    "lower": partial(texts.with_case, method="lower"),
    "upper": partial(texts.with_case, method="upper"),
    "length": texts.length,
    "split_words": texts.split_words,
    "to_datetime": times.to_datetime,
    "truncate": times.truncate,
    "date": times.date,
}


def call(function: str, values: Sequence[Value], options: Mapping[str, Any]) -> Value:
    """The result is a constant if all the values are. Raises `pa.ArrowException`."""
    if values and all(isinstance(value, pa.Scalar) for value in values):
        return _on_constants(function, values, options)
    if (own := _FUNCTIONS.get(function)) is None:
        return arrow_functions.call(function, list(values), _arrow_options(function, options))
    return own(*(_decoded(value, function) for value in values), **options)


def _on_constants(function: str, values: Sequence[Value], options: Mapping[str, Any]) -> Value:
    if function not in _FUNCTIONS:
        return arrow_functions.call(function, list(values), _arrow_options(function, options))
    # The one that stands as a column sets the type, so that is the decimal if there is one.
    place = max(range(len(values)), key=lambda i: decimals.is_decimal(values[i].type))
    given = [as_array(value) if i == place else value for i, value in enumerate(values)]
    return decimals.widened(call(function, given, options))[0]


def _decoded(value: Value, function: str) -> Value:
    type_ = value.type
    if isinstance(value, pa.Array) and (
        pa.types.is_dictionary(type_)
        or (isinstance(type_, OrderedCategories) and function not in COMPARISONS)
    ):
        return columns.cast(value, value_type(columns.decoded(type_)))
    return value


def _arrow_options(function: str, options: Mapping[str, Any]) -> pc.FunctionOptions | None:
    if isinstance(imported := options.get("options"), ArrowOptions):
        return imported.value
    if not options:
        return None
    try:
        return getattr(pc, pc.get_function(function)._doc.options_class)(**options)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise pa.ArrowTypeError(f"{function} does not take these options: {error}") from None
