"""Mark each shuffle that an earlier one may have made needless.

    reduce_by_key(filter(repartition(rows, by k)), keys k, j)  ->  the same, in place if by k

How a join leaves its rows, and whether a partition fits in memory, depend on sizes. So this rule
finds which partitionings would serve, and the planner checks which one the rows have.
"""

from dataclasses import replace

from mrframe.operators.join import LEFT
from mrframe.plan.keyed import Keyed
from mrframe.plan.node import Plan, rewrite
from mrframe.plan.nodes import Cached, Join, Map, Reuse, Sample
from mrframe.plan.partitioning import preserves

KeySets = frozenset[tuple[str, ...]]


def reuse_partitioning(plan: Plan) -> Plan:
    possible: dict[Plan, KeySets] = {}  # the keys that each node's output may be partitioned by
    for node in plan.walk():
        possible[node] = _possible(node, possible[node.inputs[0]] if node.inputs else frozenset())

    def marked(node: Plan) -> Plan:
        if isinstance(node, Keyed) and (serving := _serving(node, possible[node.input])):
            return replace(node, in_place=serving)
        if isinstance(node, Join):
            sides = zip(node.joiner.keys, node.sides, strict=True)
            in_place = [keys in possible[side] for keys, side in sides]
            return replace(node, in_place=in_place) if any(in_place) else node
        return node

    return rewrite(plan, marked)


def _possible(node: Plan, given: KeySets) -> KeySets:
    """`given` are those of its first input."""
    match node:
        case Cached() if node.partitioning:
            return frozenset([node.partitioning.keys])
        case Map(_, operator):
            return frozenset(keys for keys in given if preserves(operator, keys))
        case Reuse() | Sample():
            return given
        case Keyed() if node.partitioning(None):
            return _serving(node, given) | {node.keys}
        case Join(_, joiner):  # a broadcast leaves the left side where it is
            return given | {joiner.keys[LEFT]}
    return frozenset()


def _serving(node: Keyed, given: KeySets) -> KeySets:
    if not node.takes_any_partitioning():
        return frozenset()
    return frozenset(keys for keys in given if set(keys) <= set(node.keys))
