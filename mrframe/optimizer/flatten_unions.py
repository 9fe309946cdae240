"""Make one union of unions of unions, as a loop builds them.

union(union(a, b), c)  ->  union(a, b, c)
"""

from mrframe.plan.node import Plan, rewrite
from mrframe.plan.nodes import Union


def flatten_unions(plan: Plan) -> Plan:
    return rewrite(plan, _flattened)


def _flattened(node: Plan) -> Plan:
    if not isinstance(node, Union):
        return node
    sides, pending = [], list(reversed(node.sides))
    while pending:
        if isinstance(side := pending.pop(), Union):
            pending += reversed(side.sides)
        else:
            sides.append(side)
    return node.with_inputs(sides)
