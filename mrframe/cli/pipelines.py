"""The commands that run built-in jobs: `wordcount`, `histogram`, `stats` and `aggregate`."""

import sys
from typing import Annotated, Literal

import typer

import mrframe as mr
from mrframe.cli import catalogue, options
from mrframe.cli.parsing import grouped


@grouped
def wordcount(
    paths: options.Paths,
    *,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only the N most frequent words.")
    ] = None,
    lower: Annotated[bool, typer.Option("--lower", help="Count in lower case.")] = False,
    tokens: Annotated[
        Literal["whitespace", "words"],
        typer.Option(help="Split at white space, or take runs of letters and digits."),
    ] = "whitespace",
    raw_keys: options.RawKeys = False,
    writing: options.OutputOptions,
    text: options.TextOptions,
    running: options.RunOptions,
) -> None:
    """Count the words of text files, most frequent first.

    \b
    Examples:
      mrframe wordcount books/ --top 20 --lower --tokens words
      mrframe wordcount 'logs/*.gz' --workers 8 --format json > counts.json
    """
    from mrframe.cli.running import by_frequency, command, recounted

    with command(paths, writing, running) as job:
        words = job.read_text(text).words("line", lower=lower, tokens=tokens)
        with job.running(counts := words.reduce_by_key("word", count=mr.Count())):
            table = counts.to_arrow()
        table = table if raw_keys else recounted(table)
        job.destination.write(by_frequency(table, top))


@grouped
def histogram(
    paths: options.Paths,
    *,
    column: Annotated[str, typer.Option(metavar="NAME", help="The column of numbers.")],
    bins: Annotated[int, typer.Option(min=1, metavar="N", help="The number of equal bins.")] = 10,
    range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LO HI", help="Default: the data's own, found in a first pass."),
    ] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="Draw it too: .png, .svg or .pdf.")
    ] = None,
    writing: options.OutputOptions,
    table: options.TableOptions,
    running: options.RunOptions,
) -> None:
    """Count a column's values in equal bins.

    \b
    Examples:
      mrframe histogram trips/ --column fare --bins 20 --plot fares.png
      mrframe histogram scores.csv --column score --range 0 100
    """
    from mrframe.cli.plot import Plot
    from mrframe.cli.running import command
    from mrframe.kernels.tables import from_any

    picture = None if plot is None else Plot(plot, writing.overwrite)
    with command(paths, writing, running) as job:
        frame = job.read_table(table, numbers=[column])
        binning = {"bins": mr.Histogram(column, bins=bins, range=range)}
        counts, edges, below, above, nan = job.reduce(frame, binning)["bins"]
        unbinned = f"in no bin: {below:,} below, {above:,} above, {nan:,} NaN"
        note = unbinned if below or above or nan else ""
        result = from_any({"low": edges[:-1], "high": edges[1:], "count": counts}, "the histogram")
        result = result.replace_schema_metadata({"note": note} if note else None)
        if picture:
            picture.draw(result, column)
        job.destination.write(result, bars="count")
    if note:
        print(note, file=sys.stderr)


@grouped
def stats(
    paths: options.Paths,
    *,
    column: Annotated[
        list[str], typer.Option(metavar="NAME", help="A column of numbers; repeatable.")
    ],
    by: options.By = None,
    exact: options.Exact = False,
    raw_keys: options.RawKeys = False,
    writing: options.OutputOptions,
    table: options.TableOptions,
    running: options.RunOptions,
) -> None:
    """Summarise columns: count, mean, variance, deviation and extremes.

    The variance is the sample's, with the divisor n - 1. Nulls are skipped.
    Several columns give a row for each, with its name under `column`.

    \b
    Examples:
      mrframe stats sales.csv --column amount
      mrframe stats sales.csv --column amount --column units --by region
      mrframe stats trips/ --column fare --by city --by weekday --format json
    """
    from mrframe.cli.running import command
    from mrframe.cli.unpivot import unpivot

    each = [_statistics(name, exact) for name in column]
    with command(paths, writing, running) as job:
        aggregates = each[0]
        if len(column) > 1:
            aggregates = {f"{s} {i}": m for i, own in enumerate(each) for s, m in own.items()}
        frame = job.read_table(table, numbers=column)
        result = job.summarise(frame, by or [], aggregates, raw_keys)
        job.destination.write(unpivot(result, column, list(each[0])) if len(column) > 1 else result)


def _statistics(column: str, exact: bool) -> dict[str, "mr.Monoid"]:
    return {
        "count": mr.Count(column),
        "mean": mr.Mean(column, exact=exact),
        "var": mr.Var(column),
        "std": mr.Std(column),
        "min": mr.Min(column),
        "max": mr.Max(column),
    }


@grouped
def aggregate(
    paths: options.Paths,
    *,
    agg: Annotated[
        list[str],
        typer.Option(metavar="[NAME=]KIND:COLUMN", help="An aggregate to compute; repeatable."),
    ],
    by: options.By = None,
    top: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Only the N groups with the largest first aggregate."
        ),
    ] = None,
    exact: options.Exact = False,
    raw_keys: options.RawKeys = False,
    writing: options.OutputOptions,
    table: options.TableOptions,
    running: options.RunOptions,
) -> None:
    from mrframe.cli.running import columns_of_numbers, command

    if top is not None and not by:
        raise mr.UsageError("--top needs --by")
    aggregates = catalogue.parse(agg, exact=exact)
    with command(paths, writing, running) as job:
        frame = job.read_table(table, numbers=columns_of_numbers(aggregates))
        job.destination.write(job.summarise(frame, by or [], aggregates, raw_keys, top))
