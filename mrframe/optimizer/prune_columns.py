"""Read, compute and shuffle only the columns that the result depends on.

    select a (with_columns b = f(c) (read a, c, d))  ->  select a (read a)

Each node is told which of its columns are `wanted`, and how they are used; None means all. A node
may give more than is wanted of it, such as the columns that its filter reads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from mrframe.dataflow import OTHERS, Columns, ColumnUse, Projection, is_typed, merged
from mrframe.expressions.tree import as_stored
from mrframe.operators.clean_keys import CleanKeys
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.explode import Explode
from mrframe.operators.join import LEFT, RIGHT, SIDES, FrameJoiner
from mrframe.operators.limit import Head, SortedHead
from mrframe.operators.mapper import MapOperator
from mrframe.operators.records.conversion import ToRecords
from mrframe.operators.sort import ByColumns
from mrframe.operators.transforms import Rename, Select
from mrframe.operators.words import Words
from mrframe.plan.keyed import DistinctOn, ReduceByKey, RepartitionByKey
from mrframe.plan.node import Plan, Rebuilt, push_down
from mrframe.plan.nodes import (
    Cached,
    Join,
    Limit,
    Map,
    Read,
    Repartition,
    Reuse,
    Sample,
    Sort,
    Union,
)
from mrframe.plan.scans import Scan, WindowScan

Pruned = tuple[Plan, Sequence[Projection]]  # a node, and what it wants of each input


def prune_columns(plan: Plan) -> Plan:
    open_ended: set[Plan] = set()  # the nodes that may yet turn out to have more columns
    for node in plan.walk():
        reads_one = isinstance(node, Read) and node.source.open_ended
        if reads_one or not open_ended.isdisjoint(node.inputs):
            open_ended.add(node)

    def pruned(node: Plan, wanted: Projection) -> Rebuilt[Mapping[str, ColumnUse]]:
        if wanted and OTHERS in wanted and not isinstance(node, Map):
            if node not in open_ended:
                wanted = {name: use for name, use in wanted.items() if name != OTHERS}
            elif not isinstance(node, Read):
                wanted = None
        return Rebuilt(*_node(node, wanted))

    return push_down(plan, pruned)


def _node(node: Plan, wanted: Projection) -> Pruned:
    match node:
        case Read() | Cached() | Reuse() if wanted is not None:
            return replace(node, projection=wanted), [None] * len(node.inputs)
        case Map(rows, operator):
            pruned, needed = _operator(operator, rows.columns, wanted)
            return node if pruned is operator else Map(rows, pruned), [needed]
        case Scan() if wanted is not None:
            passed = [name for name in wanted if name not in node.aggregates]
            return node, [_values([*passed, *node.shuffle().projection()])]
        case WindowScan() if wanted is not None:
            passed = [name for name in wanted if name not in node.results]
            # Rows with no columns cannot be sorted, so if it needs none it gets them all.
            return node, [_values([*passed, *node.shuffle().needed_columns()]) or None]
        case ReduceByKey():
            return node, [node.shuffle().projection()]
        case RepartitionByKey(keys=keys) | DistinctOn(keys=keys) | Sort(_, ByColumns(keys)) if (
            wanted is not None
        ):
            return node, [_values([*wanted, *keys])]
        case Limit() if wanted is not None:
            return node, [_values(wanted)]
        case Sample():
            return node, [_whole_rows(wanted)]
        case Repartition():
            return node, [wanted]
        case Join(_, FrameJoiner() as joiner):
            joiner, needs = _joiner(
                joiner, node.sides[LEFT].columns, node.sides[RIGHT].columns, wanted
            )
            return replace(node, joiner=joiner, projections=needs), needs
        case Union(sides) if wanted is not None and all(is_typed(side.columns) for side in sides):
            return replace(node, projection=wanted), [_values(wanted)] * len(sides)
    return node, [None] * len(node.inputs)


def _operator(
    operator: MapOperator, given: Columns, wanted: Projection
) -> tuple[MapOperator, Projection]:
    """An operator that does no work for columns that are not wanted, and what that one needs."""
    match operator:
        case Select(names):
            if wanted is None:
                return operator, _values(names)
            needed = {name: wanted[name] for name in names if name in wanted}
            return Select(tuple(needed)), needed
        case Rename():
            return _renaming(operator, given, wanted)
        case Evaluate() if wanted is not None:
            return _evaluation(operator, given, wanted)
        case Words(column, _, keep):
            return operator, _values([column, *keep]) if keep else {column: ColumnUse.WORDS}
        case Explode(column) if wanted is not None:
            needed = _values([*wanted, column])
            return Explode(column, frozenset(given or ()).difference(needed)), needed
        case SortedHead(ByColumns(keys)) if wanted is not None:
            return operator, _values([*wanted, *keys])
        case ToRecords(str(column)):
            return operator, _values([column])
        case ToRecords(None, frozenset()):
            fields = operator.names(given or ())
            texts = [name for name in fields if (given or {})[name] == pa.string()]
            return operator, _values(fields) | _encoded(texts, given)
        case Head():
            return operator, _whole_rows(wanted)
        case CleanKeys():
            return operator, wanted
    return operator, None


def _evaluation(
    operator: Evaluate, given: Columns, wanted: Mapping[str, ColumnUse]
) -> tuple[Evaluate, Projection]:
    kept = {name: node for name, node in operator.expressions.items() if name in wanted}
    read = [name for node in (*operator.conditions, *kept.values()) for name in node.names]
    passed = {name: use for name, use in wanted.items() if name not in kept}
    # What is passed on is best decoded after the filter, for the rows that are left.
    late = [
        name for name, use in passed.items() if operator.conditions and use is not ColumnUse.KEY
    ]
    fields = _values(as_stored([*operator.conditions, *kept.values()]))
    needed = merged(passed | _encoded(late, given), _encoded(read, given), fields) or {}
    origins = {name: getattr(kept.get(name), "name", name) for name in wanted}
    plain = frozenset(
        name
        for name, use in wanted.items()
        if use in (ColumnUse.VALUES, ColumnUse.WORDS)
        and needed.get(origins[name]) is ColumnUse.ENCODED
        and (name not in kept or hasattr(kept[name], "name"))
    )
    return replace(operator, expressions=kept, wanted=wanted, plain=plain), needed


def _renaming(rename: Rename, given: Columns, wanted: Projection) -> tuple[Rename, Projection]:
    if given is None or (wanted is None and None not in rename.names.values()):
        return rename, None
    if wanted is None:  # what is dropped need not be read
        wanted = _values([*rename.kept(given), OTHERS])
    kept = {new: old for new, old in rename.kept(given).items() if new in wanted}
    changes = {old: new for new, old in kept.items() if new != old}
    # The input may give more than it is asked for, and those must not take these names.
    others = {name: None for name in given if name not in kept.values()}
    needed = {old: wanted[new] for new, old in kept.items()}
    needed |= _values([OTHERS] if OTHERS in wanted else [])
    return Rename(changes | others, strict=False, order=tuple(kept)), needed


def _joiner(
    joiner: FrameJoiner, left: Columns, right: Columns, wanted: Projection
) -> tuple[FrameJoiner, Sequence[Projection]]:
    uses = ColumnUse.KEY, ColumnUse.ENCODED
    encoded = frozenset(name for name, use in (wanted or {}).items() if use in uses)
    joiner = replace(joiner, encoded=encoded)
    if joiner.filters:
        own = None if wanted is None else _encoded([*joiner.keys[LEFT], *wanted], left)
        return joiner, (own, _encoded(joiner.keys[RIGHT], right))
    if wanted is None or left is None or right is None:
        return joiner, (None, None)
    outputs = {n: c for n, c in joiner.output_columns(left, right).items() if n in wanted}
    names = [[c.name for c in outputs.values() if c.side == side] for side in SIDES]
    needs = [_encoded([*joiner.keys[s], *names[s]], (left, right)[s]) for s in SIDES]
    return replace(joiner, outputs=outputs), needs


def _values(names: Iterable[str]) -> dict[str, ColumnUse]:
    return dict.fromkeys(names, ColumnUse.VALUES)


def _encoded(names: Iterable[str], given: Columns) -> dict[str, ColumnUse]:
    """A column that is a dictionary of the user's must stay one, so it is not encoded further."""
    types = {name: (given or {}).get(name) for name in names}
    return {
        name: ColumnUse.VALUES if t is None or pa.types.is_dictionary(t) else ColumnUse.ENCODED
        for name, t in types.items()
    }


def _whole_rows(wanted: Projection) -> Projection:
    """Filters and samples need real lines, so a reader may not join them, as it may for words."""
    return wanted and {**wanted, **_values(n for n in wanted if wanted[n] is ColumnUse.WORDS)}
