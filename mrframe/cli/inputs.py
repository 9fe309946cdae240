"""Choose a reader for the paths on a command line, and find the columns that it names."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import mrframe as mr
from mrframe.cli import options
from mrframe.errors import InputError, UsageError
from mrframe.io.content import content_of, head_of
from mrframe.io.declared import NUMBER
from mrframe.io.files import File, find_files, patterns_of
from mrframe.io.source import folded
from mrframe.io.storage import translated

_MAGIC = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\x00|\xff\xff\xff\xff",
    "NumPy": rb"\x93NUMPY",
}
_SUFFIXES = {
    "Parquet": "parquet|pq",
    "Arrow": "arrows?|feather|ipc",
    "NumPy": "npy",
    "JSON": "jsonl?|ndjson",
    "CSV": "[ctp]sv|tab",
}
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
                source = (
                    sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
                )
                shutil.copyfileobj(source, target, 1 << 20)
            saved[index] = str(copy)
        yield saved


def _is_stream(path: str) -> bool:
    try:
        return path in ("-", "/dev/stdin") or Path(path).is_fifo()
    except OSError:  # the reader will say why
        return False


def read_table(
    paths: Sequence[str], given: options.Table, numbers: Sequence[str] = ()
) -> tuple[mr.Frame, bool]:
    """And whether it is CSV. In the columns `numbers`, anything else is a bad record."""
    kinds: dict[str | None, str] = {}
    for file in find_files(patterns_of(paths)):
        kinds.setdefault(_kind(file, given.encoding), file.path)
    kinds = {kind: path for kind, path in kinds.items() if kind} or kinds
    if len(kinds) > 1:
        (a, a_path), (b, b_path), *_ = kinds.items()
        raise InputError(f"{a_path} is {a} but {b_path} is {b}; give files of one kind")
    (kind, path), *_ = kinds.items()
    if kind is None:
        raise InputError(f"{path} is empty")
    types: dict[str, Any] = {}
    for text in given.type or ():
        name, _, types[name] = text.rpartition("=")
        if not name:
            raise UsageError(f"write --type NAME=TYPE, not --type {text}")
    if kind == "CSV":
        declared = set(map(folded, types))
        return mr.read_csv(
            paths,
            delimiter="\t" if given.delimiter in ("tab", r"\t") else given.delimiter,
            header=given.header,
            names=given.names.split(",") if given.names else None,
            types=types | {name: NUMBER for name in numbers if folded(name) not in declared},
            quote=given.quote or None,
            skip_rows=given.skip_rows,
            totals=given.totals,
            decimal=given.decimal,  # type: ignore[arg-type]
            date_order=given.date_order and given.date_order.value,  # type: ignore[arg-type]
            encoding=given.encoding,
        ), True
    usable = {"type": given.type, "encoding": given.encoding} if kind == "JSON" else {}
    for name, value in vars(given).items():
        if name not in usable and value != getattr(options.Table, name):
            raise UsageError(f"--{name.replace('_', '-')} does not apply: {path} is {kind}")
    if kind == "JSON":
        return mr.read_json(paths, types=types, encoding=given.encoding), False
    readers = {"Parquet": mr.read_parquet, "Arrow": mr.read_arrow, "NumPy": mr.read_numpy}
    return readers[kind](paths), False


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


def _kind(file: File, encoding: str | None) -> str | None:
    """By a binary format's mark, else the extension, else the text's start. None if empty."""
    compression, head = head_of(file)
    for kind, magic in _MAGIC.items():
        if re.match(magic, head):
            if compression:
                raise InputError(f"{file.path} is {kind} inside {compression}; unpack it first")
            return kind
    if not head:
        return None
    for kind, suffix in _SUFFIXES.items():
        if re.search(rf"\.({suffix})(\.(gz|bz2|zstd?))?$", file.path, re.IGNORECASE):
            return kind
    content = content_of(file, encoding)
    text = head[content.mark_bytes :].decode(content.encoding or "utf-8", "replace")
    return "JSON" if _STARTS_JSON.match(text) else "CSV"
