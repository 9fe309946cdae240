"""Make one operator of consecutive filters and computed columns.

    with_columns z = f(x) + 1 (filter y > 0 (with_columns y = f(x)))
        ->  filter f(x) > 0, with_columns y = f(x), z = f(x) + 1

It computes a repeated subexpression once, and copies no column between its steps.
"""

from mrframe.dataflow import is_typed
from mrframe.expressions import tree
from mrframe.expressions.tree import Node
from mrframe.operators.evaluate import Evaluate
from mrframe.plan.node import Plan, rewrite
from mrframe.plan.nodes import Map

MAX_STEPS = 16  # in one operator, so that a long chain takes linear time


def fuse_expressions(plan: Plan) -> Plan:
    return rewrite(plan, _node)


def _node(node: Plan) -> Plan:
    steps, rows = list[Evaluate](), node
    while isinstance(rows, Map) and isinstance(rows.operator, Evaluate) and len(steps) < MAX_STEPS:
        steps.append(rows.operator)
        rows = rows.input
    if len(steps) < 2 or not is_typed(rows.columns):  # or an unused column might escape its checks
        return node
    conditions, columns = list[Node](), dict[str, Node]()
    for step in reversed(steps):
        known = {name: tree.broadcast(one) for name, one in columns.items()}
        conditions += [tree.substituted(one, known) for one in step.conditions]
        columns |= {name: tree.substituted(one, known) for name, one in step.expressions.items()}
    return Map(rows, Evaluate(tuple(conditions), columns))
