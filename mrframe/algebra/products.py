"""The aggregates Product, Any and All: the monoids (1, *), (False, or) and (True, and)."""

import operator
from collections.abc import Sequence
from typing import Any as Anything

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, plain
from mrframe.algebra.monoid import Binding, Input
from mrframe.errors import NumericError

_LARGEST = 2**63 - 1
_TOO_LARGE = -(2**63)  # stays, unless a zero comes: so the order of the factors cannot matter


class Product(Aggregate):
    """The product; 1 when there is nothing to multiply. Of integers, it is exact or raises.

    >>> Product().reduce([2, 3, None])
    6
    """

    def __init__(self, column: Input | None = None) -> None:
        super().__init__([column], 1, operator.mul, lift=plain)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._numeric(self._only(types))
        if pa.types.is_floating(type_):
            return Binding(self._variant(identity=1.0, lift=None), (type_,), pa.float64())
        monoid = self._variant(combine=_multiply, lift=_factor, finalize=_fitting)
        return Binding(monoid, (type_,), pa.int64())


class _Logical(Aggregate):
    """Base of Any and All, which read numbers or booleans and return a boolean."""

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        return Binding(self, (self._numeric(self._only(types)),), pa.bool_())


class Any(_Logical):
    """Whether any value is true, or not zero.

    >>> Any().reduce([0, None, 2])
    True
    """

    def __init__(self, column: Input | None = None) -> None:
        super().__init__([column], False, operator.or_, lift=_truth)


class All(_Logical):
    """Whether every value is true, or not zero.

    >>> All().reduce([])
    True
    """

    def __init__(self, column: Input | None = None) -> None:
        super().__init__([column], True, operator.and_, lift=_truth)


def _truth(value: Anything) -> bool:
    return bool(value)


def _factor(value: int) -> Anything:
    return _TOO_LARGE if value > 0 and np.uint64(value) > np.uint64(_LARGEST) else np.int64(value)


def _multiply(a: int, b: int) -> int:
    if a == 0 or b == 0:
        return 0
    if a == _TOO_LARGE or b == _TOO_LARGE or abs(a) > _LARGEST // abs(b):
        return _TOO_LARGE
    return a * b


def _fitting(product: int) -> int:
    if product == _TOO_LARGE:
        raise NumericError("the product overflows int64; cast the column to float64")
    return product
