"""Tell each of Records' functions, and the Frame before them, which keys of the dicts are read.

    map(row["a"]) (filter(row["b"]) (records (read a, b, c)))  ->  the same, of the fields a and b

`prune_columns` then reads only those columns.
"""

from dataclasses import replace

from mrframe.algebra.monoid import Monoid
from mrframe.operators.records.conversion import ToRecords
from mrframe.operators.records.transforms import EachRecord, FilterRecords, MapValues
from mrframe.optimizer.compile_functions import is_debugging
from mrframe.plan.keyed import ReduceRecords
from mrframe.plan.node import Plan, Rebuilt, push_down
from mrframe.plan.nodes import Map

Fields = frozenset[str]


def read_fields(plan: Plan) -> Plan:
    return plan if is_debugging() else push_down(plan, _node)


def _node(node: Plan, wanted: Fields | None) -> Rebuilt[Fields]:
    match node:
        case Map(rows, ToRecords(None) as operator) if wanted is not None:
            # A misspelt key is best reported with the whole row.
            if wanted <= set(rows.columns or ()):
                node = Map(rows, replace(operator, fields=wanted))
        case Map(rows, EachRecord() as operator) if not isinstance(operator, MapValues):
            # A record that is skipped is reported whole.
            fields = None if operator.max_errors else _read_by(operator.function)
            if isinstance(operator, FilterRecords):
                fields = None if fields is None or wanted is None else fields | wanted
            compilation = replace(operator.compilation, fields=fields)
            return Rebuilt(Map(rows, replace(operator, compilation=compilation)), [fields])
        case ReduceRecords(keys=(), of_values=False) if isinstance(
            node.reduction.operation, Monoid
        ):
            monoid = node.reduction.operation
            fields = frozenset(monoid.columns) or (None if monoid.update else _read_by(monoid.lift))
            compilation = replace(node.reduction.compilation, fields=fields)
            reduction = replace(node.reduction, compilation=compilation)
            return Rebuilt(replace(node, reduction=reduction), [fields])
    return Rebuilt(node, [None] * len(node.inputs))


def _read_by(function: object) -> Fields | None:
    from mrframe.compiler.fields import fields_read

    return fields_read(function)
