import mrframe as mr
from mrframe.kernels.bytes import _K1
from mrframe.kernels.grouping.hash_table import CHUNK


def test_long_keys_with_one_hash_join_their_own_rows(in_process):
    # A zero factor in the hash's last round leaves no trace of the rest. The second such key gets
    # its id only after the others in its chunk, and so out of turn.
    first, second = (int(_K1).to_bytes(8, "little") + b"%08d" % n for n in range(2))
    keys = [first, *(b"%d" % n for n in range(CHUNK)), second, b"last"]
    rows = list(range(len(keys)))
    left, right = (mr.from_arrow({"k": keys, side: rows}, partitions=1) for side in "ab")
    joined = left.join(right, "k").to_arrow().sort_by("a")
    assert joined["a"].to_pylist() == joined["b"].to_pylist() == rows
