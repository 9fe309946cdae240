"""An aggregate's states as an Arrow column, and back. Nothing here loads or runs code.

A compiled monoid's state is a struct of its numbers. A Python monoid's is JSON, in which whatever
JSON lacks is an object with one field, named for its type.
"""

import base64
import copy
import dataclasses
import datetime
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra import times
from mrframe.algebra.containers import _Special
from mrframe.algebra.monoid import Monoid
from mrframe.errors import UsageError
from mrframe.kernels import columns

_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, Counter)}
_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: (str, float),  # those that are not finite
    bytes: (lambda data: base64.b64encode(data).decode(), base64.b64decode),
    Decimal: (str, Decimal),
    datetime.timedelta: (
        lambda span: span // datetime.timedelta.resolution,
        lambda count: count * datetime.timedelta.resolution,
    ),
    **{
        k: (k.isoformat, k.fromisoformat) for k in (datetime.date, datetime.datetime, datetime.time)
    },
}
_READERS = {kind.__name__: read for kind, (_, read) in _SCALARS.items()}


def to_column(states: Any, monoid: Monoid) -> pa.Array:
    """`states` are as a store packs them."""
    if isinstance(states, pa.Array):
        return states
    if states.ndim > 1:
        items = to_column(states.reshape(-1), monoid)
        return pa.FixedSizeListArray.from_arrays(items, math.prod(states.shape[1:]))
    if names := states.dtype.names:
        return pa.StructArray.from_arrays([to_column(states[n], monoid) for n in names], names)
    if states.dtype.hasobject:
        classes = _classes(monoid)
        return pa.array(
            [json.dumps(_encoded(s, classes, monoid)) for s in states], pa.large_string()
        )
    if states.dtype.kind == "c":
        return to_column(np.stack([states.real, states.imag], axis=1), monoid)
    return columns.from_numpy(states)


def from_column(column: pa.Array, like: Any, monoid: Monoid) -> Any:
    """In the form of the packed states `like`. Raises `ValueError` if they have another shape."""
    if column.null_count:
        raise ValueError("a state is null")
    if isinstance(like, pa.Array):
        return column.cast(like.type)
    states = np.zeros(len(column), like.dtype)
    states[...] = _numbers(column, like, monoid)
    return states


def with_nanoseconds(state: Any) -> Any:
    """A built-in's state, with integers for the Python times that an earlier release saved."""
    if isinstance(state, list | tuple | set):
        return type(state)(map(with_nanoseconds, state))
    if isinstance(state, dict):
        return {name: with_nanoseconds(item) for name, item in state.items()}
    return times.ticks(state) * 1000 if times.is_time(state) else state


def _numbers(column: pa.Array, like: NDArray[Any], monoid: Monoid) -> NDArray[Any]:
    if like.ndim > 1 or like.dtype.kind == "c":
        shape = like.shape[1:] or (2,)
        if getattr(column.type, "list_size", None) != math.prod(shape):
            raise ValueError(f"a part of the state is {column.type}, not of shape {shape}")
        flat = like.reshape(-1) if like.ndim > 1 else like.real
        items = _numbers(column.flatten(), flat, monoid).reshape(len(column), *shape)
        return items if like.ndim > 1 else items[:, 0] + 1j * items[:, 1]
    if names := like.dtype.names:
        if not pa.types.is_struct(column.type) or tuple(f.name for f in column.type) != names:
            raise ValueError(f"the state is {column.type}, not a struct of {', '.join(names)}")
        states = np.zeros(len(column), like.dtype)
        for name in names:
            states[name] = _numbers(column.field(name), like[name], monoid)
        return states
    if like.dtype.hasobject != columns.is_text(column.type):
        raise ValueError("one monoid is compiled and the other is not")
    if like.dtype.hasobject:
        classes = _classes(monoid)
        decoded = (_decoded(json.loads(text), classes) for text in column.to_pylist())
        return np.fromiter(decoded, object, len(column))
    return columns.values(column.cast(pa.from_numpy_dtype(like.dtype)))


def _classes(monoid: Monoid) -> dict[str, Any]:
    """An example of each class in the identity: the only ones that a saved name can stand for."""

    def walk(value: Any) -> Iterator[Any]:
        if _fields(value) is not None or type(value) is defaultdict:
            yield value
        items = _fields(value) or (list(value.values()) if isinstance(value, dict) else value)
        for item in items if isinstance(items, list | tuple) else ():
            yield from walk(item)

    return {f"class {type(example).__name__}": example for example in walk(monoid.identity)}


def _fields(value: Any) -> list[Any] | None:
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple) and hasattr(value, "_fields") else None


def _encoded(value: Any, classes: dict[str, Any], monoid: Monoid) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encoded(item, classes, monoid) for item in items]

    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    kind, name = type(value), type(value).__name__
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return each(value)
    if kind in _SCALARS:
        return {name: _SCALARS[kind][0](value)}
    if kind in _COLLECTIONS.values():
        return {name: each(value)}
    if kind in _MAPPINGS.values():
        return {name: [each(pair) for pair in value.items()]}
    if value is _Special.NAN:
        return {"nan": None}
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return {"array": [value.dtype.name, list(value.shape), each(value.ravel().tolist())]}
    if kind is type(classes.get(f"class {name}")):
        items = map(list, value.items()) if kind is defaultdict else _fields(value)
        return {f"class {name}": each(items)}
    raise UsageError(f"the states of {monoid} cannot be saved, as one holds a {name}")


def _decoded(value: Any, classes: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_decoded(item, classes) for item in value]
    if not isinstance(value, dict):
        return value
    ((name, content),) = value.items()
    content = _decoded(content, classes)
    if make := _READERS.get(name) or _COLLECTIONS.get(name):
        return make(content)
    if name in _MAPPINGS:
        return _MAPPINGS[name](dict(content))
    if name == "nan":
        return _Special.NAN
    if name == "array":
        return np.array(content[2], content[0]).reshape(content[1])
    if (example := classes.get(name)) is None:
        raise ValueError(f"a state holds a {name}, which the monoid's identity does not")
    if type(example) is defaultdict:
        return defaultdict(example.default_factory, dict(content))
    if isinstance(example, tuple):
        return type(example)(*content)
    instance = copy.copy(example)
    for field, item in zip(dataclasses.fields(example), content, strict=True):
        object.__setattr__(instance, field.name, item)
    return instance
