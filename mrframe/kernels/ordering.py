"""A stable sort of rows by integer keys, from NumPy's vectorised sort of single words.

Each pass packs some bits of a key above each row's place, from the least significant bits up.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def stable_order(keys: Sequence[tuple[NDArray[Any], bool]]) -> NDArray[np.int64]:
    """The rows' positions once sorted. Each key is a column, and whether it descends."""
    places = np.arange(count := len(keys[0][0]), dtype=np.uint64)
    place_bits, order = np.uint64(count.bit_length()), None
    for values, descending in reversed(keys):
        low, high = (int(values.min()), int(values.max())) if count else (0, 0)
        values = ~values if descending else values
        if order is None and (values[1:] >= values[:-1]).all():
            continue
        above_least = values.astype(np.uint64) - values.min().astype(np.uint64)
        for shift in range(0, (high - low).bit_length(), 64 - int(place_bits)):
            words = above_least if order is None else above_least.take(order)
            words = words >> np.uint64(shift) << place_bits | places
            words.sort()
            words &= (np.uint64(1) << place_bits) - np.uint64(1)
            order = words.view(np.int64) if order is None else order.take(words.view(np.int64))
    return places.view(np.int64) if order is None else order
