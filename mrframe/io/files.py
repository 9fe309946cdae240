"""Find the files that paths name, and deal their bytes out evenly."""

import glob
import os
import stat
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from mrframe.dataflow import Columns, Needs, Source, Split, Tally, Use, even_cuts, overlaps
from mrframe.errors import InputError, UsageError
from mrframe.kernels import columns

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MIN_PART_BYTES = 1 << 16  # less is read in the time that a call takes


@dataclass(frozen=True)
class File:
    path: str
    size: int
    modified: int

    def open(self) -> BinaryIO:
        """Refuses a file that has changed under the job, whose splits would be wrong."""
        try:
            stream = open(self.path, "rb", buffering=0)  # noqa: PTH123, SIM115
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        if os.fstat(stream.fileno()).st_size < self.size:
            stream.close()
            raise InputError(f"{self.path} has shrunk since the job started")
        return stream

    def line_at(self, offset: int) -> int:
        """The number of the line that holds this byte, for an error message."""
        ends, last = 0, b""
        with self.open() as stream:
            while block := stream.read(min(1 << 20, offset - stream.tell())):
                ends += block.count(b"\n") + block.count(b"\r") - (last + block).count(b"\r\n")
                last = block[-1:]
        return ends + 1


@dataclass(frozen=True)
class FileSplit(Split):
    file: File

    def __str__(self) -> str:
        return self.file.path


@dataclass(frozen=True)
class _WithPath(FileSplit):
    split: FileSplit
    column: str
    use: Use

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        text = np.frombuffer(self.file.path.encode(errors="replace"), np.uint8)
        path = columns.from_spans(pa.string(), text, np.array([0, len(text)]))
        for batch in self.split.read(tally):
            zeros = columns.from_numpy(np.zeros(batch.num_rows, np.int32))
            paths = pa.DictionaryArray.from_arrays(zeros, path)
            paths = paths if self.use is Use.KEY else paths.dictionary_decode()
            yield batch.append_column(self.column, paths)


class FileSource(Source):
    """Files are listed when the source is made, to fail early, and again for every run."""

    def __init__(self, paths: Paths, partitions: int | None, path_column: str | None) -> None:
        if not isinstance(path_column, str | None):
            raise UsageError(f"path_column takes a column's name, not {path_column!r}")
        self._path_column = path_column
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        try:
            self._patterns = [os.fspath(path) for path in given]
        except TypeError:
            raise UsageError(f"expected a path or a list of paths, not {paths!r}") from None
        if not self._patterns:
            raise InputError("no input paths were given")
        self._folder, self.partitions = Path.cwd(), partitions
        self.files: list[File] = []
        self.refresh()

    def refresh(self) -> None:
        files = find_files(self._patterns, self._folder)
        if files != self.files:
            self._inspect(files)
            self.files = files

    def _inspect(self, files: Sequence[File]) -> None:
        """Learn what there is to know of the files before any is read."""

    @abstractmethod
    def _columns(self) -> dict[str, pa.DataType]: ...

    @abstractmethod
    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]: ...

    def columns(self) -> Columns:
        found = self._columns()
        if self._path_column in found:
            raise UsageError(f"the files already have a column {self._path_column!r}")
        return found if self._path_column is None else {**found, self._path_column: pa.string()}

    def divide(self, parts: int, needs: Needs) -> Sequence[Sequence[Split]]:
        divided, name = self._divide(parts, needs), self._path_column
        if name is None or (needs is not None and name not in needs):
            return divided
        use = Use.VALUES if needs is None else needs[name]
        return [[_WithPath(split.file, split, name, use) for split in part] for part in divided]

    def size(self) -> int:
        return sum(file.size for file in self.files)

    def useful_parts(self) -> int:
        return max(len(self.files), self.size() // MIN_PART_BYTES)

    def _byte_ranges(self, parts: int) -> list[list[tuple[File, int, int]]]:
        spans = overlaps([file.size for file in self.files], even_cuts(self.size(), parts))
        return [[(self.files[i], start, stop) for i, start, stop in part] for part in spans]

    def _described(self) -> str:
        more = f" and {len(self._patterns) - 1} more" if len(self._patterns) > 1 else ""
        files = f"{len(self.files):,} file{'s' * (len(self.files) != 1)}"
        return f"{self._patterns[0]}{more} ({files}, {self.size():,} bytes)"


def find_files(patterns: Iterable[str], folder: Path | None = None) -> list[File]:
    """In the order given, and by name within a folder or a glob."""
    return [file for pattern in patterns for file in _find(pattern, folder or Path.cwd())]


def _find(pattern: str, folder: Path) -> list[File]:
    if not pattern:
        raise InputError("an input path is empty")
    path = folder / Path(pattern).expanduser()
    try:
        if path.exists():
            files = list(_walk(path, ()))
            if not files:
                raise InputError(f"the folder {pattern} holds no data files")
        elif any(mark in pattern for mark in "*?["):
            matches = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
            paths = [folder / match for match in sorted(matches) if _is_data(Path(match).name)]
            # A recursive pattern matches both a folder and the files in it.
            files = list(dict.fromkeys(file for path in paths for file in _walk(path, ())))
            if not files:
                raise InputError(f"no file matches {pattern}")
        else:
            raise InputError(f"no such file or folder: {pattern}")
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return files


def _walk(path: Path, above: tuple[tuple[int, int], ...]) -> Iterator[File]:
    status = path.stat()
    if stat.S_ISREG(status.st_mode):
        yield File(str(path), status.st_size, status.st_mtime_ns)
    elif not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a pipe or a device, not a file; save it to one first")
    elif (identity := (status.st_dev, status.st_ino)) not in above:  # links can form a loop
        for name in sorted(filter(_is_data, os.listdir(path))):  # noqa: PTH208
            yield from _walk(path / name, (*above, identity))


def _is_data(name: str) -> bool:
    """Hidden files, and markers such as `_SUCCESS`, are not."""
    return not name.startswith((".", "_"))
