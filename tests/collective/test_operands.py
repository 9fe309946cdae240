"""Layouts, lists and dicts, tensors, and calls in the background."""

import sys
import threading
import tracemalloc
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import mrframe as mr
from mrframe.collective import buckets
from tests.collective.ranks import TRANSPORTS, caught, on_ranks, rows, same


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = [
    np.copy,
    np.asfortranarray,
    lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    lambda array: array[::-1].copy()[::-1],
    read_only,
]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_each_rank_may_have_a_layout_of_its_own(transport, tiny_segments):
    data = np.arange(5 * 105, dtype=np.float32).reshape(5, 5, 3, 7)

    def check(comm):
        mine = LAYOUTS[comm.rank](data[comm.rank])
        same(comm.all_reduce(mine, "mean", algorithm="ring"), data.mean(0))
        same(comm.scan(mine), data[: comm.rank + 1].sum(0))
        same(comm.reduce_scatter(mine), data.sum(0)[comm.rank : comm.rank + 1])
        same(comm.all_gather(mine), data)
        same(comm.all_to_all(mine), data[:, comm.rank])
        same(comm.broadcast(mine, root=1), data[1])
        same(comm.scatter(mine, root=2), data[2, comm.rank])
        same(mine, data[comm.rank])
        same(comm.all_reduce(mine, out=mine if mine.flags.writeable else None), data.sum(0))

    on_ranks(5, check, transport)


@given(array_shapes(min_dims=0, max_dims=4), st.data())
def test_blocks_cover_a_flat_range_in_order(shape, data):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).T
    start, stop = sorted(data.draw(st.integers(0, array.size)) for _ in range(2))
    blocks = list(buckets._blocks(array, start, stop))
    assert [item for block in blocks for item in block.flat] == array.flat[start:stop].tolist()
    assert all(np.shares_memory(block, array) for block in blocks)


def test_lists_and_dicts_keep_their_nest_whatever_order_the_keys_came_in(tiny_segments):
    def model(scale):
        layers = [np.full((n, 2), scale, np.float32) for n in (1, 0, 50, 2)]
        return {
            "layers": layers,
            "bias": (np.full(3, scale), np.full(3, -scale)),
            "loss": scale / 2,
        }

    def check(comm):
        mine = model(comm.rank + 1)
        mine = dict(reversed(mine.items())) if comm.rank else mine
        total = comm.all_reduce(mine)
        np.testing.assert_equal(total, model(6))
        assert list(total) == list(mine) and isinstance(total["bias"], tuple)
        del mine["loss"]
        assert comm.all_reduce(mine, out=mine) is mine
        np.testing.assert_equal(mine | {"loss": 3}, model(6))
        assert comm.all_reduce([]) == []

    on_ranks(3, check)


def test_a_repeated_call_takes_no_shortcut_that_its_array_does_not_allow():
    data = rows(2, (3, 4), np.float32)

    def check(comm):
        for layout in LAYOUTS * 2:
            mine = layout(data[comm.rank])
            same(comm.all_reduce(mine, "mean"), data.mean(0))
            if mine.flags.writeable:
                assert comm.all_reduce(mine, "mean", out=mine) is mine
                same(mine, data.mean(0))
            else:
                assert "can be written" in str(caught(comm.all_reduce, mine, "mean", out=mine))
        assert "op: max" in str(caught(comm.all_reduce, data[0], "max" if comm.rank else "mean"))

    on_ranks(2, check)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int16, ">f4"])
def test_fused_arrays_may_need_staging_and_have_any_layout(dtype):
    data = (rows(2, (5, 3, 2)) % 50 * 2).astype(dtype)
    mean = data.astype(float).mean(0)

    def check(comm):
        mine = [layout(array) for layout, array in zip(LAYOUTS, data[comm.rank], strict=True)]
        same(np.array(comm.all_reduce(mine, "mean", weight=3), float), mean)
        comm.all_reduce(mine[:4], mr.Max(), out=mine[:4])
        same(np.array(mine[:4], float), data.astype(float).max(0)[:4])

    on_ranks(2, check)


def test_small_arrays_are_fused_into_one_message():
    def check(comm):
        link, lengths = comm._mesh.links[1 - comm.rank], []
        send, comm._mesh.programs = link.send, None
        link.send = lambda data: lengths.append(len(data)) or send(data)
        totals = comm.all_reduce([np.full(5, float(i)) for i in range(100)])
        assert [total[0] for total in totals] == list(range(0, 200, 2))
        return lengths

    assert on_ranks(2, check) == [[500]] * 2


