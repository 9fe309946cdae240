"""The arguments and options that several commands share."""

import enum
from pathlib import Path
from typing import Annotated

import typer


class Format(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or globs.")]
Column = Annotated[str, typer.Option("--column", metavar="NAME", help="The column of numbers.")]
By = Annotated[
    list[str] | None, typer.Option("--by", metavar="KEY", help="Group by this column; repeatable.")
]
FormatOption = Annotated[
    Format | None,
    typer.Option("--format", case_sensitive=False, help="Default: table on a terminal, else csv."),
]
Output = Annotated[
    Path | None, typer.Option("--output", metavar="PATH", help="Write to this new file instead.")
]
Workers = Annotated[
    int | None,
    typer.Option(
        "--workers",
        min=0,
        metavar="N",
        help="Ray actors; 0 runs in this process. Default: 0 for a small input, else one a CPU.",
    ),
]
Address = Annotated[
    str | None,
    typer.Option("--address", metavar="ADDRESS", help="A Ray cluster to join: host:port or auto."),
]
Report = Annotated[
    bool, typer.Option("--report", help="Print rows read, shuffle and times to standard error.")
]
Exact = Annotated[
    bool, typer.Option("--exact", help="Add floats exactly, so that no split can change a digit.")
]
