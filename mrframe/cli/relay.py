"""Run a built-in command on a Jobs server, with its results delivered here.

There, the command runs with `--relay`, and prints each table as one line of encoded Arrow. Here,
the tables go to the screen, files and plot that were asked for. Only an output in a store is
written by the cluster, which is nearer to it.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, is_dataclass, replace
from typing import Any

import pyarrow as pa

from mrframe.cli import inputs, options, remote
from mrframe.cli.output import Destination
from mrframe.cli.plot import Plot
from mrframe.cli.relayed import LogDestination
from mrframe.io.storage import is_in_store, locate
from mrframe.runtime import session
from mrframe.runtime.cluster.submission import Submission

_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


def run_command(name: str, given: dict[str, Any]) -> int:
    """Submit a command with its parsed arguments and option groups; return its exit status."""
    writing: options.OutputOptions = given.pop("writing")
    running: options.RunOptions = given.pop("running")
    inputs.refuse_streams(paths := given.pop("paths"))
    picture = Plot(path, writing.overwrite) if (path := given.pop("plot", None)) else None
    destinations = {}
    if picture or not is_in_store(writing.output or ""):
        destinations["result"] = Destination(writing)
        theirs = options.OutputOptions(overwrite=writing.overwrite)
    else:
        theirs = writing
    if (rejects := options.for_bad_records(writing, running)) is not None:
        destinations["rejects"] = Destination(rejects)
    there = replace(running, address="auto", bad_records="-" if rejects else None, relay=True)
    # A relative path can only mean one on a shared file system.
    paths = [path if is_in_store(path) else locate(path).path for path in paths]
    flags = [*_flags(given | {"writing": theirs, "running": there}), "--", *paths]
    command = shlex.join(["mrframe", name, *(_CREDENTIALS.sub("", path) for path in paths)])
    tables: dict[str, tuple[pa.Table, str | None]] = {}

    def receive(line: str) -> None:
        tables.update(LogDestination.read(line))

    submission = Submission(name, command, ["-P", "-m", "mrframe", name, *flags])
    if status := remote.run(remote.server_at(running.address), submission, receive):
        return status
    session.init(workers=0)  # for writing
    if picture:
        picture.draw(tables["result"][0], given["column"])
    for role, destination in destinations.items():
        table, bars = tables[role]
        destination.write(table, bars=bars)
    return 0


def _flags(given: Mapping[str, Any], defaults: Any = None) -> Iterator[str]:
    for name, value in given.items():
        flag = name.replace("_", "-")
        if is_dataclass(type(value)):
            yield from _flags(asdict(value), type(value))
        elif value is None or (defaults is not None and value == getattr(defaults, name)):
            continue
        elif isinstance(value, bool):
            if value or defaults is not None:
                yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, tuple):
            yield from (f"--{flag}", *map(str, value))
        else:
            yield from (f"--{flag}={v}" for v in (value if isinstance(value, list) else [value]))
