"""Let a filter hand the combiner a selection, rather than a copy of the rows that pass.

reduce_by_key(filter(rows))  ->  reduce_by_key(filter(rows), with a selection)
"""

from dataclasses import replace

from mrframe.operators.evaluate import Evaluate
from mrframe.plan.keyed import ReduceByKey
from mrframe.plan.node import Plan, rewrite
from mrframe.plan.nodes import Map


def select_in_combiner(plan: Plan) -> Plan:
    return rewrite(plan, _node)


def _node(node: Plan) -> Plan:
    match node:
        case ReduceByKey(Map(rows, Evaluate() as operator), device="cpu") if operator.conditions:
            return node.with_inputs([Map(rows, replace(operator, selects=True))])
    return node
