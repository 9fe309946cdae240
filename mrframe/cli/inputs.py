"""Choose a reader for the paths on a command line, and find the columns that it names."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

import mrframe as mr
from mrframe.cli import options
from mrframe.errors import InputError, UsageError
from mrframe.io.content import content_of, head_of
from mrframe.io.files import File
from mrframe.io.kinds import Kind, kind_by_mark, kind_by_name
from mrframe.io.listing import find_files, patterns_of
from mrframe.io.schemas import NUMBER, folded
from mrframe.io.storage import translated

_STARTS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')


def refuse_streams(paths: Sequence[str]) -> None:
    for path in filter(_is_stream, paths):
        raise UsageError(f"a cluster's workers cannot read {path}; give them a shared file")


@contextmanager
def saved_streams(paths: Sequence[str]) -> Iterator[list[str]]:
    """The paths, with standard input and pipes saved to files: a job may read its input twice."""
    with ExitStack() as stack:
        saved = list(paths)
        for index, path in enumerate(paths):
            if not _is_stream(path):
                continue
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mrframe-"))
            copy = Path(folder, "standard input" if path == "-" else Path(path).name)
            with translated(InputError, f"cannot read {copy.name}"), copy.open("wb") as target:
                pipe = None if path == "-" else stack.enter_context(Path(path).open("rb"))
                shutil.copyfileobj(pipe or sys.stdin.buffer, target, 1 << 20)
            saved[index] = str(copy)
        yield saved


def _is_stream(path: str) -> bool:
    try:
        return path in ("-", "/dev/stdin") or Path(path).is_fifo()
    except OSError:  # the reader will say why
        return False


def read_table(
    paths: Sequence[str], given: options.TableOptions, numbers: Sequence[str] = ()
) -> tuple[mr.Frame, bool]:
    """The frame, and whether it is CSV. In the columns `numbers`, a non-number is a bad record."""
    kind, path = _common_kind(paths, given.encoding)
    types = dict(map(_declaration, given.type or ()))
    if kind is Kind.CSV:
        declared = set(map(folded, types))
        numeric = {name: NUMBER for name in numbers if folded(name) not in declared}
        try:
            return _read_csv(paths, given, types | numeric), True
        except InputError:
            if not (dated := _dated(paths, given, types, list(numeric))):
                raise
        rest = {name: NUMBER for name in numeric if name not in dated}
        return _read_csv(paths, given, types | rest), True
    usable = ("type", "encoding") if kind is Kind.JSON else ()
    for name, value in vars(given).items():
        if name not in usable and value != getattr(options.TableOptions, name):
            raise UsageError(f"--{name.replace('_', '-')} does not apply: {path} is {kind}")
    if kind is Kind.JSON:
        return mr.read_json(paths, types=types, encoding=given.encoding), False
    read = {Kind.PARQUET: mr.read_parquet, Kind.ARROW: mr.read_arrow, Kind.NUMPY: mr.read_numpy}
    return read[kind](paths), False


def column(frame: mr.Frame, name: str) -> str:
    """The column that a person means by this name, whatever its letter case."""
    existing = list(frame._columns or ())
    alike = [other for other in existing if folded(other) == folded(name)]
    if name not in existing and not alike and existing[:1] == ["column0"]:
        raise UsageError(
            f"no column {name!r}: the input has no header, so its columns are "
            f"{', '.join(existing)}; give --names, or --header if it has one"
        )
    return alike[0] if len(alike) == 1 else name


def _dated(
    paths: Sequence[str], given: options.TableOptions, types: dict[str, Any], names: Sequence[str]
) -> list[str]:
    """Those of the columns that hold dates, which have a mean and quantiles too."""
    found = (frame := _read_csv(paths, given, types))._columns or {}
    return [n for n in names if pa.types.is_temporal(found.get(column(frame, n)) or pa.null())]


def _read_csv(paths: Sequence[str], given: options.TableOptions, types: dict[str, Any]) -> mr.Frame:
    return mr.read_csv(
        paths,
        delimiter="\t" if given.delimiter in ("tab", r"\t") else given.delimiter,
        header=given.header,
        names=given.names.split(",") if given.names else None,
        types=types,
        quote=given.quote or None,
        skip_rows=given.skip_rows,
        totals=given.totals,
        decimal=given.decimal,  # type: ignore[arg-type]
        date_order=given.date_order and given.date_order.value,  # type: ignore[arg-type]
        date_format=given.date_format,
        null_values=given.null_values,
        escape=given.escape,
        encoding=given.encoding,
    )


def _declaration(text: str) -> tuple[str, str]:
    name, _, type_ = text.rpartition("=")
    if not name:
        raise UsageError(f"write --type NAME=TYPE, not --type {text}")
    return name, type_


def _common_kind(paths: Sequence[str], encoding: str | None) -> tuple[Kind, str]:
    """The format that all the files share, and the first file that has it."""
    files = find_files(patterns_of(paths))
    firsts: dict[Kind, str] = {}
    for file in files:
        if kind := _kind(file, encoding):
            firsts.setdefault(kind, file.path)
    if not firsts:
        raise InputError(f"{files[0].path} is empty")
    if len(firsts) > 1:
        (a, a_path), (b, b_path), *_ = firsts.items()
        raise InputError(f"{a_path} is {a} but {b_path} is {b}; give files of one kind")
    return firsts.popitem()


def _kind(file: File, encoding: str | None) -> Kind | None:
    """Detect a format by magic bytes, else the extension, else the text's start. None if empty."""
    compression, head = head_of(file)
    if not head:
        return None
    if (marked := kind_by_mark(head)) and compression:
        raise InputError(f"{file.path} is {marked} inside {compression}; unpack it first")
    if kind := marked or kind_by_name(file.path):
        return kind
    content = content_of(file, encoding)
    text = head[content.mark_bytes :].decode(content.encoding or "utf-8", "replace")
    return Kind.JSON if _STARTS_JSON.match(text) else Kind.CSV
