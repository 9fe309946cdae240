"""`Semiring`: the addition and multiplication that a matrix product is defined over."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mrframe.algebra import products
from mrframe.algebra.extrema import Max, Min
from mrframe.algebra.monoid import Monoid, function_name
from mrframe.algebra.named import named_monoid
from mrframe.algebra.sums import Sum
from mrframe.errors import UsageError


class Semiring:
    """A semiring: a monoid `add`, whose identity is called `zero`, and a `multiply` such that

        multiply(one, a) == a == multiply(a, one)
        multiply(multiply(a, b), c) == multiply(a, multiply(b, c))
        multiply(a, add(b, c)) == add(multiply(a, b), multiply(a, c)), and so from the right
        multiply(zero, a) == zero == multiply(a, zero)

    The elements are `add`'s states, and `multiply` may change neither of its arguments. Neither
    operation need commute. If `add` is compiled, so is `multiply`. `Min()`, `Max()`, `Sum()` and
    `Any()` may stand for `add`, and then work in the type of `one`.

    >>> min_max = Semiring(Monoid(math.inf, min, commutative=True), max, -math.inf)
    >>> min_max.add.reduce(map(min_max.multiply, [1, 5], [4, 2]))
    4
    """

    def __init__(
        self,
        add: Monoid,
        multiply: Callable[[Any, Any], Any],
        one: Any,
        *,
        name: str | None = None,
    ) -> None:
        if not isinstance(add, Monoid):
            raise UsageError(f"a Semiring's add must be a Monoid, not {add!r}")
        if not callable(multiply):
            raise UsageError(f"a Semiring's multiply must be a function, not {multiply!r}")
        self.add = _bare(add, one)
        self.multiply = multiply
        self.one = one
        self.name = name

    @property
    def zero(self) -> Any:
        return self.add.identity

    def __repr__(self) -> str:
        functions = ", ".join(map(function_name, (self.add.combine, self.multiply)))
        return self.name or f"Semiring[{functions}]"

    @property
    def _is_light(self) -> bool:
        """Whether a term may cost less to compute than to load and store, so unrolling pays."""
        return not isinstance(self.zero, tuple)

    @property
    def _skips_zero(self) -> bool:
        """Whether products leave out the terms with a zero in them, rather than compute them.

        Machines cannot be trusted with an infinity: an integer one wraps, and inf + -inf is NaN.
        """
        return any(map(_is_infinite, self.zero if isinstance(self.zero, tuple) else [self.zero]))


def _bare(add: Monoid, one: Any) -> Monoid:
    """`add` as a monoid whose states are its values."""
    if type(add) is products.Any:
        return Monoid(False, operator.or_, commutative=True, compiled=True, name="any")
    if type(add) in (Min, Max, Sum) and not getattr(add, "_exact", False):
        return named_monoid(type(add).__name__.lower(), np.asarray(one).dtype)[0]
    if add.lift or add.update or add.finalize:
        raise UsageError(
            f"a Semiring's elements are its add's states, so {add} may have no lift, update or "
            "finalize; give one such as mr.Monoid(0.0, operator.add)"
        )
    return add


def _is_infinite(value: Any) -> bool:
    """An integer counts if it is so large that twice it would reach the end of its type."""
    if isinstance(value, float | np.floating):
        return math.isinf(value)
    if not isinstance(value, int | np.integer):
        return False
    limits = np.iinfo(type(value) if isinstance(value, np.integer) else np.int64)
    return abs(int(value)) >= limits.max // 2
