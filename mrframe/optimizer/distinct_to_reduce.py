"""Make a `distinct` a reduction by every column, so that it can use and leave a partitioning.

distinct(rows with columns a, b)  ->  reduce_by_key(rows, keys a, b)
"""

from mrframe.plan.keyed import Distinct, ReduceByKey
from mrframe.plan.node import Plan, rewrite


def distinct_to_reduce(plan: Plan) -> Plan:
    return rewrite(plan, _reduction)


def _reduction(node: Plan) -> Plan:
    match node:
        case Distinct(rows) if rows.columns:
            return ReduceByKey(rows, {}, keys=tuple(rows.columns), partitions=node.partitions)
    return node
