"""What a condition on a node's output says of its inputs' rows. Several rules move them by this."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate
from mrframe.dataflow import Columns
from mrframe.expressions import tree
from mrframe.expressions.tree import AND, OR, ColumnRef, Node
from mrframe.kernels import columns, nesting
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.explode import Explode
from mrframe.operators.join import LEFT, RIGHT, SIDES, FrameJoiner
from mrframe.operators.transforms import Rename, Select
from mrframe.operators.words import Words
from mrframe.plan.keyed import Distinct, DistinctOn, Keyed, ReduceByKey, RepartitionByKey
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Join, Map, Sort, Union

MAX_CARRIED = 64  # conditions at once, so that a long chain of filters takes linear time

Origins = Mapping[str, str]  # for some of a node's columns, the name of each in one input


def origins(node: Plan) -> list[Origins | None]:
    """For each input, the columns by which its rows may be filtered in place of the node's.

    None if no row of it may be: it is counted, padded with nulls, or seen by a user's function.
    """
    given, made = [one.columns for one in node.inputs], node.columns
    if made is None or None in given:
        return [None] * len(given)
    pairs = zip(_origins(node), given, strict=True)
    return [None if names is None else _unchanged(names, made, own) for names, own in pairs]


def renamed(condition: Node, names: Origins | None) -> Node | None:
    """The condition on an input's columns, if it has them all."""
    if names is None or not names.keys() >= set(condition.names):
        return None
    changes = {name: ColumnRef(names[name]) for name in condition.names if names[name] != name}
    return tree.substituted(condition, changes)


def implied(condition: Node, names: Origins | None) -> list[Node]:
    """What `(a & x & y) | (a & w & z)` says of an input that lacks y and z: `a` and `x | w`."""
    branches = [
        [own for part in tree.operands(branch, AND) if (own := renamed(part, names))]
        for branch in tree.operands(condition, OR)
    ]
    common = [part for part in branches[0] if all(part in branch for branch in branches)]
    rests = [[part for part in branch if part not in common] for branch in branches]
    either = [tree.joined(OR, [tree.joined(AND, rest) for rest in rests])] if all(rests) else []
    return common + either


def _origins(node: Plan) -> Sequence[Origins | None]:
    same = {name: name for name in node.columns or ()}
    match node:
        case Map(_, Select()) | Sort() | RepartitionByKey(partitioner=None):
            return [same]
        case Map(rows, Rename() as rename):
            return [rename.kept(rows.columns or ())]
        case Map(_, Evaluate(_, expressions)):
            copied = {
                new: old.name for new, old in expressions.items() if isinstance(old, ColumnRef)
            }
            return [{name: name for name in same if name not in expressions} | copied]
        case Map(_, Explode(column)):
            return [{name: name for name in same if name != column}]
        case Map(_, Words(_, _, keep)):
            return [{name: name for name in keep}]
        case Union(sides):
            return [same] * len(sides)
        case Join(_, FrameJoiner() as joiner):
            return _of_join(node, joiner)
        case Keyed() if _has_independent_groups(node):
            keys = node.keys or list(same)
            return [{key: key for key in keys if _is_exact((node.columns or {})[key])}]
    return [None] * len(node.inputs)


def _of_join(node: Join, joiner: FrameJoiner) -> Sequence[Origins | None]:
    given = [side.columns or {} for side in node.sides]
    found: list[dict[str, str]] = [{}, {}]
    if joiner.filters:
        found[LEFT] = {name: name for name in given[LEFT]}
    else:
        for name, (side, own) in joiner.output_columns(*given).items():
            found[side][name] = own
    for ours, theirs in zip(*joiner.keys, strict=True):
        if _is_exact(given[LEFT].get(ours)):
            found[RIGHT][ours] = theirs
        elif not joiner.filters:  # it may be either side's, and they may differ
            found[LEFT].pop(ours, None)
    return [None if joiner.keeps(1 - side) else found[side] for side in SIDES]


def _has_independent_groups(node: Keyed) -> bool:
    """Whether leaving a group out changes nothing but its own row."""
    if isinstance(node, DistinctOn):
        return node.partitioner is None
    if type(node) is not ReduceByKey:  # saved states add groups of their own
        return isinstance(node, Distinct)
    plain = all(isinstance(one, Aggregate) or one.compiled for one in node.aggregates.values())
    return bool(node.keys) and plain and not (node.partitioner or node.first_pass())


def _is_exact(type_: pa.DataType | None) -> bool:
    """Whether equal keys are the same value, as -0.0 and 0.0 are not."""
    return type_ is not None and not any(
        map(pa.types.is_floating, nesting.parts(columns.decoded(type_)))
    )


def _unchanged(names: Origins, made: Columns, given: Columns) -> Origins:
    """Those that keep their type, so that a condition means the same on either side."""
    pairs = {new: ((made or {}).get(new), (given or {}).get(old)) for new, old in names.items()}
    return {
        name: names[name]
        for name, (after, before) in pairs.items()
        if after is not None
        and before is not None
        and (after == before or columns.decoded(after) == columns.decoded(before))
    }
