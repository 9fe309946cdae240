"""Quick tests of one column, by which a reader drops rows before it decodes the other columns.

A test may let rows pass that fail the conditions, as the filter that follows has the last word.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import ColumnFilter
from mrframe.errors import ExpressionError
from mrframe.expressions import tree
from mrframe.expressions.tree import AND, COMPARISONS, OR, Call, ColumnRef, Literal, Node
from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation.comparisons import MIRRORED, is_number, is_time, unscaled_number
from mrframe.operators.evaluation.evaluator import Evaluator
from mrframe.operators.evaluation.key_set import IntegerSet, KeySet
from mrframe.operators.evaluation.values import Mask

MAX_REMEMBERED = 64  # entries of a dictionary, whose results are kept for the next one

Range = tuple[int, int]
_ANY: Range = -(2**63), 2**63 - 1


def column_filters(conditions: Sequence[Node], name: str, type_: pa.DataType) -> list[ColumnFilter]:
    own = [condition for condition in conditions if condition.names == (name,)]
    if columns.is_variable(type_) or pa.types.is_floating(type_):
        return [_Evaluated(name, own)] if own else []
    is_integer = pa.types.is_integer(type_) and type_ != pa.uint64()
    if not (is_integer or is_time(type_) or decimals.is_decimal(type_)):
        return []
    keys = [one.options["keys"] for one in own if tree.is_call(one, "has_key")]
    low, high = _common([_ANY, *(_range(one, ColumnRef(name), type_) for one in conditions)])
    sets: list[IntegerSet] = [one for one in keys if isinstance(one, KeySet)]
    sets += [IntegerSet(low, high) if low <= high else IntegerSet(0, -1)] * ((low, high) != _ANY)
    return [one.rows for one in sets]


def _range(node: Node, column: Node, type_: pa.DataType, depth: int = 8) -> Range:
    """Of the integers that store the column, in the rows that meet the condition."""
    match node:
        case Call(function, arguments) if function in (AND, OR) and depth:
            ranges = [_range(argument, column, type_, depth - 1) for argument in arguments]
            return _common(ranges) if function == AND else _covering(ranges)
        case Call(function, [left, Literal(value)]) if function in COMPARISONS and left == column:
            return _compared(function, value, type_)
        case Call(function, [Literal(value), right]) if function in COMPARISONS and right == column:
            return _compared(MIRRORED[function], value, type_)
        case Call("is_in" | "isin", [one]) if (
            one == column and 0 < len(node.options["values"]) < 64
        ):
            return _covering([_compared("equal", v, type_) for v in node.options["values"]])
    return _ANY


def _compared(function: str, value: pa.Scalar, type_: pa.DataType) -> Range:
    if (exact := _stored(value, type_)) is None or function == "not_equal":
        return _ANY
    low = math.floor(exact) + 1 if function == "greater" else math.ceil(exact)
    high = math.ceil(exact) - 1 if function == "less" else math.floor(exact)
    return _ANY[0] if "less" in function else low, _ANY[1] if "greater" in function else high


def _stored(value: pa.Scalar, type_: pa.DataType) -> Fraction | int | None:
    if not value.is_valid:
        return None
    if not is_time(type_):
        return unscaled_number(value.as_py(), type_) if is_number(value.type) else None
    try:
        same = value.cast(type_)
        is_exact = columns.is_text(value.type) or same.cast(value.type) == value
    except pa.ArrowException:
        return None
    return int(same.value) if is_exact and not is_number(value.type) else None


def _common(ranges: Sequence[Range]) -> Range:
    return max(low for low, _ in ranges), min(high for _, high in ranges)


def _covering(ranges: Sequence[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


class _Evaluated:
    """The conditions themselves, for floats and dictionaries. Plain text is too slow for two."""

    def __init__(self, name: str, conditions: Sequence[Node]) -> None:
        self._column, self._conditions = ColumnRef(name), conditions
        self._results: dict[object, bool] = {}

    def __call__(self, array: pa.Array) -> NDArray[np.int32] | None:
        if columns.is_variable(array.type):
            return None
        is_text = isinstance(array, pa.DictionaryArray) and columns.is_variable(
            array.type.value_type
        )
        if is_text and not array.null_count and len(array.dictionary) <= MAX_REMEMBERED:
            return self._by_entries(array.dictionary).rows(array.indices)
        return np.flatnonzero(self._mask(array)).astype(np.int32)

    def _by_entries(self, dictionary: pa.Array) -> IntegerSet:
        entries = dictionary.to_pylist()
        if not self._results.keys() >= set(entries):
            self._results = dict(zip(entries, self._mask(dictionary).tolist(), strict=True))
        passing = [index for index, entry in enumerate(entries) if self._results[entry]] or [-1]
        if passing[-1] - passing[0] < len(passing):
            return IntegerSet(passing[0], passing[-1])
        flags = [self._results[entry] for entry in entries[passing[0] :]]
        return IntegerSet(passing[0], passing[-1], np.packbits(flags, bitorder="little"))

    def _mask(self, array: pa.Array) -> Mask:
        whole = Evaluator({self._column: array}, len(array), tree.repeated(self._conditions))
        try:
            return whole.mask(self._conditions)
        except ExpressionError:  # if that matters, the filter will raise it
            return np.ones(len(array), np.bool_)
