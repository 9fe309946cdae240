"""Filter rows as early as possible.

    filter (a > 0) & (b > 0) (join(left with a, right with b))
        ->  join(filter a > 0 (left), filter b > 0 (right))

A condition that can raise must never see a row that it would not have seen. So it stays behind the
conditions before it, and behind a join or anything else that may drop rows, or hold back rows that
a `limit` would never ask for.
"""

from collections.abc import Sequence
from dataclasses import replace

from mrframe.expressions.tree import Node
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.evaluation.safety import can_raise
from mrframe.operators.transforms import Rename, Select
from mrframe.optimizer.conditions import MAX_CARRIED, implied, origins, renamed
from mrframe.plan.keyed import Distinct, ReduceByKey
from mrframe.plan.node import Plan, Rebuilt, push_down
from mrframe.plan.nodes import Join, Map, Read, Union


def push_filters(plan: Plan) -> Plan:
    inferred: set[Plan] = set()  # the nodes whose types were inferred from text
    for node in plan.walk():
        reads_text = isinstance(node, Read) and node.source.infers_from_text
        if reads_text or not inferred.isdisjoint(node.inputs):
            inferred.add(node)

    def pushed(node: Plan, conditions: Sequence[Node] | None) -> Rebuilt[Sequence[Node]]:
        # A CSV column that is only grouped by may stay text, and a filter would be a second use.
        if isinstance(node, ReduceByKey | Distinct) and node in inferred:
            return Rebuilt(node, [None], lambda done: _filtered(done, conditions or ()))
        return _node(node, conditions or ())

    return push_down(plan, pushed)


def _node(node: Plan, conditions: Sequence[Node]) -> Rebuilt[Sequence[Node]]:
    own: Sequence[Node] = ()
    if isinstance(node, Map) and isinstance(node.operator, Evaluate):
        own = node.operator.conditions
    if not (own or conditions):
        return Rebuilt(node, [None] * len(node.inputs))
    below, above = _divided(node, conditions, MAX_CARRIED - len(own))
    if not own:
        return Rebuilt(node, [some or None for some in below], lambda new: _filtered(new, above))

    def without_own(new: Plan) -> Plan:
        assert isinstance(new, Map) and isinstance(new.operator, Evaluate)
        operator = replace(new.operator, conditions=())
        return _filtered(Map(new.input, operator) if operator.expressions else new.input, above)

    return Rebuilt(node, [[*own, *below[0]]], without_own)


def _divided(
    node: Plan, conditions: Sequence[Node], room: int
) -> tuple[list[list[Node]], list[Node]]:
    """The conditions for each input, and those that stay above the node."""
    below, above, inputs = [list[Node]() for _ in node.inputs], list[Node](), origins(node)
    for number, condition in enumerate(conditions):
        moved = [renamed(condition, names) for names in inputs]
        if number >= room or not moved:
            above.append(condition)
            continue
        raises = can_raise(condition, node.columns)
        if raises and (above or not _streams(node)):
            moved = [None] * len(moved)
        # A semi join's right side only decides among rows, so filtering that is never enough.
        enough = moved[:1] if isinstance(node, Join) and node.joiner.filters else moved
        if not (all(enough) if isinstance(node, Union) else any(enough)):
            above.append(condition)
        for side, names, one in zip(below, inputs, moved, strict=True):
            weaker = isinstance(node, Join) and not raises
            side += [one] if one else implied(condition, names) if weaker else []
    return below, above


def _streams(node: Plan) -> bool:
    """Whether each row of its input is passed on as it comes."""
    match node:
        case Union() | Map(_, Select() | Rename() | Evaluate()):
            return True
    return False


def _filtered(plan: Plan, conditions: Sequence[Node]) -> Plan:
    return Map(plan, Evaluate(tuple(dict.fromkeys(conditions)))) if conditions else plan
