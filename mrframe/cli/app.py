"""The Typer application, with every command registered."""

from typing import Annotated

import typer

import mrframe
from mrframe.cli import catalogue, jobs, pipelines, trace_all_reduce, trace_rounds
from mrframe.cli.parsing import Command

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help keeps examples as written, and starts faster
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=Command)(pipelines.wordcount)
app.command(cls=Command)(pipelines.histogram)
app.command(cls=Command)(pipelines.stats)
app.command(cls=Command, help=catalogue.HELP)(pipelines.aggregate)
for command in (jobs.submit, jobs.status, jobs.logs, jobs.stop):
    app.command(cls=Command)(command)
trace = typer.Typer(help="Print the steps of a schedule.", no_args_is_help=True)
trace.add_typer(trace_all_reduce.app)
trace.add_typer(trace_rounds.app)
app.add_typer(trace, name="trace")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mrframe {mrframe.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """MapReduce, reduce-by-key and all-reduce on Ray.

    \b
    Examples:
      mrframe wordcount books/ --top 20
      mrframe histogram trips.parquet --column fare --bins 20
      mrframe stats sales.csv --column amount --by region
      mrframe submit job.py --address http://127.0.0.1:8265
    """
