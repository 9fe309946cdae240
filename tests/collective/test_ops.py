"""Named ops, weights and monoids."""

import operator
from collections import Counter
from functools import reduce

import ml_dtypes
import numpy as np
import pytest

import mrframe as mr
from tests.collective.ranks import ALGORITHMS, TRANSPORTS, caught, on_ranks, rows, same

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
HALVES = [np.float16, ml_dtypes.bfloat16]


def test_named_ops_follow_numpy(tiny_segments):
    def check(comm):
        for dtype in map(
            np.dtype, ["i1", "u1", "i2", "i4", "u8", "i8", "f4", "f8", ">f4", ">i4", "g"]
        ):
            data = (rows(3, 41) % 200).astype(dtype)  # the narrow ones wrap
            for op, ufunc in UFUNCS.items():
                same(comm.all_reduce(data[comm.rank], op), reduce(ufunc, data).astype(dtype))
            mean = comm.all_reduce(data[comm.rank], "mean")
            same(mean, data.mean(0).astype(dtype if dtype.kind == "f" else float))
        assert comm.all_reduce(1 + comm.rank * 1j) == 3 + 3j
        assert comm.all_reduce(comm.rank == 1, "max") is np.True_
        assert comm.all_reduce(np.datetime64("2026") + comm.rank, "max") == np.datetime64("2028")

    on_ranks(3, check)


@pytest.mark.parametrize("size", [1, 3, 4])
def test_a_mean_divides_once_by_the_ranks_that_are_in_it(size, tiny_segments):
    def check(comm):
        rank, data = comm.rank, rows(size, 50, np.float32)
        for algorithm in ALGORITHMS:
            same(comm.all_reduce(data[rank], "mean", algorithm=algorithm), data.mean(0))
        same(comm.reduce(data[rank], "mean"), None if rank else data.mean(0))
        same(comm.reduce_scatter(data[rank], "mean"), np.array_split(data.mean(0), size)[rank])
        same(comm.scan(data[rank], "mean"), data[: rank + 1].mean(0))
        same(comm.exscan(data[rank], "mean"), data[:rank].mean(0) if rank else data[0] * np.nan)

    on_ranks(size, check)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_extremes_propagate_nan_and_tell_the_zeros_apart(dtype):
    data = np.tile(np.array([[1, -0.0, 0.0], [np.nan, 0.0, -0.0], [3, -0.0, 0.0]], dtype), 30)

    def check(comm):
        for op, zero in (("max", 0.0), ("min", -0.0)):
            result = comm.all_reduce(data[comm.rank], op, algorithm="ring")
            assert result.tobytes() == np.array([np.nan, zero, zero] * 30, dtype).tobytes()

    on_ranks(3, check)


def test_exscan_gives_rank_0_the_identity():
    def check(comm):
        ops = [*UFUNCS, mr.Count(), mr.Min()]
        return [comm.exscan(np.int8(5), op) for op in ops], comm.exscan(1.0, "max")

    assert on_ranks(2, check) == [([0, 1, 127, -128, 0, None], -np.inf), ([5, 5, 5, 5, 1, 5], 1)]


@pytest.mark.filterwarnings("error")
def test_overflow_is_infinity_on_every_rank_and_a_warning_on_none():
    assert on_ranks(2, lambda comm: comm.all_reduce(np.float32(3e38))) == [np.inf] * 2


def test_float16_mean_neither_overflows_nor_vanishes():
    x = np.array([40000, 2**-24], np.float16)
    for mean in on_ranks(2, lambda comm: comm.all_reduce(x, "mean")):
        same(mean, x)


@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_rounded_once_at_the_end(dtype, tiny_segments):
    data = rows(7, 99).astype(dtype)
    exact = data.astype(np.float64).sum(0).astype(dtype)
    assert (reduce(np.add, data) != exact).any()

    def check(comm):
        for algorithm in ALGORITHMS:
            same(comm.all_reduce(data[comm.rank], algorithm=algorithm), exact)
        spaced = np.repeat(data[comm.rank], 2)[::2]
        same(comm.all_reduce(spaced, out=spaced), exact)

    on_ranks(7, check)


@pytest.mark.parametrize("anything", [5.0, np.nan, np.inf])
def test_weighted_mean(anything):
    def check(comm):
        x, weight = [(10.0, 1), (2.0, 3), (anything, 0)][comm.rank]
        assert comm.all_reduce(x, "mean", weight=weight) == 4
        assert comm.all_reduce(np.float16(x), "mean", weight=weight * 1e300) == 4
        assert comm.reduce(x, "mean", weight=weight, root=2) == (4 if comm.rank == 2 else None)
        same(comm.reduce_scatter(np.full(3, x), "mean", weight=weight), np.array([4.0]))

    on_ranks(3, check)


def test_weights_that_add_up_to_nothing_are_an_error_and_the_next_call_works():
    def check(comm):
        assert "weights add up to 0" in str(caught(comm.all_reduce, 1.0, "mean", weight=0))
        return comm.all_reduce(1)

    assert on_ranks(3, check) == [3] * 3


