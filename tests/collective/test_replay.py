"""Compiled programs and replayed calls, against NumPy and the interpreted plans."""

import itertools

import numpy as np
import pytest

import mrframe as mr
from mrframe.collective import cost, schedules
from mrframe.collective.executor import Role, chunk_bounds, make_plan
from tests.collective.ranks import ALGORITHMS, TRANSPORTS, caught, on_ranks, rows, same

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def count_general_calls(comm):
    calls, general = [], comm._reducing.elementwise
    comm._reducing.elementwise = lambda *args, **kw: calls.append(args[0]) or general(*args, **kw)
    return calls


@pytest.mark.parametrize("size", range(2, 10))
def test_both_ends_of_a_message_give_it_one_role(size):
    nodes = [range(size // 2), range(size // 2, size)]
    makers = [*cost.FLAT.values(), schedules.scan, lambda r, _: schedules.hierarchical(r, nodes)]
    replies = 0
    for make, length in itertools.product(makers, [1, 5, 1000, 10**6]):
        sent, received = {}, {}
        for rank in range(size):
            schedule = make(rank, size)
            for send, receive, *_ in make_plan(schedule, chunk_bounds(length, schedule.chunks), 4):
                if send:
                    sent.setdefault((rank, send.peer), []).append((*send[1:3], send.role))
                if receive:
                    message = (*receive[1:3], receive.role)
                    received.setdefault((receive.peer, rank), []).append(message)
                    replies += receive.role is Role.REPLY
        assert sent == received
    assert replies


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_every_op_on_integers_is_numpys(size, dtype):
    bits = np.random.default_rng(1).integers(0, 256, (size, 8 * 77), np.uint8)
    data = bits > 99 if dtype == "?" else bits.view(dtype)
    ops = [op for op in UFUNCS if dtype != "?" or op not in ("sum", "prod")]

    def check(comm):
        for op, _ in itertools.product(ops, range(2)):
            same(comm.all_reduce(data[comm.rank], op), UFUNCS[op].reduce(data, dtype=dtype))
        for op in ("and", "or", "xor"):
            before = UFUNCS[op].reduce(data[: comm.rank], dtype=dtype)
            same(comm.exscan(data[comm.rank], op), before)

    on_ranks(size, check)


def test_bitwise_ops_refuse_floats():
    (error,) = on_ranks(1, lambda comm: caught(comm.all_reduce, np.ones(2), "xor"))
    assert str(error) == "op 'xor' does not apply to float64"


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_programs_give_the_bits_of_the_plans_over_tcp(size, dtype):
    rng = np.random.default_rng(size)
    data = rng.normal(size=(size, 1003)).astype(dtype)
    awkward = [0.0, -0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal]
    data[:, :500] = rng.choice(awkward, (size, 500))

    def reduce_all(comm):
        cases = itertools.product(["sum", "prod", "min", "max", "mean"], ALGORITHMS[1:-1], range(2))
        results = [comm.all_reduce(data[comm.rank], op, algorithm=how) for op, how, _ in cases]
        results.append(comm.all_reduce(data[comm.rank], "mean", weight=comm.rank, algorithm="ring"))
        results.append(comm.all_reduce(data[comm.rank], "mean", algorithm="ring"))
        return np.array(results)

    compiled, interpreted = (on_ranks(size, reduce_all, transport) for transport in TRANSPORTS)
    assert len({results.tobytes() for results in compiled}) == 1
    same(compiled[0], interpreted[0])
    same(*(np.signbit(np.nan_to_num(results[0])) for results in (compiled, interpreted)))


@pytest.mark.parametrize("container", [list, tuple, dict])
@pytest.mark.parametrize("out", ["x", "new", "other"])
def test_a_repeated_call_is_replayed_on_whichever_arrays_it_is_given(container, out, tiny_segments):
    shapes = [((3,), "f4"), ((0,), "f4"), ((7, 11), "f8"), ((), "i2"), ((5,), "f4"), ((2,), "i2")]

    def packed(arrays, reverse):
        if container is not dict:
            return container(arrays)
        return dict(list(zip("zaybxc", arrays, strict=True))[:: -1 if reverse else 1])

    def check(comm):
        general = count_general_calls(comm)
        for seed in range(4):
            data = [rows(3, np.prod(s, dtype=int), d, seed).reshape(3, *s) for s, d in shapes]
            x = packed([np.array(array[comm.rank]) for array in data], comm.rank % 2)
            other = packed([np.empty(*leaf) for leaf in shapes], True)
            result = comm.all_reduce(x, out={"x": x, "new": None, "other": other}[out])
            assert type(result) is container
            for key, array in zip("zaybxc" if container is dict else range(6), data, strict=True):
                same(result[key], np.array(array.sum(0, dtype=array.dtype)))
                if out != "x":
                    same(x[key], np.array(array[comm.rank]))
        return len(general)

    assert on_ranks(3, check) == [1] * 3


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_what_a_recording_does_not_cover_takes_the_general_path(transport):
    data = rows(2, 64)

    def check(comm):
        for _ in range(2):
            comm.all_reduce(both := [np.arange(64), np.arange(64)], out=both)
            comm.all_reduce(np.arange(63), out=np.arange(63))
            comm.all_reduce(x := np.arange(64), out=x)
        tied = data[comm.rank].copy()
        comm.all_reduce(both := [tied, tied], out=both)
        same(tied, data.sum(0))
        x = data[comm.rank].copy()
        same(comm.all_reduce(x[:-1], out=x[1:]), data.sum(0)[:-1])
        strided = np.repeat(data[comm.rank], 2)[::2] if comm.rank else data[0].copy()
        same(comm.all_reduce(strided, out=strided), data.sum(0))
        swapped = data[comm.rank].astype(">i8")
        assert comm.all_reduce(swapped, out=swapped).tolist() == data.sum(0).tolist()
        x.flags.writeable = False
        assert "written" in str(caught(comm.all_reduce, x, out=x))
        for unit in ("s", "s", "ms"):
            assert comm.all_reduce(np.ones(2, f"m8[{unit}]")).dtype == f"m8[{unit}]"

    on_ranks(2, check, transport)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_replayed_calls_that_differ_are_told_apart(transport):
    def check(comm):
        short, long = np.ones(4), np.ones(5)
        for x in (short, long, short, long):
            comm.all_reduce(x)
        shapes = caught(comm.all_reduce, long if comm.rank == 1 else short)
        names = caught(comm.all_reduce_async(short, name=f"layer {comm.rank // 2}").result)
        refused = caught(comm.all_reduce, short, name=3 if comm.rank else "three")
        return str(shapes), str(names), refused, comm.all_reduce(short, name="all")[0]

    results = on_ranks(3, check, transport)
    for shapes, names, refused, total in results:
        assert "rank 1 called all_reduce(x: float64 (5,))" in shapes
        assert names == (
            "ranks disagree: ranks 0, 1 called all_reduce(name: 'layer 0'); "
            "rank 2 called all_reduce(name: 'layer 1')"
        )
        assert "name must be a string, not 3" in str(refused)
        assert total == 3
    assert isinstance(results[0][2], mr.CollectiveError)
