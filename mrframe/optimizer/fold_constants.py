"""Compute once, while planning, whatever does not depend on a row.

filter (x > 60 * 60) & True  ->  filter x > 3600
"""

from dataclasses import replace

import pyarrow as pa

from mrframe.expressions import tree
from mrframe.expressions.tree import AND, OR, Call, Literal, Node
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.evaluation.evaluator import Evaluator
from mrframe.plan.node import Plan, rewrite
from mrframe.plan.nodes import Map


def fold_constants(plan: Plan) -> Plan:
    return rewrite(plan, _node)


def _node(node: Plan) -> Plan:
    match node:
        case Map(rows, Evaluate(conditions, expressions) as operator):
            folded = (tree.rewritten(condition, _folded) for condition in conditions)
            kept = tuple(
                part for one in folded for part in tree.operands(one, AND) if not _is(part, True)
            )
            values = {name: tree.rewritten(one, _folded) for name, one in expressions.items()}
            if kept != conditions or values != expressions:
                return Map(rows, replace(operator, conditions=kept, expressions=values))
    return node


def _folded(node: Node) -> Node:
    if not isinstance(node, Call):
        return node
    if node.is_constant:  # it cannot raise, as finding its type has computed it
        value = Evaluator({}, 0).value(node)
        return node if pa.types.is_nested(value.type) else Literal(value)
    if node.function in (AND, OR):
        rest = [one for one in node.arguments if not _is(one, node.function == AND)]
        # Alone, an operand would no longer have to be true or false.
        if len(rest) > 1 or (isinstance(rest[0], Call) and rest[0].function in tree.COMPARISONS):
            return tree.joined(node.function, rest)
    return node


def _is(node: Node, value: bool) -> bool:
    is_boolean = isinstance(node, Literal) and node.scalar.type == pa.bool_()
    return is_boolean and node.text == str(value)
