"""An input file, on a disk or in a store, as it was when it was listed."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from mrframe.errors import InputError
from mrframe.io.storage import (
    SHARE_IT,
    Location,
    this_host,
    translated,
)


@dataclass(frozen=True)
class File:
    path: str  # as the user knows it
    size: int
    modified: int
    folders: tuple[str, ...] = ()  # between the one that was named and the file
    remote: Location | None = field(default=None, compare=False)
    host: str = field(default_factory=this_host, compare=False)  # where it was found
    inode: int = field(default=0, compare=False)

    def open(self) -> BinaryIO:
        """Refuses a file that has changed under the job, whose splits would be wrong."""
        stream: Any
        with self.reading():
            if self.remote is None:
                if self.host != this_host():
                    self._require_shared()
                stream = open(self.path, "rb", buffering=0)  # noqa: PTH123, SIM115
                shrunk = os.fstat(stream.fileno()).st_size < self.size
            else:
                stream = self.remote.filesystem.open_input_file(self.remote.path)
                shrunk = stream.size() != self.size
        if shrunk:
            stream.close()
            raise self.changed()
        return stream  # type: ignore[no-any-return]

    def _require_shared(self) -> None:
        """A copy will do. A network file system keeps the inode of a file that has grown."""
        try:
            status = Path(self.path).stat()
        except OSError as error:
            problem = f"cannot see {self.path} ({error.strerror}), which {self.host} can"
        else:
            if status.st_size == self.size or status.st_ino == self.inode:
                return
            problem = (
                f"sees {status.st_size:,} bytes in {self.path}, where {self.host} saw {self.size:,}"
            )
        raise InputError(f"a worker on {this_host()} {problem}: {SHARE_IT}")

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """A few bytes, as far as the size that the file had when it was listed."""
        size = min(self.size, self.size if stop is None else stop) - start
        with self.open() as stream, self.reading():
            stream.seek(start)
            data = stream.read(size)
        if len(data) < size:
            raise self.changed()
        return data

    def mapped(self) -> pa.NativeFile:
        """Open for Arrow, which then copies nothing from a local file."""
        stream = self.open()
        if self.remote is not None:
            return stream
        stream.close()
        with self.reading():
            mapped = pa.memory_map(os.fsencode(self.path))
        if mapped.size() != self.size:
            mapped.close()
            raise self.changed()
        return mapped

    def reading(self) -> AbstractContextManager[None]:
        return translated(InputError, f"cannot read {self.path}")

    def changed(self) -> InputError:
        return InputError(f"{self.path} has changed since the job started")