def test_memory_that_x_and_out_share_is_reduced_once(tiny_segments):
    data = rows(2, 90)

    def check(comm):
        tied = data[comm.rank].copy()
        comm.all_reduce(both := [tied, tied], out=both)
        same(tied, data.sum(0))
        x = data[comm.rank].copy()
        same(comm.all_reduce(x[:-1], out=x[1:]), data.sum(0)[:-1])
        a, b = data[comm.rank].copy(), -data[comm.rank]
        comm.all_reduce([a, b], out=[b, a])
        same([b, a], [data.sum(0), -data.sum(0)])

    on_ranks(2, check)


def test_in_place_takes_little_memory_and_calls_leave_none_behind():
    def check(comm):
        arrays = [np.ones((2048, 4096), np.float32), np.ones((4096, 4096), np.float16).T]
        comm.all_reduce([array[:1, :1] for array in arrays], "mean")  # loads the kernels
        comm.barrier()
        if comm.rank == 0:
            tracemalloc.start()
        comm.all_reduce(arrays, "mean", out=arrays)
        peak, held = tracemalloc.get_traced_memory()[1], []
        for _ in range(2):
            for _ in range(300):
                comm.all_reduce(1.0)
            held.append(tracemalloc.get_traced_memory()[0])
            comm.barrier()
        return peak, held[1] - held[0]

    try:
        peak, growth = on_ranks(2, check)[0]
    finally:
        tracemalloc.stop()
    assert peak < 8e6 and growth < 10_000  # both ranks together, with 64 MB of arrays each


class Tensor:
    """As much of torch's as mrframe uses."""

    is_cuda = False

    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def detach(self):
        return Tensor(self.array)

    def view(self, dtype):
        return Tensor(self.array.view(dtype))

    def numpy(self):
        if self.dtype == ml_dtypes.bfloat16:
            raise TypeError("Got unsupported ScalarType BFloat16")
        return self.array

    def tolist(self):
        return self.array.tolist()


@pytest.fixture(params=["stand-in", "real"])
def torch(request, monkeypatch):
    if request.param == "real":
        return pytest.importorskip("torch")
    module = SimpleNamespace(Tensor=Tensor, from_numpy=Tensor, float32=np.float32, int16=np.int16)
    module.bfloat16 = ml_dtypes.bfloat16
    module.tensor = lambda values, dtype: Tensor(np.array(values, dtype))
    monkeypatch.setitem(sys.modules, "torch", module)
    return module


def test_tensors_go_in_and_come_out(torch):
    def check(comm):
        for dtype in (torch.float32, torch.bfloat16):
            x = torch.tensor([1.0, 2.0 * comm.rank], dtype=dtype)
            for result, expected in [
                (comm.all_reduce({"w": x})["w"], [2, 2]),
                (comm.all_gather(x), [[1, 0], [1, 2]]),
                (comm.all_reduce(x, "mean", out=x), [1, 1]),
            ]:
                assert isinstance(result, torch.Tensor) and result.dtype == dtype
                assert result.tolist() == expected
            assert result is x

    on_ranks(2, check)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_background_calls_return_at_once_and_keep_their_order(transport):
    started = threading.Event()

    def check(comm):
        if comm.rank == 1:
            assert started.wait(60)  # so rank 0 must have got past its calls without rank 1
        futures = [comm.all_reduce_async(np.full(200_000, i)) for i in range(4)]
        if comm.rank == 0:
            assert not futures[-1].cancel() and not futures[0].done()
            started.set()
        assert comm.all_reduce(5) == 10
        assert [future.result(0)[-1] for future in futures] == [0, 2, 4, 6]
        assert isinstance(comm.all_reduce_async(np.ones(comm.rank)).exception(), mr.CollectiveError)
        assert comm.all_reduce_async(1).result() == 2

    on_ranks(2, check, transport)


def test_two_threads_cannot_race_for_a_place_in_the_order():
    def check(comm):
        nested = mr.Monoid(0, operator_add, lift=lambda x: errors.append(caught(comm.barrier)) or x)
        return comm.all_reduce(1, nested)

    def operator_add(a, b):
        return a + b

    errors = []
    assert on_ranks(2, check) == [2, 2]
    assert all("barrier was called during all_reduce" in str(error) for error in errors) and errors
