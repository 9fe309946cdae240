"""The sum of all of a matrix's powers, I + A + A*A + ..., in a logarithmic number of products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mrframe.algebra.builtin_semirings import Builtin, plus_times
from mrframe.algebra.laws import agree
from mrframe.algebra.semiring import Semiring
from mrframe.errors import Error
from mrframe.kernels.linalg.elements import Encoding
from mrframe.kernels.linalg.matrices import Array

# Each round doubles the length of the paths that are summed. This many follow those that cover
# every simple path: only a few, as exact elements may double in size with each.
SPARE_ROUNDS = 6
# A series of floats may converge slowly, but each round also doubles the error of rounding, which
# could make it converge when it should not. So it gets a round for this share of its bits.
SHARE_OF_BITS = 0.75
DRIFT_ULPS = 8  # by which each new grouping of a path's floats may still change their product


class DivergenceError(Error):
    """Raised when a closure has no fixed point. `cycle` has the vertices to blame, if known."""

    cycle: tuple[int, ...] = ()


class Closure:
    """Computes closures by repeated squaring. `product` multiplies two encoded matrices."""

    def __init__(
        self, semiring: Semiring, encoding: Encoding, product: Callable[[Array, Array], Array]
    ) -> None:
        self._semiring, self._encoding, self._product = semiring, encoding, product
        self._multiplier = encoding.multiplier

    def of(self, a: Array) -> Array:
        multiplier = self._multiplier
        one = multiplier.full(1, multiplier.semiring.one)
        identity = multiplier.zeros(*a.shape)
        identity[np.diag_indices(len(a))] = multiplier.full(len(a), multiplier.semiring.one)
        simple = max(len(a) - 1, 0).bit_length()  # rounds that cover every simple path and cycle
        if isinstance(self._semiring, Builtin) and self._semiring is not plus_times:
            return self._best_paths(self._semiring, multiplier.add(identity, a), simple)
        rounds = max(simple + SPARE_ROUNDS, int(SHARE_OF_BITS * self._float_bits(a)))
        if self._semiring.add.commutative and _same(multiplier.add(one, one), one):
            total = self._squared(multiplier.add(identity, a), simple, rounds)
        else:
            total = self._doubled(identity, a, simple, rounds)
        if total is None:
            raise self._divergence(f"it is still changing with paths of 2**{rounds} edges")
        return total

    def _best_paths(self, semiring: Builtin, step: Array, simple: int) -> Array:
        """The closure when add picks an operand: a cycle then never helps, or always does."""
        best = step
        for round_ in range(simple + 1):
            if len(gaining := np.flatnonzero(best.diagonal() != self._multiplier.semiring.one)):
                raise self._cycle_error(semiring, step, int(gaining[0]), 2**round_)
            if round_ == simple or self._encoding.overflows(best):
                break
            best, before = self._product(best, best), best
            if np.array_equal(best, before):
                break
        return best

    def _squared(self, total: Array, simple: int, rounds: int) -> Array | None:
        """The closure when x + x == x: paths may count twice, so (I + A)**m sums up to A**m."""
        for round_ in range(rounds):
            if self._would_wrap(total):
                raise self._divergence(f"it outgrows {total.dtype}", "may have")
            total, before = self._product(total, total), total
            if _same(total, before, drifting=round_ >= simple):
                return total
        return None

    def _doubled(self, total: Array, power: Array, simple: int, rounds: int) -> Array | None:
        """The general closure: each round doubles the number of powers that are summed."""
        add = self._multiplier.add
        for round_ in range(rounds):
            total, before = add(total, self._product(power, total)), total
            if any(map(self._encoding.overflows, (total, power))) or self._has_blown_up(total):
                raise self._divergence(f"it outgrows {total.dtype}", "may have")
            # Terms that cancel can leave the sum unchanged, so the next alone must be nothing too.
            drifting = round_ >= simple
            if _same(total, before, drifting) and _same(add(total, power), total, drifting):
                return total
            power = self._product(power, power)
        return None

    def _cycle_error(self, semiring: Builtin, step: Array, start: int, edges: int) -> Error:
        cycle = self._cycle(step, start, edges)
        where = " -> ".join(map(str, cycle + cycle[:1])) or f"by rounding, from vertex {start}"
        error = DivergenceError(f"the graph has a {semiring._machine_ops.cycle}: {where}")
        error.cycle = cycle
        return error

    def _cycle(self, step: Array, start: int, edges: int) -> tuple[int, ...]:
        """Find the cycle to blame, given that a closed walk from `start` gains.

        `start` may only lead to that cycle. But in such a walk of the fewest edges, every cycle
        gains: one that did not could be cut out.
        """
        semiring, reached = self._multiplier.semiring, [step[start]]
        while reached[-1][start] == semiring.one:
            if len(reached) >= edges:
                return ()
            reached.append(self._multiplier.dense(reached[-1][None], step)[0])
        walk = [start]  # from its end, backwards
        while len(reached) > 1 and walk[-1] not in walk[:-1]:
            after, before, j = reached.pop(), reached[-1], walk[-1]
            if before[j] != after[j]:
                sources = np.flatnonzero((before != semiring.zero) & (step[:, j] != semiring.zero))
                with np.errstate(all="ignore"):
                    ends = [semiring.multiply(before[k], step[k, j]) for k in sources]
                walk.append(int(sources[ends.index(after[j])]))
        if walk[-1] not in walk[:-1]:
            walk.append(start)
        cycle = walk[walk.index(walk[-1]) + 1 :][::-1]
        first = cycle.index(min(cycle))
        return (*cycle[first:], *cycle[:first])

    def _divergence(self, reason: str, verb: str = "has") -> DivergenceError:
        return DivergenceError(f"the closure over {self._semiring} {verb} no fixed point: {reason}")

    def _float_bits(self, a: Array) -> int:
        """The precision of the elements' floats; 0 if they have none."""
        dtypes = [a.dtype[name] for name in a.dtype.names or ()] or [a.dtype]
        if a.dtype.hasobject:
            floats = (x for x in a.flat if isinstance(x, float | complex))
            dtypes = [np.dtype(float)] * any(x != self._semiring.zero for x in floats)
        return min((np.finfo(dtype).nmant for dtype in dtypes if dtype.kind in "fc"), default=0)

    def _has_blown_up(self, total: Array) -> bool:
        """Whether a sum is infinite. It then stops changing, and would pass for a fixed point."""
        if total.dtype.hasobject:
            total = np.array([x for x in total.flat if isinstance(x, float)])
        if total.dtype.kind not in "fc":
            return False
        ends = (total == self._semiring.zero) | (total == self._semiring.one)
        return not np.all(np.isfinite(total) | ends)

    def _would_wrap(self, total: Array) -> bool:
        """Whether squaring would wrap a cycle's weight, which could then pass for a fixed point."""
        if total.dtype.kind not in "iu":
            return False
        add, multiply = self._semiring.add.combine, self._semiring.multiply
        twice_round = (add(x, multiply(x, x)) for x in total.diagonal().tolist())
        limits = np.iinfo(total.dtype)
        return not all(limits.min <= x <= limits.max for x in twice_round)


def _same(a: Array, b: Array, drifting: bool = False) -> bool:
    if a.dtype.hasobject:
        return all(agree(x, y, 0.0) for x, y in zip(a.flat, b.flat, strict=True))
    if drifting and a.dtype.kind in "fc":
        ulp: Any = np.finfo(a.dtype).eps
        return bool(np.allclose(a, b, rtol=DRIFT_ULPS * ulp, atol=0))
    return bool(np.array_equal(a, b))
