"""Single strings in a broadcast or a gather, which travel pickled so that their lengths may differ.

NumPy's text has one width, and drops zeros from its end. A rank may still pass a string as such
an array, or receive one into it, so these functions convert at both ends.
"""

from typing import Any

import numpy as np

from mrframe.collective.operands import Array, AsObject, OperandSpec, map_leaves, same_items, unpack
from mrframe.errors import UsageError


def unpack_with_text(x: Any, *, nested: bool = True) -> tuple[OperandSpec, list[Array]]:
    """As `unpack`, but a lone string goes as an object, so its length may differ by rank."""
    if type(x) is np.ndarray and x.ndim:
        return unpack(x)

    def marked(value: Any) -> Any:
        return AsObject(value) if isinstance(value, str | bytes) else value

    spec, arrays = unpack(map_leaves(x, marked) if nested else marked(x), nested=nested)
    leaves = list(spec.leaves)
    for index, (shape, dtype, _) in enumerate(leaves):
        if not shape and dtype.kind in "SU":
            leaves[index], arrays[index] = (shape, dtype, "text"), arrays[index].astype(object)
    return OperandSpec(spec.nest, tuple(leaves)), arrays


def takes_text(out: Any, source: Array) -> bool:
    """Whether `out` is NumPy's text, and `source` is one object that may be a string for it."""
    lone = source.dtype.hasobject and not source.ndim
    return lone and isinstance(out, np.ndarray) and out.dtype.kind in "SU"


def as_text(objects: Array) -> Array:
    """An array of strings or of bytes as NumPy's text, if that holds them exactly."""
    alike = any(all(isinstance(one, text) for one in objects.flat) for text in (str, bytes))
    if alike and same_items(objects, typed := np.array(objects.tolist())):
        return typed
    return objects


def store_text(target: Array, objects: Array) -> None:
    """Copy strings to an array of NumPy's text, which would otherwise cut them short."""
    text = as_text(objects)
    if text.dtype.kind != target.dtype.kind or text.itemsize > target.itemsize:
        raise UsageError(f"the result, of {text.dtype}, does not fit an array of {target.dtype}")
    target[...] = text