def test_sgd_over_uneven_shards_follows_the_single_process_path():
    def train(comm):
        x, w, path = np.array([[1.0], [2.0, 3.0, 4.0]][comm.rank]), 0.0, []
        for _ in range(2):
            w -= 0.05 * comm.all_reduce(np.mean(2 * (w * x - 2 * x) * x), "mean", weight=len(x))
            path.append(w)
        return path

    assert on_ranks(2, train) == [[1.5, 1.875]] * 2


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_built_in_monoids(transport, tiny_segments):
    data = 1e9 + rows(5, (4, 5), np.float64)

    def check(comm):
        mine = data[comm.rank]
        for algorithm in ALGORITHMS:
            variance = comm.all_reduce(mine, mr.Var(), algorithm=algorithm)
            np.testing.assert_allclose(variance, data.var(0, ddof=1), rtol=1e-8)
        running = comm.scan(mine, mr.Var())
        assert np.isnan(running).all() if comm.rank == 0 else np.isfinite(running).all()
        narrow = comm.all_reduce(mine, mr.Var(), out=np.empty((4, 5), np.float32))
        np.testing.assert_allclose(narrow, variance, rtol=1e-6)
        return comm.all_reduce(mine, mr.Var()).tobytes()

    assert len(set(on_ranks(5, check, transport))) == 1


def test_a_result_that_is_no_number_comes_as_an_object():
    histogram = mr.Histogram(edges=[0, 1, 4])
    for result in on_ranks(4, lambda comm: comm.all_reduce(float(comm.rank), histogram)):
        assert result.counts.tolist() == [1, 3]


def then(f, g):
    """Affine maps, composed: associative, and far from commutative."""
    return f[0] * g[0], f[1] * g[0] + g[1]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("size", [2, 5, 7])
def test_a_monoid_that_is_not_commutative_sees_the_ranks_in_order(size, compiled, tiny_segments):
    digits = mr.Monoid(
        (1, 0), then, lift=lambda digit: (10, digit), finalize=lambda f: f[1], compiled=compiled
    )
    data = rows(size, 23) % 10

    def spelled(ranks):
        return np.array([int("0" + "".join(map(str, column))) for column in data[ranks].T])

    def check(comm):
        mine, whole = data[comm.rank], spelled(slice(None))
        for algorithm in ["auto", "halving_doubling", "recursive_doubling", "tree"]:
            same(comm.all_reduce(mine, digits, algorithm=algorithm), whole)
        for algorithm in ["ring", "hierarchical"]:
            error = caught(comm.all_reduce, mine, digits, algorithm=algorithm)
            assert isinstance(error, mr.UsageError) and "not declared commutative" in str(error)
        same(comm.reduce(mine, digits, root=1), whole if comm.rank == 1 else None)
        same(comm.reduce_scatter(mine, digits), np.array_split(whole, size)[comm.rank])
        same(comm.scan(mine, digits), spelled(slice(comm.rank + 1)))
        same(comm.exscan(mine, digits), spelled(slice(comm.rank)))

    on_ranks(size, check)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_python_states_may_be_any_objects_and_change_in_place(transport):
    def check(comm):
        words = np.array([Counter({"all": 1, f"own {comm.rank}": 1}), Counter()])
        merged = comm.all_reduce(words, mr.Monoid(Counter(), operator.iadd, commutative=True))
        assert merged.tolist() == [{"all": 3, "own 0": 1, "own 1": 1, "own 2": 1}, {}]
        assert words[0].total() == 2
        assert comm.all_reduce("abc"[comm.rank], mr.Monoid("", operator.add)) == "abc"
        assert comm.all_reduce(2**62, mr.Monoid(0, operator.add)) == 3 * 2**62

    on_ranks(3, check, transport)


def test_lift_may_differ_by_rank():
    def check(comm):
        rank = comm.rank
        owner = mr.Monoid((-np.inf, -1), max, lift=lambda x: (x, rank), finalize=lambda s: s[1])
        return comm.all_reduce(np.eye(3)[::-1][rank], owner).tolist()

    assert on_ranks(3, check) == [[2, 1, 0]] * 3


def test_a_monoids_results_are_never_squeezed_into_out():
    def check(comm):
        x = np.array([100], np.int8)
        return str(caught(comm.all_reduce, x, mr.Monoid(0, operator.add), out=x))

    assert all("int8 cannot hold the results" in text for text in on_ranks(2, check))


def test_a_monoid_that_does_not_compile_leaves_the_group_usable():
    def check(comm):
        broken = mr.Monoid(0.0, lambda a, b: object(), compiled=True)
        assert isinstance(caught(comm.all_reduce, 1.0, broken), mr.CompileError)
        return comm.all_reduce(1)

    assert on_ranks(2, check) == [2, 2]


def test_a_monoids_results_must_fit_in_out_when_short_arrays_share_a_bucket():
    def check(comm):
        outs = [np.empty(1, np.int8) for _ in range(2)]
        return caught(comm.all_reduce, [np.array([100])] * 2, mr.Sum(), out=outs)

    assert all(isinstance(error, mr.UsageError) for error in on_ranks(2, check))
