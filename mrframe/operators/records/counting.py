"""The interpreter's shortcut for `reduce_by_key(add)` of (text, 1) pairs, as in a word count.

A look-up in a large dict misses the cache several times. So Arrow counts a long run of the texts,
and the dict is looked in once for each different one.
"""

from itertools import chain
from typing import Any

import pyarrow as pa

from mrframe.kernels.python_values import to_python
from mrframe.operators.records.transforms import UNPACKED_RECORDS, Lists

FIRST_PAIRS = 1 << 18  # are passed on as they are, as a small job would only wait for Arrow
_ONE = 1


def precounted(batches: Lists, run_bytes: int) -> Lists:
    """Pairs with the same sums. From the first batch that has another kind, nothing is changed."""
    run: list[pa.Array] = []
    pairs = size = 0
    for batch in batches:
        if (keys := _keys(batch)) is not None and (pairs := pairs + len(keys)) <= FIRST_PAIRS:
            yield batch
            continue
        if keys is None or (texts := _texts(keys)) is None:
            batches = chain([batch], batches)
            break
        run.append(texts)
        if (size := size + texts.get_total_buffer_size()) > run_bytes:
            yield from _counted(run)
            run, size = [], 0
    yield from _counted(run) if run else ()
    yield from batches


def _keys(pairs: list[Any]) -> list[str] | None:
    if set(map(type, pairs)) <= {tuple}:
        try:
            keys = [key for key, value in pairs if value is _ONE and type(key) is str]
        except ValueError:
            return None
        return keys if len(keys) == len(pairs) else None
    return None


def _texts(keys: list[str]) -> pa.Array | None:
    try:
        texts = pa.array(keys, pa.string())
    except UnicodeEncodeError:
        return None
    return texts if isinstance(texts, pa.Array) else None  # over 2 GB come in chunks


def _counted(run: list[pa.Array]) -> Lists:
    import pyarrow.compute as pc

    found = pc.value_counts(pa.chunked_array(run))
    for start in range(0, len(found), UNPACKED_RECORDS):
        columns = found[start : start + UNPACKED_RECORDS].flatten()
        yield list(zip(*map(to_python, columns), strict=True))
