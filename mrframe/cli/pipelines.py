"""`wordcount`, `histogram`, `stats` and `aggregate`."""

import sys
from typing import Annotated

import typer

import mrframe as mr
from mrframe.cli import catalogue, options


def wordcount(
    paths: options.Paths,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the N most frequent words.")
    ] = None,
    lower: Annotated[bool, typer.Option("--lower", help="Count in lower case.")] = False,
    format: options.FormatOption = None,
    output: options.Output = None,
    workers: options.Workers = None,
    address: options.Address = None,
    report: options.Report = False,
) -> None:
    """Count the words of text files, most frequent first.

    \b
    Examples:
      mrframe wordcount books/ --top 20 --lower
      mrframe wordcount 'logs/*.txt' --workers 8 --format json > counts.json
    """
    from mrframe.cli.output import Destination
    from mrframe.cli.running import running

    destination = Destination(format, output)
    counts = mr.read_text(paths).words("line", lower=lower).reduce_by_key("word", count=mr.Count())
    with running(counts, workers, address, report):
        table = counts.to_arrow()
    destination.write(table.sort_by([("count", "descending"), ("word", "ascending")])[:top])


def histogram(
    paths: options.Paths,
    column: options.Column,
    bins: Annotated[int, typer.Option(min=1, metavar="N", help="The number of equal bins.")] = 10,
    range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LO HI", help="Default: the data's own, found in a first pass."),
    ] = None,
    format: options.FormatOption = None,
    output: options.Output = None,
    workers: options.Workers = None,
    address: options.Address = None,
    report: options.Report = False,
) -> None:
    """Count a Parquet or CSV column's values in equal bins.

    \b
    Examples:
      mrframe histogram trips/ --column fare --bins 20
      mrframe histogram scores.csv --column score --range 0 100
    """
    from mrframe.cli.inputs import read_table
    from mrframe.cli.output import Destination
    from mrframe.cli.running import running
    from mrframe.kernels.tables import from_any

    destination = Destination(format, output)
    frame, binning = read_table(paths), mr.Histogram(column, bins=bins, range=range)
    with running(frame, workers, address, report, checking={"bins": binning}):
        counts, edges, below, above, nan = frame.reduce(bins=binning)["bins"]
    table = from_any({"low": edges[:-1], "high": edges[1:], "count": counts}, "the histogram")
    destination.write(table, bars="count")
    if below or above or nan:
        print(f"in no bin: {below:,} below, {above:,} above, {nan:,} NaN", file=sys.stderr)


def stats(
    paths: options.Paths,
    column: options.Column,
    by: options.By = None,
    exact: options.Exact = False,
    format: options.FormatOption = None,
    output: options.Output = None,
    workers: options.Workers = None,
    address: options.Address = None,
    report: options.Report = False,
) -> None:
    """Summarise a Parquet or CSV column: count, mean, variance, deviation and extremes.

    The variance is the sample's, with the divisor n - 1. Nulls are skipped.

    \b
    Examples:
      mrframe stats sales.csv --column amount
      mrframe stats trips/ --column fare --by city --by weekday --format json
    """
    from mrframe.cli.inputs import read_table
    from mrframe.cli.output import Destination
    from mrframe.cli.running import summarise

    destination = Destination(format, output)
    kinds = (mr.Count, mr.Mean, mr.Var, mr.Std, mr.Min, mr.Max)
    aggregates = {kind.__name__.lower(): kind(column) for kind in kinds}
    aggregates["mean"] = mr.Mean(column, exact=True) if exact else mr.Mean(column)
    destination.write(summarise(read_table(paths), by or [], aggregates, workers, address, report))


def aggregate(
    paths: options.Paths,
    agg: Annotated[
        list[str],
        typer.Option(metavar="[NAME=]KIND:COLUMN", help="An aggregate to compute; repeatable."),
    ],
    by: options.By = None,
    exact: options.Exact = False,
    format: options.FormatOption = None,
    output: options.Output = None,
    workers: options.Workers = None,
    address: options.Address = None,
    report: options.Report = False,
) -> None:
    from mrframe.cli.inputs import read_table
    from mrframe.cli.output import Destination
    from mrframe.cli.running import summarise

    destination, aggregates = Destination(format, output), catalogue.parse(agg, exact=exact)
    destination.write(summarise(read_table(paths), by or [], aggregates, workers, address, report))
