"""Send the user's functions and values to a worker, and results back.

Workers may not be able to import the user's own modules, or may hold a stale copy of one that has
since been edited. So whatever is not installed travels by value, as `__main__` always does.
"""

import io
import os
import pickle
import sys
import sysconfig
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from numpy.typing import NDArray
from ray.cloudpickle import cloudpickle
from ray.exceptions import RayError

from mrframe.errors import UsageError, WorkerError

_registry_lock = threading.RLock()  # cloudpickle has one by-value registry a process


@dataclass
class Parcel:
    """A pickle, and what Ray must see beside it: buffers to share, and references to count."""

    pickled: bytes = b""
    buffers: list[NDArray[np.uint8]] = field(default_factory=list)
    references: list[Any] = field(default_factory=list)
    surroundings: tuple[str, list[str]] | None = None  # the sender's folder and import path

    @property
    def size(self) -> int:
        return len(self.pickled) + sum(map(len, self.buffers))


def dumps(value: Any) -> Parcel:
    """From the driver to a worker."""
    with _registry_lock:
        try:
            parcel = _Packer(by_value=True).pack(value)
        except Exception as obstacle:
            try:  # a module that holds a lock or a connection can still be imported there
                parcel = _Packer(by_value=False).pack(value)
            except Exception:
                raise UsageError(
                    f"cannot send the job's functions or data to the workers: {obstacle}. "
                    "Create such an object inside the function that uses it."
                ) from obstacle
    parcel.surroundings = str(Path.cwd()), [entry for entry in sys.path if isinstance(entry, str)]
    return parcel


def dumps_result(value: Any) -> Parcel:
    """From a worker, to the driver or another worker."""
    try:
        return _Packer(by_value=False).pack(value)
    except Exception as obstacle:
        raise UsageError(f"a worker cannot send its records or states: {obstacle}") from obstacle


def loads(parcel: Parcel) -> Any:
    """A worker also takes on the driver's folder and import path, where they exist."""
    if parcel.surroundings is not None:
        folder, path = parcel.surroundings
        with suppress(OSError):
            os.chdir(folder)
        sys.path.extend(entry for entry in path if entry not in sys.path)
    return _Unpacker(parcel).load()


def put(value: Any) -> Any:
    """A reference to a copy in the object store, which `fetch` reads on any node."""
    return ray.put(dumps(value))


def fetch(reference: Any, what: str) -> Any:
    try:
        return loads(ray.get(reference))
    except RayError as error:
        raise WorkerError(f"{what} was lost: {gist(error)}") from error


def gist(error: BaseException) -> str:
    """Ray's last line says the most; the whole message stays in the error's cause."""
    return str(error).strip().splitlines()[-1][:300]


class _Packer(cloudpickle.Pickler):
    def __init__(self, *, by_value: bool) -> None:
        self._stream, self._parcel, self._by_value = io.BytesIO(), Parcel(), by_value
        self._registered: list[ModuleType] = []
        buffers = self._parcel.buffers

        def keep_inside(buffer: pickle.PickleBuffer) -> bool:
            # Shared buffers arrive read-only, which the user's own arrays must not become.
            view = buffer.raw()
            shared = view.readonly or type(view.obj).__module__.startswith("pyarrow")
            if shared:
                buffers.append(np.frombuffer(view, np.uint8))
            return not shared

        super().__init__(self._stream, 5, keep_inside)  # type: ignore[no-untyped-call]

    def pack(self, value: Any) -> Parcel:
        try:
            self.dump(value)  # type: ignore[no-untyped-call]
        finally:
            for module in self._registered:
                cloudpickle.unregister_pickle_by_value(module)
        self._parcel.pickled = self._stream.getvalue()
        return self._parcel

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ray.ObjectRef):
            self._parcel.references.append(value)
            return _reference, (len(self._parcel.references) - 1,)
        if isinstance(value, pa.RecordBatch) and not value.num_columns:
            return _bare_rows, (value.num_rows,)  # Arrow's own pickle would forget how many
        if self._by_value and isinstance(value, FunctionType | type | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            module = sys.modules.get(name)
            if (
                module is not None
                and _is_users(name, getattr(module, "__file__", None))
                and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            ):
                cloudpickle.register_pickle_by_value(module)
                self._registered.append(module)
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


class _Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel) -> None:
        super().__init__(io.BytesIO(parcel.pickled), buffers=parcel.buffers)
        self._references = parcel.references

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _reference.__name__):
            return self._references.__getitem__
        return super().find_class(module, name)


def _bare_rows(count: int) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(count)], [""]).select([])


def _reference(index: int) -> Any:
    raise pickle.UnpicklingError("only its parcel knows what this reference stands for")


@cache
def _is_users(name: str, file: str | None) -> bool:
    if file is None or not file.endswith(".py") or name.partition(".")[0] == "mrframe":
        return False
    path = Path(file).resolve()
    installed = any(part.endswith("-packages") for part in path.parts)
    return not (installed or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve()))
