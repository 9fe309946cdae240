"""Decide which of Records' functions are compiled, and say why the others are not.

A task has the last word, as only it sees its records' types. For `explain`, they are worked out
here as far as the plan tells them, and the functions are translated.
"""

import copy
import sys
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from mrframe.algebra.monoid import Monoid
from mrframe.operators.records.compilation import Compilation, compile_error
from mrframe.operators.records.conversion import ToFrame, ToRecords
from mrframe.operators.records.reduction import RecordReduction
from mrframe.operators.records.transforms import EachRecord, MapPartitions
from mrframe.plan.keyed import ReduceRecords
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Cached, Map, sources

if TYPE_CHECKING:
    from mrframe.compiler.inspection import Inspection

Mode = bool | Literal["auto"]

MIN_BYTES = 1 << 21  # of a job's input: less is interpreted in the time that compiling takes


def is_debugging() -> bool:
    """Whether a debugger, or a tool that measures coverage, follows this thread's lines."""
    monitoring = getattr(sys, "monitoring", None)
    tools = (monitoring.DEBUGGER_ID, monitoring.COVERAGE_ID) if monitoring else ()
    return sys.gettrace() is not None or any(monitoring and monitoring.get_tool(t) for t in tools)


def compile_functions(plan: Plan, mode: Mode, *, explaining: bool = False) -> Plan:
    nodes = list(plan.walk())
    if not any(_compilation(node) for node in nodes):
        return plan
    decided = _Decisions(nodes, mode, explaining).all()
    consumers = {one: node for node in nodes for one in node.inputs}
    rebuilt: dict[Plan, Plan] = {}
    for node in nodes:
        new = node.with_inputs([rebuilt[one] for one in node.inputs])
        if (compilation := decided.get(node)) is not None:
            feeds = node in consumers and decided.get(consumers[node], Compilation()).compiled
            compiled = feeds if _operator_is(node, ToRecords) else compilation.compiled
            # A block may hold packed records too.
            packs = feeds or node is plan or _operator_is(consumers[node], ToFrame)
            new = _with(new, replace(compilation, compiled=compiled, packs=packs))
        rebuilt[node] = new
    return rebuilt[plan]


class _Decisions:
    """Works out a `Compilation` for each node that has one."""

    def __init__(self, nodes: list[Plan], mode: Mode, explaining: bool) -> None:
        self._nodes, self._mode, self._explaining = nodes, mode, explaining
        size = sum(source.size() for source in sources(nodes[-1]))
        size += sum(b.handle.size for n in nodes if isinstance(n, Cached) for b in n.blocks)
        self._is_small = mode == "auto" and size < MIN_BYTES

    def all(self) -> dict[Plan, Compilation]:
        given = {node: found for node in self._nodes if (found := _compilation(node))}
        if self._mode is False or (self._mode == "auto" and is_debugging()):
            why = "compile=False" if self._mode is False else "a debugger is running"
            return {node: replace(c, note=f"interpreted, as {why}") for node, c in given.items()}
        if self._is_small and not self._explaining:
            return given
        objections = {node: self._objection(node) for node in given if _functions(node)}
        unsure: set[Plan] = set()
        if self._explaining:
            from mrframe.optimizer.record_types import translate_all

            unsure = translate_all(self._nodes, objections)
        return given | {
            node: self._decided(node, given[node], objection, node in unsure)
            for node, objection in objections.items()
        }

    def _decided(
        self, node: Plan, given: Compilation, objection: str | None, unsure: bool
    ) -> Compilation:
        what = node.reduction.label if isinstance(node, ReduceRecords) else str(node)
        is_users = not (isinstance(node, ReduceRecords) and node.reduction.is_built_in)
        required = self._mode is True and is_users
        if objection is not None and required:
            raise compile_error(what, objection)
        if objection is not None:
            return replace(given, objection=objection, note=f"interpreted: {objection}")
        note = "compiled" + ", if its records' types allow" * unsure
        if self._is_small:
            return replace(given, note=f"interpreted, as the input is small; if large, {note}")
        return replace(given, compiled=True, required=required, note=note)

    def _objection(self, node: Plan) -> str | None:
        match node:
            case ReduceRecords(_, RecordReduction(Monoid(identity=identity))):
                if copy.deepcopy(identity) is not identity:
                    return f"each key's state starts as a new {type(identity).__name__}"
        own = self._inspections[node]
        for other, theirs in self._inspections.items():
            may_change = theirs.objection or _operator_is(other, MapPartitions)
            if not own.objection and may_change and (name := own.disturbed_by(theirs)):
                return f"it reads {name}, which {other} may change"
        return own.objection

    @cached_property
    def _inspections(self) -> dict[Plan, "Inspection"]:
        from mrframe.compiler.inspection import inspect

        return {node: inspect(*found) for node in self._nodes if (found := _functions(node))}


def _operator_is(node: Plan, kind: type) -> bool:
    return isinstance(node, Map) and isinstance(node.operator, kind)


def _functions(node: Plan) -> tuple[Any, ...]:
    match node:
        case Map(_, EachRecord(function) | MapPartitions(function)):
            return (function,)
        case ReduceRecords(_, reduction):
            return reduction.functions() if reduction.has_identity else (reduction.operation,)
    return ()


def _compilation(node: Plan) -> Compilation | None:
    match node:
        case Map(_, EachRecord() | ToRecords() as holder) | ReduceRecords(_, holder):
            return holder.compilation
    return None


def _with(node: Any, compilation: Compilation) -> Plan:
    if isinstance(node, ReduceRecords):
        return replace(node, reduction=replace(node.reduction, compilation=compilation))
    return Map(node.input, replace(node.operator, compilation=compilation))
