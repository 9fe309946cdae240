"""Which expressions cannot raise, whatever the rows. Only those may be computed on extra rows."""

import pyarrow as pa

from mrframe.dataflow import Columns
from mrframe.expressions import tree
from mrframe.expressions.tree import AND, COMPARISONS, NOT, OR, Call, Literal, Node
from mrframe.kernels import columns, decimals
from mrframe.operators.evaluation import decimal_arithmetic
from mrframe.operators.evaluation.comparisons import is_exact, is_number, is_time
from mrframe.operators.evaluation.evaluator import type_of

_NEVER_RAISE = {
    *(AND, OR, NOT, "is_null", "is_valid", "is_nan", "is_finite", "is_inf", "has_key"),
    *("match_substring", "match_substring_regex", "match_like", "starts_with", "ends_with"),
    *("lower", "upper", "length", "utf8_lower", "utf8_upper", "utf8_length", "extract_regex"),
    *("utf8_slice_codeunits", "struct_field", "try_convert", "broadcast"),
    *("year", "month", "day", "hour", "minute", "second", "day_of_week", "date"),
}
_DIVISIONS = "true_divide", "floor_divide", "floor_modulo"


def can_raise(root: Node, given: Columns) -> bool:
    """True unless it is sure not to."""
    if any((given or {}).get(name) is None for name in root.names):
        return True
    calls = (node for node in tree.walk([root]) if isinstance(node, Call) and node.names)
    return not all(node.function in _NEVER_RAISE or _is_safe(node, given) for node in calls)


def _is_safe(node: Call, given: Columns) -> bool:
    types = [columns.decoded(type_of(argument, given)) for argument in node.arguments]
    # A constant that cannot be converted has been refused already, with the types.
    varying = [t for t, one in zip(types, node.arguments, strict=True) if one.names]
    if node.function in ("is_in", "isin"):
        return _compares_safely([*types, node.options["values"].type], varying)
    if node.function in COMPARISONS:
        return _compares_safely(types, varying)
    if node.function in ("coalesce", "if_else", "when"):
        return set(varying) <= {pa.bool_(), type_of(node, given)}
    if node.function in decimal_arithmetic.OPERATIONS:
        if decimal_arithmetic.applies(types):
            return decimal_arithmetic.result_digits(node.function, *types)[0] <= decimals.MAX_DIGITS
        return pa.float64() in types and all(map(is_number, types))
    if node.function in _DIVISIONS and isinstance(divisor := node.arguments[1], Literal):
        plain = all(pa.types.is_signed_integer(t) or t == pa.float64() for t in types)
        return plain and divisor.scalar.as_py() not in (0, -1)
    return False


def _compares_safely(types: list[pa.DataType], varying: list[pa.DataType]) -> bool:
    if types[0] == types[1] or all(map(columns.is_text, types)):
        return True
    if len(varying) == 2:
        exact = all(map(is_exact, types)) and pa.uint64() not in types
        return exact or all(map(pa.types.is_floating, types))
    column, constant = types if types[0] == varying[0] else types[::-1]
    if pa.types.is_timestamp(column) and pa.types.is_timestamp(constant):
        return bool(column.unit == "ns" or constant.unit == column.unit)
    if is_time(column):
        return columns.is_text(constant)
    return is_number(column) and is_number(constant)
