"""Write a plan's rows: each task writes a part, and the driver commits them together."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from mrframe import actions
from mrframe.errors import OutputError
from mrframe.io.formats import Csv, Format, Json, compressed
from mrframe.io.kinds import COMPRESSIONS
from mrframe.io.output import Output, open_input, open_output
from mrframe.io.storage import FileSystem, Location, locate, without_query
from mrframe.kernels import columns, tables
from mrframe.operators.write import Part, Write
from mrframe.options import Options
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Map

Target = str | os.PathLike[str]
Parts = tuple[list[Location], list[pa.Schema]]  # the files that were written, and their columns


def suffixes_of(path: Target) -> tuple[str, str | None]:
    """A path's own suffix in lower case, and the compression that a further one asks for."""
    stem, suffix = os.path.splitext(without_query(str(path)).lower())  # noqa: PTH122
    compression = COMPRESSIONS.get(suffix)
    return os.path.splitext(stem)[1] if compression else suffix, compression  # noqa: PTH122


def csv_format(path: Target, delimiter: str | None, spreadsheet: bool) -> Csv:
    by_suffix = "\t" if suffixes_of(path)[0] == ".tsv" else ","
    return Csv(by_suffix if delimiter is None else delimiter, spreadsheet)


def json_format(path: Target) -> Json:
    return Json(array=suffixes_of(path)[0] == ".json")


def write(
    plan: Plan,
    options: Options,
    format: Format,
    path: Target,
    filesystem: FileSystem,
    overwrite: bool,
    *,
    single: bool = False,
) -> None:
    """One file if asked, or if the path ends as one of this format does; otherwise a folder."""
    _write(partial(_parts, plan, options), format, path, filesystem, overwrite, single)


def write_batches(
    batches: Sequence[pa.RecordBatch],
    format: Format,
    path: Target,
    filesystem: FileSystem,
    overwrite: bool,
) -> None:
    """As `write`, for rows that this process holds."""

    def parts_of(writer: Write) -> Parts:
        (((name, schemas),),) = writer(iter(batches))
        return [writer.staging / name] if name else [], schemas

    _write(parts_of, format, path, filesystem, overwrite, False)


def _write(
    parts_of: Callable[[Write], Parts],
    format: Format,
    path: Target,
    filesystem: FileSystem,
    overwrite: bool,
    single: bool,
) -> None:
    target, (suffix, compression) = locate(path, filesystem), suffixes_of(path)
    single = single or suffix in format.suffixes or compression is not None
    if compression and not format.compressible:
        raise OutputError(f"cannot write {target}: Parquet is compressed inside, so use .parquet")
    with Output(target, overwrite) as output:
        writer = Write(format, output.staging, whole=not single)
        parts, schemas = parts_of(writer)
        if not all(format.agrees(schema, schemas[0]) for schema in schemas):
            parts, schemas = parts_of(replace(writer, schema=_common(schemas)))
        with output.writing():
            if single and not format.compressible and len(parts) == 1:
                output.commit_file(parts[0])
                return
            if single or not parts:
                parts = [_joined(output.staging, format, schemas[0], parts, compression)]
        if single:
            output.commit_file(parts[0])
        else:
            output.commit_folder(parts, format.suffixes[0])


def _parts(plan: Plan, options: Options, writer: Write) -> Parts:
    parts: list[Part] = list(chain.from_iterable(actions.collect(Map(plan, writer), options)))
    written = [part for part in parts if part.name]
    schemas = [schema for part in written or parts for schema in part.schemas]
    known = pa.schema([(name, type_ or pa.null()) for name, type_ in (plan.columns or {}).items()])
    locations = [writer.staging / str(part.name) for part in written]
    return locations, schemas if written else schemas[:1] or [known]


def _common(schemas: Sequence[pa.Schema]) -> pa.Schema:
    common = tables.common_schema(schemas)
    fields = [(field.name, columns.decoded(field.type)) for field in common]
    return pa.schema(fields, schemas[0].metadata)


def _joined(
    staging: Location,
    format: Format,
    schema: pa.Schema,
    parts: Sequence[Location],
    compression: str | None,
) -> Location:
    def opened() -> Iterator[pa.NativeFile]:
        for part in parts:
            with open_input(part) as stream:
                yield stream

    with (
        open_output(whole := staging / "whole") as raw,
        compressed(raw, compression) as stream,
    ):
        format.join(stream, schema, opened())
    return whole
