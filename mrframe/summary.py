"""`Frame.describe`: the aggregates that sum up each column, and the table of their results."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from mrframe.algebra.extrema import Max, Min
from mrframe.algebra.hyperloglog import ApproxDistinct
from mrframe.algebra.moments import Std
from mrframe.algebra.monoid import Monoid
from mrframe.algebra.quantiles import ApproxQuantile
from mrframe.algebra.sums import Count, Mean
from mrframe.errors import Error
from mrframe.io.spelling import text_value
from mrframe.kernels import columns
from mrframe.operators.aggregation import binding_for

QUARTILES = {"p25": 0.25, "p50": 0.5, "p75": 0.75}

_SCHEMA = pa.schema(
    dict.fromkeys(["column", "type"], pa.string())
    | dict.fromkeys(["count", "nulls", "distinct"], pa.int64())
    | dict.fromkeys(["mean", "std"], pa.float64())
    | {"min": pa.string(), **dict.fromkeys(QUARTILES, pa.float64()), "max": pa.string()}
)


def summary(types: Mapping[str, Any], reduce: Callable[..., dict[str, Any]]) -> pa.Table:
    """A row for each column. `reduce` runs aggregates over the rows, and is called once."""
    wanted = {name: _aggregates(name, columns.decoded(type_)) for name, type_ in types.items()}
    named = {
        f"{at} {what}": one for at, own in enumerate(wanted.values()) for what, one in own.items()
    }
    results, rows = reduce(rows=Count(), **named), []
    for at, (name, own) in enumerate(wanted.items()):
        found = {what: results[f"{at} {what}"] for what in own}
        found |= dict(zip(QUARTILES, found.pop("quartiles", None) or (), strict=False))
        for quartile in found.keys() & QUARTILES.keys():  # an estimate may pass an end
            estimate, ends = found[quartile], (found["min"], found["max"])
            if estimate is not None:
                found[quartile] = min(max(estimate, float(ends[0])), float(ends[1]))
        for end in found.keys() & {"min", "max"}:
            found[end] = None if found[end] is None else text_value(found[end])
        for figure in found.keys() & {"mean", "std", *QUARTILES}:
            found[figure] = None if found[figure] is None else float(found[figure])
        shown = getattr(types[name], "dictionary_type", types[name])
        rows.append(
            {"column": name, "type": str(shown), "nulls": results["rows"] - found["count"], **found}
        )
    return pa.Table.from_pylist(rows, _SCHEMA)


def _aggregates(name: str, type_: pa.DataType) -> dict[str, Monoid]:
    chosen: dict[str, Monoid] = {"count": Count(name)}
    if not pa.types.is_nested(getattr(type_, "storage_type", type_)):
        chosen |= {"distinct": ApproxDistinct(name), "min": Min(name), "max": Max(name)}
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        quartiles = ApproxQuantile(name, list(QUARTILES.values()))
        chosen |= {"mean": Mean(name), "std": Std(name), "quartiles": quartiles}
    return {what: one for what, one in chosen.items() if _takes(one, name, type_)}


def _takes(monoid: Monoid, name: str, type_: pa.DataType) -> bool:
    try:
        binding_for(monoid, {name: type_})
    except Error:
        return False
    return True
