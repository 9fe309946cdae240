"""A call's outputs, packed as they are made, and set aside on disk once they outgrow a budget."""

import errno
import mmap
import tempfile
from typing import IO, Any

import numpy as np

from mrframe.errors import WorkerError
from mrframe.runtime import shipping
from mrframe.runtime.shipping import Parcel

ALIGNMENT = 64


class Spool:
    """The file has no name, so nothing is left of it however the worker ends."""

    def __init__(self, outputs: int, budget: int) -> None:
        self.size = 0
        self._outputs: list[list[Parcel]] = [[] for _ in range(outputs)]
        self._budget = budget
        self._held: list[Parcel] = []
        self._written: list[tuple[Parcel, list[slice]]] = []
        self._file: IO[bytes] | None = None

    def add(self, output: int, piece: Any) -> None:
        parcel = shipping.dumps_result(piece)
        self._outputs[output].append(parcel)
        self._held.append(parcel)
        self.size += parcel.size
        while self.size > self._budget and self._held:
            self._write(self._held.pop())

    def outputs(self) -> list[list[Parcel]]:
        """Those on disk are mapped, for Ray to copy from."""
        if self._file is not None:
            with self._file as file:
                data = np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)
            for parcel, places in self._written:
                parcel.pickled, *parcel.buffers = (data[place] for place in places)
        return self._outputs

    def _write(self, parcel: Parcel) -> None:
        places = []
        try:
            file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for buffer in (parcel.pickled, *parcel.buffers):
                file.write(bytes(-file.tell() % ALIGNMENT))
                places.append(slice(file.tell(), file.tell() + len(buffer)))
                file.write(np.frombuffer(buffer, np.uint8).data)
            file.flush()
        except OSError as error:
            why = "the disk is full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else error
            folder = tempfile.gettempdir()
            raise WorkerError(
                f"cannot spill to {folder}: {why}; free some, or set TMPDIR"
            ) from None
        parcel.pickled, parcel.buffers = b"", []
        self._written.append((parcel, places))
