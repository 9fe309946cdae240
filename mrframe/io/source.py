"""What every reader of files shares: listing them, dealing them out, and columns from paths."""

import copy
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from mrframe.dataflow import (
    Columns,
    Needs,
    Source,
    Split,
    Use,
    checked_partitions,
    even_cuts,
    overlaps,
)
from mrframe.errors import InputError, UsageError
from mrframe.io.files import File, Paths, find_files, patterns_of
from mrframe.io.storage import FileSystem
from mrframe.kernels import columns, tables
from mrframe.tally import Tally

MIN_PART_BYTES = 1 << 16  # less is read in the time that a call takes
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".zst", ".zstd")
COMPRESSION_RATIO = 5  # a guess, to plan by

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Inputs(NamedTuple):
    """The arguments that every reader takes."""

    paths: Paths
    filesystem: FileSystem = None
    path_column: str | None = None
    partitions: int | None = None


@dataclass(frozen=True)
class FileSplit(Split):
    file: File

    def __str__(self) -> str:
        return self.file.path


class FileSource(Source):
    """Files are listed when the source is made, to fail early, and again for every run."""

    partitioned = True  # whether a folder such as `year=2024` gives a column
    max_errors = 0

    def __init__(self, inputs: Inputs) -> None:
        if not isinstance(inputs.path_column, str | None):
            raise UsageError(f"path_column takes a column's name, not {inputs.path_column!r}")
        self._path_column, self.partitions = inputs[2], checked_partitions(inputs.partitions)
        self._patterns = patterns_of(inputs.paths, inputs.filesystem)
        self.files: list[File] = []
        self.refresh()

    def refresh(self) -> None:
        files = find_files(self._patterns)
        if files != self.files:
            self._inspect(files)
            self.files, self._size = files, sum(map(_expected_size, files))
            self._folder_types = _folder_types(files) if self.partitioned else {}

    def _inspect(self, files: Sequence[File]) -> None:
        """Learn what there is to know of the files before any is read."""

    @abstractmethod
    def _columns(self) -> dict[str, pa.DataType]: ...

    @abstractmethod
    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]: ...

    def skipping(self, max_errors: int) -> Self:
        twin = copy.copy(self)  # so what a source learns must be replaced, never changed in place
        twin.max_errors = max_errors
        return twin

    def columns(self) -> Columns:
        return self._columns() | self._added()

    def _added(self) -> dict[str, pa.DataType]:
        own = self._columns()
        added = {name: type_ for name, type_ in self._folder_types.items() if name not in own}
        if self._path_column in own or self._path_column in added:
            raise UsageError(f"the files already have a column {self._path_column!r}")
        return added if self._path_column is None else {**added, self._path_column: pa.string()}

    def divide(self, parts: int, needs: Needs) -> Sequence[Sequence[Split]]:
        added = {n: t for n, t in self._added().items() if needs is None or n in needs}
        keys = frozenset(name for name in added if needs and needs[name] is Use.KEY)

        def labelled(split: FileSplit) -> Split:
            values = _folder_values(split.file) | {self._path_column or "": split.file.path}
            constants = {name: (values.get(name), type_) for name, type_ in added.items()}
            return _Labelled(split.file, split, constants, keys)

        return [list(map(labelled, part)) for part in self._divide(parts, needs)]

    def size(self) -> int:
        return self._size

    def useful_parts(self) -> int:
        return max(len(self.files), self.size() // MIN_PART_BYTES)

    def _byte_ranges(self, parts: int) -> list[list[tuple[File, int, int]]]:
        sizes = [file.size for file in self.files]
        spans = overlaps(sizes, even_cuts(sum(sizes), parts))
        return [[(self.files[i], start, stop) for i, start, stop in part] for part in spans]

    def _described(self) -> str:
        more = f" and {len(self._patterns) - 1} more" if len(self._patterns) > 1 else ""
        files = f"{len(self.files):,} file{'s' * (len(self.files) != 1)}"
        skipping = f", skipping up to {self.max_errors:,} bad records" * bool(self.max_errors)
        size = sum(file.size for file in self.files)
        return f"{self._patterns[0].given}{more} ({files}, {size:,} bytes){skipping}"


@dataclass(frozen=True)
class _Labelled(FileSplit):
    """Adds the columns that a file's path gives."""

    split: FileSplit
    constants: Mapping[str, tuple[str | None, pa.DataType]]
    keys: frozenset[str]  # the columns that may come as dictionaries

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        tally.path = self.file.path
        values = {name: _one(*constant) for name, constant in self.constants.items()}
        for batch in self.split.read(tally):
            for name, value in values.items():
                zeros = columns.from_numpy(np.zeros(batch.num_rows, np.int32))
                if name in self.keys and not value.null_count:
                    batch = batch.append_column(name, pa.DictionaryArray.from_arrays(zeros, value))
                else:
                    batch = batch.append_column(name, value.take(zeros))
            yield batch


def folded(name: str) -> str:
    """Two spellings of a column's name are the same in this form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def holds_middle(file: File, start: int, stop: int) -> bool:
    """A file that cannot be cut goes whole to the range that holds its middle."""
    return start <= file.size // 2 < stop


def common_schema(schemas: Mapping[File, pa.Schema]) -> pa.Schema:
    common = next(iter(schemas.values()))
    for file, schema in schemas.items():
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file.path} has two columns of one name: {', '.join(schema.names)}")
        try:
            common = common if schema == common else tables.common_schema([common, schema])
        except UsageError as error:
            raise InputError(f"{file.path} does not match the files before it: {error}") from None
    return pa.schema([(field.name, columns.workable(field.type)) for field in common])


def needed(schema: pa.Schema, needs: Needs) -> pa.Schema:
    return pa.schema([field for field in schema if needs is None or field.name in needs])


def _expected_size(file: File) -> int:
    return file.size * (COMPRESSION_RATIO if file.path.lower().endswith(COMPRESSED_SUFFIXES) else 1)


def _folder_values(file: File) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in file.folders)
    return {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, is_, v in pairs if k and is_}


def _folder_types(files: Sequence[File]) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    for file in files:
        for name, value in _folder_values(file).items():
            types.setdefault(name, pa.int64())
            if value is not None and not _PLAIN_INTEGER.fullmatch(value):
                types[name] = pa.string()
    return types


def _one(value: str | None, type_: pa.DataType) -> pa.Array:
    if value is None:
        return pa.nulls(1, type_)
    text = np.frombuffer(value.encode(errors="backslashreplace"), np.uint8)
    return columns.cast(columns.from_spans(pa.string(), text, np.array([0, len(text)])), type_)
