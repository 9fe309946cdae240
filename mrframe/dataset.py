"""What Frames and Records have in common: a plan, and the options that it is extended with."""

from numbers import Integral, Real
from typing import Any, Self

from mrframe import actions
from mrframe.errors import UsageError
from mrframe.operators.mapper import MapOperator
from mrframe.options import Options
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Limit, Map, Sample, checked_columns


class Dataset:
    """Rows that are computed when a result is asked for. Every transform returns a new one."""

    def __init__(self, plan: Plan, options: Options = Options()) -> None:  # noqa: B008
        self._columns = checked_columns(plan)
        self._plan, self._options = plan, options

    def sample(self, fraction: float, *, seed: int = 0) -> Self:
        """Keep each row with that probability. The seed and a row's position decide which."""
        if isinstance(fraction, bool) or not (isinstance(fraction, Real) and 0 <= fraction <= 1):
            raise UsageError(f"sample takes a fraction from 0 to 1, not {fraction!r}")
        if isinstance(seed, bool) or not (isinstance(seed, Integral) and seed >= 0):
            raise UsageError(f"seed must be an integer that is not negative, not {seed!r}")
        return self._next(Sample(self._plan, float(fraction), int(seed)))

    def cache(self, *, lineage: bool = True) -> Self:
        """Run, and return the same rows, read from Ray's object store while the result lives.

        Rows that are lost with a node are computed again. With `lineage=False` they are copied to
        a second node instead, as they also are once many rounds lie behind them.
        """
        return self._next(actions.cache(self._plan, self._options, lineage))

    def explain(self) -> str:
        """The stages that a run would have, and which aggregates are compiled. It runs nothing."""
        return actions.explain(self._plan, self._options)

    def _limit(self, rows: int) -> Self:
        if isinstance(rows, bool) or not hasattr(rows, "__index__") or rows < 0:
            raise UsageError(f"limit takes a number of rows, not {rows!r}")
        return self._next(Limit(self._plan, int(rows)))

    def _then(self, operator: MapOperator) -> Self:
        return self._next(Map(self._plan, operator))

    def _next(self, plan: Plan, *others: "Dataset") -> Self:
        """`others` are the other sides, if the plan ends in a join or a union."""
        return type(self)(plan, self._options.beside([other._options for other in others]))

    def __getstate__(self) -> dict[str, Any]:
        """Each node comes before those that use it, so that pickling need not recurse."""
        return {"_nodes": list(self._plan.walk())} | vars(self)
