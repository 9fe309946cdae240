"""Write a plan's rows: each call writes a part, and the driver commits them together."""

import os
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from mrframe.dataflow import PlanMismatch
from mrframe.errors import Error, OutputError, TaskError
from mrframe.io.formats import Csv, Format, Json, compressed
from mrframe.io.kinds import COMPRESSIONS
from mrframe.io.output import Output, open_input, open_output
from mrframe.io.storage import FileSystem, Location, locate, translated, without_query
from mrframe.kernels import columns, tables
from mrframe.mapreduce.plan import Plan, Step
from mrframe.runtime import job

Target = str | os.PathLike[str]


class Part(NamedTuple):
    name: str | None  # None if the call had no rows
    schemas: list[pa.Schema]  # if these do not agree, the part is of no use


@dataclass(frozen=True)
class Write(Step):
    format: Format
    draft: Location
    whole: bool  # whether a part is a file of its own, or a piece of one
    schema: pa.Schema | None = None  # set once calls have disagreed

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[list[Part]]:
        schemas: list[pa.Schema] = []
        empty: list[pa.Schema] = []

        def agreeing() -> Iterator[pa.RecordBatch]:
            for batch in _own_errors(batches):
                if not batch.num_rows:
                    empty[:] = [batch.schema]
                    continue
                batch = batch if self.schema is None else tables.cast(batch, self.schema)
                if not any(self.format.agrees(batch.schema, seen) for seen in schemas):
                    schemas.append(batch.schema)
                if len(schemas) == 1:
                    yield batch

        rows = agreeing()
        if (first := next(rows, None)) is None:
            yield [Part(None, empty)]
            return
        self.draft.require_shared()
        part = self.draft / (name := uuid.uuid4().hex)
        with translated(OutputError, f"cannot write {part}"), open_output(part) as stream:
            if self.whole:
                self.format.start(stream, first.schema)
            self.format.write(stream, first.schema, chain([first], rows))
        yield [Part(name, schemas)]

    def __str__(self) -> str:
        return f"write {self.format.suffixes[0][1:]}"


def _own_errors(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """What the job raises while a part is open must not pass for a failure to write."""
    try:
        yield from batches
    except (Error, PlanMismatch):
        raise
    except Exception as error:
        raise TaskError.of(error, "") from error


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
    format: Format,
    path: Target,
    filesystem: FileSystem,
    overwrite: bool,
    *,
    single: bool = False,
) -> None:
    """One file if asked, or if the path ends as one of this format does; otherwise a folder."""
    target, (suffix, compression) = locate(path, filesystem), suffixes_of(path)
    single = single or suffix in format.suffixes or compression is not None
    if compression and not format.compressible:
        raise OutputError(f"cannot write {target}: Parquet is compressed inside, so use .parquet")
    with Output(target, overwrite) as output:
        step = Write(format, output.draft, whole=not single)
        parts, schemas = _parts(plan, step)
        if not all(format.agrees(schema, schemas[0]) for schema in schemas):
            parts, schemas = _parts(plan, replace(step, schema=_common(schemas)))
        with output.writing():
            if single and not format.compressible and len(parts) == 1:
                output.commit_file(parts[0])
                return
            if single or not parts:
                parts = [_joined(output.draft, format, schemas[0], parts, compression)]
        if single:
            output.commit_file(parts[0])
        else:
            output.commit_folder(parts, format.suffixes[0])


def _parts(plan: Plan, step: Write) -> tuple[list[Location], list[pa.Schema]]:
    parts: list[Part] = list(chain.from_iterable(job.collect(plan.then(step))))
    written = [part for part in parts if part.name]
    schemas = [schema for part in written or parts for schema in part.schemas]
    known = pa.schema(
        [(name, type_ or pa.null()) for name, type_ in (plan.columns() or {}).items()]
    )
    locations = [step.draft / str(part.name) for part in written]
    return locations, schemas if written else schemas[:1] or [known]


def _common(schemas: Sequence[pa.Schema]) -> pa.Schema:
    common = tables.common_schema(schemas)
    fields = [(field.name, columns.decoded(field.type)) for field in common]
    return pa.schema(fields, schemas[0].metadata)


def _joined(
    draft: Location,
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
        open_output(whole := draft / "whole") as raw,
        compressed(raw, compression) as stream,
    ):
        format.join(stream, schema, opened())
    return whole
