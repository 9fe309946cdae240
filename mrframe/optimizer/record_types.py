"""For `explain`: follow the types of records through a plan, translating each function."""

from collections.abc import Sequence

from mrframe.compiler.inputs import Types, column_for
from mrframe.compiler.values import NotCompilable
from mrframe.dataflow import is_typed
from mrframe.io.memory import ItemSource
from mrframe.operators.records.combiner import fold_for
from mrframe.operators.records.compiled import chain_for, longest_chain, sampled_shapes
from mrframe.operators.records.conversion import ToRecords
from mrframe.operators.records.transforms import EachRecord
from mrframe.plan.keyed import ReduceRecords, RepartitionByKey
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Limit, Map, Read, Repartition, Reuse, Sample, Sort

# The input of a chain of functions, and the chain so far.
Flow = tuple[Types, tuple[EachRecord, ...]]


def translate_all(nodes: Sequence[Plan], objections: dict[Plan, str | None]) -> set[Plan]:
    """Add to the objections. Returns the nodes whose records' types show only as they run."""
    flows: dict[Plan, Flow | None] = {}
    unsure, later = set(), dict[Plan, tuple[EachRecord, ...]]()  # the rest of each node's chain
    for node in reversed(nodes):
        match node:
            case Map(rows, EachRecord() as operator) if objections.get(node) is None:
                later[rows] = (operator, *later.get(node, ()))
    for node in nodes:
        flows[node], given = None, flows[node.inputs[0]] if node.inputs else None
        if objections.get(node) is None:
            unsure |= {node} if given is None else set()
            try:
                flows[node] = _flow(node, given, later.get(node, ()))
            except NotCompilable as error:
                objections[node] = str(error)
    return unsure


def _flow(node: Plan, given: Flow | None, later: tuple[EachRecord, ...]) -> Flow | None:
    match node:
        case Read(ItemSource(items)) if items:
            return sampled_shapes(items, None), ()
        case Map(rows, ToRecords(column) as source) if is_typed(rows.columns):
            types = rows.columns or {}
            found = {name: column_for(name, types[name]) for name in source.names(types)}
            return (tuple(found.values()) if column is None else found[column]), ()
    if given is None:
        return None
    match node:
        case Map(_, EachRecord() as operator):
            chain = *given[1], operator
            count, reason = longest_chain((*chain, *later), given[0])
            if count >= len(chain):
                return given[0], chain
            if reason is not None:
                raise NotCompilable(reason)
            return _flow(node, _results(given), later)
        case ReduceRecords(_, reduction):
            fold = fold_for(reduction, keyed=bool(node.keys))
            pairs = fold.translated(chain_for(given[1], given[0]).shapes, [])[1]
            return None if reduction.finalizes else (pairs, ())
        case Limit() | Repartition() | RepartitionByKey() | Reuse() | Sample() | Sort():
            return _results(given)
    return None


def _results(flow: Flow) -> Flow:
    return chain_for(flow[1], flow[0]).shapes, ()
