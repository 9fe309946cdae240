"""Group a stage's adjacent record functions, to be compiled as one loop or else interpreted."""

from collections.abc import Iterable
from itertools import groupby

from mrframe.operators.mapper import MapOperator
from mrframe.operators.records.conversion import ToRecords
from mrframe.operators.records.transforms import EachRecord, Interpreted


def chained(operators: Iterable[MapOperator]) -> tuple[MapOperator, ...]:
    result: list[MapOperator] = []
    for compiled, group in groupby(operators, _is_compiled):
        run = tuple(group)
        functions = tuple(operator for operator in run if isinstance(operator, EachRecord))
        if compiled:
            from mrframe.operators.records.compiled import CompiledChain

            last, source = run[-1], run[0] if isinstance(run[0], ToRecords) else None
            assert isinstance(last, EachRecord | ToRecords)
            result.append(CompiledChain(source, functions, last.compilation.packs))
        else:
            result += run if compiled is None else [Interpreted(functions)]
    return tuple(result)


def _is_compiled(operator: MapOperator) -> bool | None:
    """None for an operator that is in no chain."""
    if isinstance(operator, ToRecords):
        return operator.compilation.compiled or None
    return operator.compilation.compiled if isinstance(operator, EachRecord) else None
