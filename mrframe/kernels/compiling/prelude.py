"""The helper functions that every generated loop imports, along with the `intrinsics`."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from mrframe.kernels.compiling.intrinsics import intrinsic

WRONG_SHAPE = "a compiled monoid returned an array whose shape is not its identity's"


def conformed(array: Any, dtype: Any, shape: Any) -> Any:
    """`array` as a state's leaf: writable, contiguous, of this type and shape."""


@overload(conformed)  # type: ignore[untyped-decorator]
def _conformed(array: Any, dtype: Any, shape: Any) -> Any:
    ready = array.dtype == dtype.instance_type and array.layout == "C" and array.mutable

    def keep(array: Any, dtype: Any, shape: Any) -> Any:
        if array.shape != shape:
            raise ValueError(WRONG_SHAPE)
        return array

    def copy(array: Any, dtype: Any, shape: Any) -> Any:
        leaf = np.empty(shape, dtype)
        assign(leaf, array)
        return leaf

    return keep if ready else copy


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def _is_same(a: Any, b: Any) -> Any:
    return a.ctypes.data == b.ctypes.data and a.shape == b.shape and a.strides == b.strides


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def assign(leaf: Any, array: Any) -> None:
    if not _is_same(leaf, array):
        _overwrite(leaf, array)


@register_jitable  # type: ignore[untyped-decorator]
def _overwrite(leaf: Any, array: Any) -> None:
    if array.shape != leaf.shape:
        raise ValueError(WRONG_SHAPE)
    source = array.ravel()  # a copy unless contiguous, and then it cannot half overlap its leaf
    target = leaf.reshape(-1)
    for i in range(len(target)):
        target[i] = source[i]


@register_jitable(forceinline=True)  # type: ignore[untyped-decorator]
def detached(leaf: Any, array: Any) -> Any:
    return array if _is_same(leaf, array) else array.copy()


@register_jitable  # type: ignore[untyped-decorator]
def appended(buffer: Any, used: int, array: Any) -> Any:
    """`buffer`, or a larger one, with `array`'s elements after the first `used`."""
    if used + array.size > len(buffer):
        buffer = np.concatenate((buffer, np.empty(used + array.size, buffer.dtype)))
    for i, value in enumerate(array.flat):
        buffer[used + i] = value
    return buffer


@intrinsic
def borrowed(_: Any, array: Any) -> Any:
    """A view that counts no references, which in a loop would cost more than the loop's work."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return view._getvalue()

    return numba.core.typing.signature(array, array), generate


@intrinsic
def present(_: Any, optional: Any) -> Any:
    """The value of an optional that is known not to be None."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, signature.return_type, values[0])
        return values[0]

    type_ = optional.type if isinstance(optional, types.Optional) else optional
    return numba.core.typing.signature(type_, type_), generate
