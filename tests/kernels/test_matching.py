import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe.kernels.bytes import _K1
from mrframe.kernels.grouping.hash_table import CHUNK
from mrframe.kernels.grouping.matching import Matcher


def test_long_keys_with_one_hash_join_their_own_rows(in_process):
    # A zero factor in the hash's last round leaves no trace of the rest. The second such key gets
    # its id only after the others in its chunk, and so out of turn.
    first, second = (int(_K1).to_bytes(8, "little") + b"%08d" % n for n in range(2))
    keys = [first, *(b"%d" % n for n in range(CHUNK)), second, b"last"]
    rows = list(range(len(keys)))
    left, right = (mr.from_arrow({"k": keys, side: rows}, partitions=1) for side in "ab")
    joined = left.join(right, "k").to_arrow().sort_by("a")
    assert joined["a"].to_pylist() == joined["b"].to_pylist() == rows


EXTREMES = st.sampled_from([-(2**63), -(2**31), 2**40, 2**63 - 1])


@given(st.data(), st.integers(1, 3))
def test_integer_keys_find_their_equals(data, width):
    numbers = st.integers(-3, 3) | data.draw(st.sampled_from([st.nothing(), EXTREMES]))
    build, probe = (
        data.draw(st.lists(st.tuples(*[values] * width), min_size=1, max_size=40))
        for values in (numbers, numbers | EXTREMES)
    )
    matcher = Matcher([pa.array(column) for column in zip(*build, strict=True)])
    pairs = matcher.pairs([pa.array(c) for c in zip(*probe, strict=True)], False, False, 10_000)
    ((mine, theirs),) = pairs
    found = zip(
        range(len(probe)) if theirs is None else theirs.to_pylist(), mine.to_pylist(), strict=True
    )
    assert list(found) == [
        (j, i) for j, b in enumerate(probe) for i, a in enumerate(build) if a == b
    ]
