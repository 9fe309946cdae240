"""Convert SciPy's sparse matrices to a checked CSR form. SciPy itself is never imported."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrframe.errors import UsageError


class CsrMatrix(NamedTuple):
    """A sparse matrix: row i holds values[offsets[i]:offsets[i + 1]], in the columns `indices`.

    Only what is not stored is the semiring's zero: a stored 0 is an edge that costs nothing.
    """

    shape: tuple[int, int]
    offsets: NDArray[np.int64]
    indices: NDArray[Any]
    values: NDArray[Any]

    def row_of_each(self) -> NDArray[np.int64]:
        return np.arange(self.shape[0]).repeat(np.diff(self.offsets))


def is_sparse(x: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def to_csr(matrix: Any, *, in_order: bool) -> CsrMatrix:
    """Convert and validate. Duplicate entries are left for the semiring to add, not summed.

    `in_order` asks for each row's entries by column.
    """
    if matrix.ndim != 2:
        raise UsageError(f"a sparse operand must be a matrix, not of shape {matrix.shape}")
    height, width = matrix.shape
    if matrix.format == "csr":
        offsets, indices, values = matrix.indptr, matrix.indices, matrix.data
    else:
        entries = matrix.tocoo()
        order = np.argsort(entries.row, kind="stable")
        offsets = np.searchsorted(entries.row[order], np.arange(height + 1))
        indices, values = entries.col[order], entries.data[order]
    # The loops check no bounds, and SciPy lets these arrays be anything.
    if len(offsets) != height + 1 or offsets[0] != 0 or np.any(offsets[1:] < offsets[:-1]):
        raise UsageError("the sparse matrix is corrupt: its indptr does not rise from 0, by rows")
    if (stored := offsets[-1]) > min(len(indices), len(values)):
        raise UsageError("the sparse matrix is corrupt: its indptr runs past its entries")
    indices = np.ascontiguousarray(indices[:stored], "i4" if indices.dtype == "i4" else "i8")
    limit = min(width, np.iinfo(indices.dtype).max + 1)  # unsigned, a negative index is beyond it
    if stored and indices.view(f"u{indices.itemsize}").max() >= limit:
        raise UsageError(f"the sparse matrix is corrupt: a column is not in range({width})")
    rows = CsrMatrix(
        (height, width), np.ascontiguousarray(offsets, np.int64), indices, values[:stored]
    )
    if in_order:
        order = np.lexsort((indices, rows.row_of_each()))
        return rows._replace(indices=indices[order], values=rows.values[order])
    return rows
