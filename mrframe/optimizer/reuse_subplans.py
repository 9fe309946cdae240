"""Compute once what several parts of a plan use.

    join(totals, filter(totals))  ->  join(reuse(totals), filter(reuse(totals)))

Sources and map operators are run again for each use instead, which takes no memory, and lets each
use read only its own columns.
"""

from collections import Counter

from mrframe.plan.node import Plan, rewrite
from mrframe.plan.nodes import Map, Reuse


def reuse_subplans(plan: Plan) -> Plan:
    uses = Counter([plan])
    for node in reversed(list(plan.walk())):
        for child in node.inputs:
            uses[child] += uses[node] if isinstance(node, Map) else 1

    def reusing(node: Plan) -> Plan:
        if isinstance(node, Reuse):
            return node
        return node.with_inputs([Reuse(one) if is_shared(one) else one for one in node.inputs])

    def is_shared(node: Plan) -> bool:
        return uses[node] > 1 and bool(node.inputs) and not isinstance(node, Map)

    return rewrite(plan, reusing)
