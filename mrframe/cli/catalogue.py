"""Parse the `--agg` option into built-in aggregates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mrframe as mr
from mrframe.errors import UsageError

# Each kind's class, and what follows it: a capital for a column, or an option's name.
_KINDS = {
    "count": "Count [X]",
    "sum": "Sum X",
    "kahan_sum": "KahanSum X",
    "product": "Product X",
    "min": "Min X",
    "max": "Max X",
    "mean": "Mean X",
    "var": "Var X [ddof]",
    "std": "Std X [ddof]",
    "skewness": "Skewness X",
    "kurtosis": "Kurtosis X",
    "covariance": "Covariance X Y [ddof]",
    "correlation": "Correlation X Y",
    "median": "Median X",
    "quantile": "Quantile X q",
    "approx_quantile": "ApproxQuantile X q",
    "count_distinct": "CountDistinct X",
    "approx_distinct": "ApproxDistinct X",
    "any": "Any X",
    "all": "All X",
    "first": "First X",
    "last": "Last X",
    "argmin": "ArgMin X WITNESS",
    "argmax": "ArgMax X WITNESS",
    "topk": "TopK X k",
    "collect": "Collect X",
    "concat": "Concat X [separator]",
    "set_union": "SetUnion X",
    "max_segment_sum": "MaxSegmentSum X",
    "histogram": "Histogram X [bins]",
}
_OPTION_TYPES = {"ddof": float, "q": float, "k": int, "bins": int, "separator": str}


def _usage(kind: str) -> str:
    return ":".join([kind, *_KINDS[kind].split()[1:]]).replace(":[", "[:")


HELP = (
    "Compute any aggregates of a table's columns, in one pass.\n\n"
    f"Kinds: {', '.join(map(_usage, _KINDS))}.\n\n"
    "\b\nExamples:\n"
    "  mrframe aggregate sales.csv --by region --agg count --agg sum:amount --exact\n"
    "  mrframe aggregate log/ --by path --agg p99=quantile:ms:0.99 --agg argmax:ms:user"
)


def parse(specifications: Sequence[str], *, exact: bool) -> dict[str, mr.Monoid]:
    """Parse texts such as "p99=quantile:ms:0.99", whose default name is "quantile_ms_0.99"."""
    aggregates = {}
    for text in specifications:
        head, *arguments = text.split(":")
        name, _, kind = head.rpartition("=")
        kind = kind.lower().replace("-", "_")
        if (name := name or "_".join([kind, *arguments])) in aggregates:
            raise UsageError(f"two aggregates are named {name!r}; write one as NAME={text}")
        aggregates[name] = _make(kind, arguments, exact)
    return aggregates


def _make(kind: str, arguments: list[str], exact: bool) -> mr.Monoid:
    if kind not in _KINDS:
        raise UsageError(f"no aggregate is called {kind!r}; there are: {', '.join(_KINDS)}")
    class_name, *parameters = _KINDS[kind].split()
    if len(arguments) > len(parameters):  # the last may hold colons of its own
        arguments[len(parameters) - 1 :] = [":".join(arguments[len(parameters) - 1 :])]
    columns: list[str] = []
    options: dict[str, Any] = {"exact": True} if exact and kind in ("sum", "mean") else {}
    try:
        if not all(parameter.startswith("[") for parameter in parameters[len(arguments) :]):
            raise ValueError
        for parameter, argument in zip(parameters, arguments, strict=False):
            if (option := parameter.strip("[]")) in _OPTION_TYPES:
                options[option] = _OPTION_TYPES[option](argument)
            else:
                columns.append(argument)
    except ValueError:
        raise UsageError(f"write {_usage(kind)}, not {':'.join([kind, *arguments])}") from None
    return getattr(mr, class_name)(*columns, **options)  # type: ignore[no-any-return]
