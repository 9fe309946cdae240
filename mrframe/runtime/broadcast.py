"""A value that many tasks read, sent once to each node."""

import functools
import threading
import uuid
from collections import OrderedDict
from typing import Any, Generic, TypeVar

import numpy as np

from mrframe.runtime import session

T = TypeVar("T")

KEPT_VALUES = 4  # unpickled, in each worker; a loop makes a new one every round

_unpickled: OrderedDict[str, Any] = OrderedDict()
_lock = threading.Lock()


class Broadcast(Generic[T]):
    """A value that `broadcast` has shared. A function that uses it carries only a reference."""

    def __init__(self, value: T) -> None:
        self._id, self._own = uuid.uuid4().hex, (_read_only(value),)
        self._stored: tuple[Any, Any] | None = None  # the Ray that it is in, and its reference

    _holds_a_constant = True  # for the compiler

    @property
    def value(self) -> T:
        """Tasks share it, so it must not be changed. Its NumPy arrays are read-only."""
        return self._own[0] if self._own else self._fetched  # type: ignore[no-any-return]

    @functools.cached_property
    def _fetched(self) -> Any:
        from mrframe.runtime import serialization

        assert self._stored is not None
        with _lock:
            if self._id in _unpickled:
                return _unpickled[self._id]
            payload = serialization.fetch(self._stored[1], "a broadcast value")
            value = serialization.loads(payload)
            if not payload.buffers:  # arrays cost nothing to load, and would pin the store's memory
                _unpickled[self._id] = value
            while len(_unpickled) > KEPT_VALUES:
                _unpickled.popitem(last=False)
            return value

    def __getstate__(self) -> dict[str, Any]:
        if self._own and session.settings().workers == 0:
            return {"_id": self._id, "_own": self._own, "_stored": None}
        if self._own:
            from mrframe.runtime import serialization

            connection = session.ensure_ray()
            if self._stored is None or self._stored[0] is not connection:
                self._stored = connection, serialization.put(self._own[0])
        assert self._stored is not None
        return {"_id": self._id, "_own": (), "_stored": (None, self._stored[1])}

    def __repr__(self) -> str:
        return f"Broadcast({type(self._own[0]).__name__ if self._own else 'stored'})"


def broadcast(value: T) -> Broadcast[T]:
    """Share a large value with a job's functions, which read it as `.value`.

    It is sent once to each node, however many tasks and jobs use it, and arrays are not copied
    there. It is freed when the handle is. Do not change it afterwards.

    >>> table = broadcast({"a": 1})
    >>> table.value["a"]
    1
    """
    return Broadcast(value)


def _read_only(value: Any) -> Any:
    """Views of its arrays, which can then be shared without a copy."""
    if type(value) is np.ndarray:
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) in (tuple, list) and any(type(item) is np.ndarray for item in value):
        return type(value)(map(_read_only, value))
    if type(value) is dict and any(type(item) is np.ndarray for item in value.values()):
        return {key: _read_only(item) for key, item in value.items()}
    return value
