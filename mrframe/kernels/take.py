"""Take a column's values at positions that are known to be within it."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.kernels import columns

MIN_COMPILED_ROWS = 1 << 13  # fewer strings do not repay the compiling of `gather`


def take(array: pa.Array, positions: NDArray[np.integer] | pa.Array) -> pa.Array:
    """A null position gives a null."""
    indices = positions if isinstance(positions, pa.Array) else columns.from_numpy(positions)
    many = len(indices) >= MIN_COMPILED_ROWS and columns.is_variable(array.type)
    if many and not (array.null_count or indices.null_count):
        from mrframe.kernels.gather import gather

        spans = gather(*columns.spans(array), columns.values(indices))
        if (taken := columns.from_spans(array.type, *spans)).type == array.type:
            return taken
    function, options = _unchecked_take()
    return function.call([array, indices], options)


@cache
def _unchecked_take() -> tuple[Any, Any]:
    import pyarrow.compute as pc

    return pc.get_function("array_take"), pc.TakeOptions(boundscheck=False)
