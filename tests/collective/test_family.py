"""Every collective and every schedule against NumPy."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mrframe.collective.executor import SEGMENT_BYTES
from tests.collective.ranks import ALGORITHMS, TRANSPORTS, on_ranks, rows, same
from tests.support import examples


def check_all_reduce(comm, length):
    data = rows(comm.size, length)
    for algorithm in ALGORITHMS:
        mine = data[comm.rank].copy()
        same(comm.all_reduce(mine, algorithm=algorithm), data.sum(0))
        same(mine, data[comm.rank])
        assert comm.all_reduce(mine, "max", out=mine, algorithm=algorithm) is mine
        same(mine, data.max(0))


def check_the_rest(comm, length, root):
    rank, size = comm.rank, comm.size
    data = rows(size, length)
    mine = data[rank].copy()
    square = rows(size, (size, length))

    def at_root(result, expected):
        same(result, expected if rank == root else None)

    at_root(comm.reduce(mine, root=root), data.sum(0))
    at_root(comm.gather(mine, root=root), data)
    same(comm.reduce_scatter(mine), np.array_split(data.sum(0), size)[rank])
    same(comm.scan(mine), data[: rank + 1].sum(0))
    same(comm.exscan(mine), data[:rank].sum(0))
    same(comm.broadcast(mine, root=root), data[root])
    same(comm.scatter(square[rank], root=root), square[root, rank])
    same(comm.all_gather(mine), data)
    same(comm.all_to_all(square[rank]), square[:, rank])
    comm.barrier()
    same(mine, data[rank])


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("size", range(1, 10))
def test_awkward_lengths(size, transport, tiny_segments):
    def check(comm):
        assert comm.transport == transport
        for length in sorted({0, 1, 2, 7, size - 1, 8 * size + 1}):
            check_all_reduce(comm, length)
            check_the_rest(comm, length, root=length % size)

    on_ranks(size, check, transport)


@pytest.mark.parametrize("nodes", ["aaa", "abc", "aabab"])
def test_arrays_longer_than_any_link_holds(nodes):
    def check(comm):
        length = 6 * SEGMENT_BYTES // 8 + 3
        check_all_reduce(comm, length)
        check_the_rest(comm, length, root=1)
        return comm.transport

    transports = on_ranks(len(nodes), check, nodes=nodes)
    assert set(transports) == {{"aaa": "shm", "abc": "tcp", "aabab": "shm+tcp"}[nodes]}


@settings(max_examples=examples(15))
@given(st.text("abc", min_size=2, max_size=7), st.integers(0, 150), st.integers(0, 6))
def test_any_placement(tiny_segments, nodes, length, root):
    def check(comm):
        check_all_reduce(comm, length)
        check_the_rest(comm, length, root % comm.size)

    on_ranks(len(nodes), check, nodes=nodes)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_call_works_in_place_or_into_a_strided_out(transport, tiny_segments):
    def check(comm):
        rank, data = comm.rank, rows(3, (3, 11))
        expected = {
            comm.all_reduce: data.sum(0),
            comm.reduce: data.sum(0) if rank == 0 else None,
            comm.scan: data[: rank + 1].sum(0),
            comm.exscan: data[:rank].sum(0),
            comm.reduce_scatter: data.sum(0)[rank : rank + 1],
            comm.broadcast: data[0],
            comm.scatter: data[0, rank],
            comm.gather: data if rank == 0 else None,
            comm.all_gather: data,
            comm.all_to_all: data[:, rank],
        }
        for call, result in expected.items():
            out = None if result is None else np.zeros((*result.shape, 2), np.int64)[..., 0]
            assert call(data[rank], out=out) is out
            same(out, result)
            if call not in (comm.reduce_scatter, comm.scatter, comm.gather, comm.all_gather):
                mine = data[rank].copy()
                call(mine, out=mine)
                same(mine, data[rank] if result is None else result)

    on_ranks(3, check, transport)


def test_ranks_that_only_receive_need_not_know_what_is_coming():
    model = {"w": np.eye(2, dtype=np.float32), "step": 7}

    def check(comm):
        root = comm.rank == 1
        got = comm.broadcast(model if root else None, root=1)
        same(got["w"], model["w"])
        assert got["step"] == 7
        assert comm.scatter([10, 11, 12] if root else None, root=1) == 10 + comm.rank
        out = np.zeros(2)
        same(comm.broadcast(np.ones(2) if root else None, root=1, out=out), np.ones(2))
        same(comm.scatter(np.eye(3, 2) if root else None, root=1, out=out), np.eye(3, 2)[comm.rank])

    on_ranks(3, check)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_any_dtype_can_be_moved(transport):
    def check(comm):
        record = np.array([(comm.rank, "2026-01-01")], [("id", "u1"), ("day", "M8[D]")])
        assert comm.all_gather(record)["id"].tolist() == [[0], [1], [2]]
        assert comm.broadcast(f"from {comm.rank}") == "from 0"
        # Pickles of unequal lengths, longer than a link holds, all sent at once.
        notes = comm.all_gather({"text": str(comm.rank) * (3_000_000 + comm.rank)})
        assert [note["text"] for note in notes] == [str(r) * (3_000_000 + r) for r in range(3)]

    on_ranks(3, check, transport)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_rank_gets_the_same_bits_every_time_over_either_transport(algorithm):
    data = np.random.default_rng(1).standard_normal((6, 100_003), np.float32)
    data.view(np.uint32)[:, :40] = 0x7FC0_0001 + np.arange(6)[:, None]  # NaNs that differ

    def reduce(comm):
        return comm.all_reduce(data[comm.rank], algorithm=algorithm).tobytes()

    transports = ["shm", "shm"] if algorithm == "auto" else TRANSPORTS
    (bits,) = {result for transport in transports for result in on_ranks(6, reduce, transport)}
    np.testing.assert_allclose(np.frombuffer(bits, np.float32), data.sum(0), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_partners_that_each_combine_get_the_same_bits_whatever_their_arrays_are_like(dtype):
    """NumPy picks its loop by length, overlap and alignment, and its loops differ in small ways."""
    parts = np.random.default_rng(2).standard_normal((2, 4, 200))
    data = (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)
    data[:, ::7] = np.array([[np.nan], [-np.nan], [np.nan], [-np.nan]])

    def products(comm):
        results = []
        for op, length, start in product(["sum", "prod"], [1, 2, 3, 9, 33], range(0, 21, 3)):
            unaligned = np.zeros(length * data.itemsize + 1, np.uint8)[1:].view(dtype)
            x = unaligned if comm.rank == 3 else np.empty(length, dtype)
            x[:] = data[comm.rank, start : start + length]
            out = None if comm.rank == 2 else x
            results.append(
                comm.all_reduce(x, op, out=out, algorithm="recursive_doubling").tobytes()
            )
        return results

    first, *others = on_ranks(4, products)
    assert all(results == first for results in others)
