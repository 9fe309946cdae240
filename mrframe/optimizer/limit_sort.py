"""Find the first rows of a sort without sorting them all: a top-k in each task, then one of those.

limit(sort(rows), k)  ->  top_k(repartition(top_k(rows), 1))
"""

from mrframe.operators.limit import SortedHead
from mrframe.plan.node import Plan, rewrite
from mrframe.plan.nodes import Limit, Map, Repartition, Sort

MAX_ROWS = 1 << 16  # one task must hold this many from each of the others


def limit_sort(plan: Plan) -> Plan:
    return rewrite(plan, _top_k)


def _top_k(node: Plan) -> Plan:
    match node:
        case Limit(Sort(rows, ordering), k) if k <= MAX_ROWS:
            head = SortedHead(ordering, k)
            return Map(Repartition(Map(rows, head), 1), head)
    return node
