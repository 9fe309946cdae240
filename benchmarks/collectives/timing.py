"""What one rank does, the same for every contender."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
# Given an array, returns the call that sums it in place, so that wrapping the array is not timed.
Binder = Callable[[Floats], Callable[[], object]]

ROUND_SECONDS = 0.1
LEAST_CALLS, MOST_CALLS = 3, 3000


def measure(bind: Binder, rank: int, size: int, nbytes: int) -> float:
    """Check one sum against the known answer, then return the median time of a round of calls."""
    pattern = np.resize(np.arange(1009, dtype=np.float32), nbytes // 4)
    x = pattern * (rank + 1)
    all_reduce = bind(x)
    all_reduce()
    if not np.array_equal(x, pattern * (size * (size + 1) // 2)):
        raise AssertionError(f"rank {rank} has a wrong sum of {nbytes} bytes")
    del pattern

    x[:] = 0  # anything else would overflow, as it doubles with every call
    warm_up = np.float32([min(_times(all_reduce, 2))])
    bind(warm_up)()  # every rank must make as many calls
    calls = int(np.clip(ROUND_SECONDS * size / warm_up[0], LEAST_CALLS, MOST_CALLS))
    return float(np.median(_times(all_reduce, calls)))


def _times(call: Callable[[], object], count: int) -> list[float]:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return times
