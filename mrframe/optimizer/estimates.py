"""Guess how many rows a plan gives, to choose which side of a join to compute first.

A wrong guess costs time, and changes no result.
"""

import math
from typing import NamedTuple

from mrframe.expressions.tree import AND, NOT, OR, Call, Node, is_call
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.limit import SortedHead
from mrframe.plan.keyed import Distinct, ReduceByKey
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Cached, Join, Limit, Map, Read, Sample, Union

# The shares of the rows that pass an equality and any other condition; System R's, nearly.
EQUAL_SHARE, OTHER_SHARE = 0.1, 0.3
GROUPS_SHARE = 0.1


class Estimate(NamedTuple):
    """A plan's rows before any filter, and the share of them that its filters leave."""

    unfiltered: float
    share: float = 1.0

    @property
    def rows(self) -> float:
        return self.unfiltered * self.share


class Estimates:
    """The estimates for one job's plans, each worked out once."""

    def __init__(self) -> None:
        self._known: dict[Plan, Estimate] = {}

    def rows(self, plan: Plan) -> float:
        return self._of(plan).rows

    def unfiltered(self, plan: Plan) -> float:
        return self._of(plan).unfiltered

    def _of(self, plan: Plan) -> Estimate:
        if plan not in self._known:
            for node in plan.walk(skip=self._known.__contains__):
                self._known[node] = _estimate(node, [self._known[one] for one in node.inputs])
        return self._known[plan]


def _estimate(node: Plan, given: list[Estimate]) -> Estimate:
    match node:
        case Read(source):  # its other conditions are also those of a filter, which counts them
            keys = [one for one in node.conditions if is_call(one, "has_key")]
            return Estimate(source.rows(), math.prod(map(_share, keys * source.filters_rows)))
        case Cached(blocks):
            return Estimate(sum(block.rows for block in blocks))
        case Map(_, Evaluate(conditions)):
            unfiltered, share = given[0]
            return Estimate(unfiltered, share * math.prod(map(_share, conditions)))
        case Limit(_, rows) | Map(_, SortedHead(_, rows)):
            return given[0]._replace(share=min(given[0].share, rows / (given[0].unfiltered + 1)))
        case Sample(_, fraction):
            return given[0]._replace(share=given[0].share * fraction)
        case ReduceByKey() | Distinct():
            return given[0]._replace(unfiltered=given[0].unfiltered * GROUPS_SHARE)
        case Union():
            return Estimate(sum(one.rows for one in given))
        case Join(_, joiner):  # as if each of the larger side's rows had one match before filters
            kept = [one.share for side, one in enumerate(given) if joiner.keeps(side)]
            most = given[0].unfiltered if joiner.filters else max(one.unfiltered for one in given)
            return Estimate(most, max(kept, default=given[0].share * given[1].share))
    return given[0]


def _share(condition: Node, depth: int = 4) -> float:
    match condition:
        case Call("equal"):
            return EQUAL_SHARE
        case Call("is_in" | "isin"):
            return min(EQUAL_SHARE * len(condition.options["values"]), OTHER_SHARE)
        case Call("has_key"):
            return float(condition.options["keys"].share)
        case Call("not_equal" | "is_valid"):
            return 1 - EQUAL_SHARE
        case Call(function, arguments) if function in (AND, OR, NOT) and depth:
            shares = [_share(argument, depth - 1) for argument in arguments]
            if function == NOT:
                return 1 - shares[0]
            return math.prod(shares) if function == AND else min(sum(shares), 1)
    return OTHER_SHARE
