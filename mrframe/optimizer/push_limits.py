"""Take the first rows before what keeps the rows' number and order.

limit(with_columns(sort(rows)), k)  ->  with_columns(limit(sort(rows), k))
limit(with_columns(union(a, b)), k)  ->  limit(with_columns(union(head(a, k), head(b, k))), k)
"""

from mrframe.operators.evaluate import Evaluate
from mrframe.operators.limit import Head
from mrframe.operators.records.conversion import ToRecords
from mrframe.operators.transforms import Rename, Select
from mrframe.plan.node import Plan, Rebuilt, push_down
from mrframe.plan.nodes import Limit, Map, Sort, Union


def push_limits(plan: Plan) -> Plan:
    return push_down(plan, _node)


def _node(node: Plan, most: int | None) -> Rebuilt[int]:
    """No more than the `most` first rows of the node are used."""
    if isinstance(node, Limit):
        rows = node.rows if most is None else min(node.rows, most)
        if isinstance(below := _below_maps(node.input), Sort | Limit):  # a limit there is enough
            return Rebuilt(node, [rows], lambda new: new.inputs[0])
        worthwhile = below is not node.input or isinstance(below, Union)
        return Rebuilt(
            node if rows == node.rows else Limit(node.input, rows), [rows if worthwhile else None]
        )
    if most is None or _is_one_to_one(node) or isinstance(node, Union):
        return Rebuilt(node, [most] * len(node.inputs))
    unlimited = [None] * len(node.inputs)
    if isinstance(node, Sort):
        return Rebuilt(node, unlimited, lambda new: Limit(new, most))
    # One row at least, as a function that is given none may not show its columns.
    return Rebuilt(node, unlimited, lambda new: Map(new, Head(most or 1)))


def _below_maps(node: Plan) -> Plan:
    while _is_one_to_one(node):
        (node,) = node.inputs
    return node


def _is_one_to_one(node: Plan) -> bool:
    match node:
        case Map(_, Select() | Rename() | ToRecords() | Evaluate(conditions=())):
            return True
    return False
