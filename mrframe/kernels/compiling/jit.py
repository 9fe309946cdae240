"""Decorators for the engine's own loops.

A `@kernel` is called from Python. Its annotations are its one signature, so it is compiled once per
machine, on first use. A `@helper` is called from kernels only, and is inlined into them.
Neither allocates, counts references or checks bounds: callers size every output.
"""

from collections.abc import Callable
from functools import cache as memoized
from functools import update_wrapper
from inspect import signature as signature_of
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from mrframe.kernels.compiling import cache, cache_folder

F = TypeVar("F", bound=Callable[..., Any])


def array_type(dtype: Any, ndim: int = 1, *, writable: bool = False) -> Any:
    """A contiguous array. A read-only parameter accepts writable arrays too."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C", readonly=not writable)


Bytes = Annotated[NDArray[np.uint8], array_type(np.uint8)]
Flags = Annotated[NDArray[np.bool_], array_type(np.bool_)]
Int32s = Annotated[NDArray[np.int32], array_type(np.int32)]
Int64s = Annotated[NDArray[np.int64], array_type(np.int64)]
UInt32s = Annotated[NDArray[np.uint32], array_type(np.uint32)]
UInt64s = Annotated[NDArray[np.uint64], array_type(np.uint64)]
Float64s = Annotated[NDArray[np.float64], array_type(np.float64)]
OutFloat64s = Annotated[NDArray[np.float64], array_type(np.float64, writable=True)]
OutBytes = Annotated[NDArray[np.uint8], array_type(np.uint8, writable=True)]
OutFlags = Annotated[NDArray[np.bool_], array_type(np.bool_, writable=True)]
OutInt32s = Annotated[NDArray[np.int32], array_type(np.int32, writable=True)]
OutInt64s = Annotated[NDArray[np.int64], array_type(np.int64, writable=True)]
OutUInt32s = Annotated[NDArray[np.uint32], array_type(np.uint32, writable=True)]
OutUInt64s = Annotated[NDArray[np.uint64], array_type(np.uint64, writable=True)]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
UNWRAPPED = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
INLINED = _OPTIONS | UNWRAPPED


def kernel(function: F) -> F:
    compiled: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            hints = get_type_hints(function, include_extras=True)
            hints.pop("return", None)
            signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values())
            with cache_folder.lock(f"{function.__module__}.{function.__name__}"):
                compiled = cache.compile_cached(function, signature, **_OPTIONS)
        return compiled(*arguments)

    return cast(F, update_wrapper(call, function))


@memoized
def entry_point(function: Callable[..., int], *, holds_gil: bool = False) -> Callable[..., int]:
    """Compile a function of integers, for calls so short that dispatch would double them."""
    function = getattr(function, "py_func", function)
    arguments = (types.int64,) * len(signature_of(function).parameters)
    with cache_folder.lock(f"{function.__module__}.{function.__name__}"):
        dispatcher = cache.compile_cached(function, arguments, nogil=not holds_gil, **_OPTIONS)
    _dispatchers.append(dispatcher)
    return cast(Callable[..., int], dispatcher.get_overload(arguments))


_dispatchers: list[Any] = []  # an entry point's code lives only as long as its dispatcher


def helper(function: F) -> F:
    dispatcher = numba.njit(**INLINED)(function)
    typed = dispatcher.get_call_template
    # Numba would compile it anew for each constant argument, and for a variable's first value.
    dispatcher.get_call_template = lambda given, named: typed([*map(types.unliteral, given)], named)
    return cast(F, dispatcher)
