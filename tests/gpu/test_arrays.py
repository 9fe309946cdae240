"""`mr.arrays` on device arrays, against the same calls on NumPy's."""

import math

import numpy as np
import pytest

import mrframe as mr
from mrframe.kernels.arrays.device_methods import DeviceOperands
from mrframe.kernels.cuda import fold_kernel
from mrframe.kernels.cuda.fold_kernel import RUN, TILE
from tests.gpu import catalogue, definitions
from tests.gpu.catalogue import AFFINE, fetched, is_standin, same

arrays, rng = mr.arrays, np.random.default_rng(0)
AROUND = [edge + step for edge in (32, 256, TILE) for step in (-1, 0, 1)]


@pytest.fixture(autouse=True)
def prepared(cp):
    catalogue.prepare(cp, catalogue.built_in_sources())
    catalogue.prepare(cp, definitions.sources())


def whole_numbers(*shape):
    """Floats whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-999, 999, shape).astype(float)


@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, *AROUND, 2 * TILE + 1, 5 * TILE + 300])
def test_the_tree_at_the_edges_of_warps_blocks_and_grids(cp, size, monkeypatch):
    monkeypatch.setattr(fold_kernel, "MIN_TREE_ROWS", 1)
    monkeypatch.setattr(fold_kernel, "MAX_BLOCKS", 2)  # so that the longest go round the grid
    x = whole_numbers(size)
    same(arrays.reduce(cp.asarray(x)).get(), x.sum())
    x = x.astype(np.int64)
    same(arrays.reduce(cp.asarray(x), AFFINE).get(), arrays.reduce(x, AFFINE, method="left"))


@pytest.mark.parametrize("size", [0, 1, *AROUND[:6], RUN**2, RUN**2 + 1, RUN**3 + 1])
@pytest.mark.parametrize("exclusive", [False, np.True_])
def test_scans_at_the_edges_of_runs(cp, size, exclusive):
    x = whole_numbers(size).astype(np.int64)
    on_device = arrays.scan(cp.asarray(x), AFFINE, exclusive=exclusive)
    same(on_device.get(), arrays.scan(x, AFFINE, exclusive=exclusive))


@pytest.mark.parametrize("seed", range(6))
def test_segments_of_any_lengths(cp, seed):
    lengths = np.random.default_rng(seed).choice([0, 0, 1, 2, 31, 32, 33, 64, 100, 1025], seed * 9)
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int64)
    x = whole_numbers(offsets[-1]).astype(np.int64)
    on_device, cuts = cp.asarray(x), cp.asarray(offsets.astype(np.int32))
    totals = arrays.segmented_reduce(on_device, cuts, AFFINE)
    same(totals.get(), arrays.segmented_reduce(x, offsets, AFFINE))
    same(arrays.expand(totals, offsets=cuts).get(), totals.get().repeat(lengths))
    heads = np.isin(np.arange(len(x)), offsets)
    for exclusive in False, True:
        options = {"op": AFFINE, "exclusive": exclusive}
        expected = arrays.segmented_scan(x, offsets, **options)
        same(arrays.segmented_scan(on_device, offsets, **options).get(), expected)
        same(arrays.segmented_scan(on_device, heads=cp.asarray(heads), **options).get(), expected)


def test_axes_and_layouts(cp):
    x = whole_numbers(3, 40, 30)
    strided = cp.asarray(x)[:, ::-1].transpose(2, 0, 1)
    x = x[:, ::-1].transpose(2, 0, 1)
    for axis in None, 0, -1, (0, 2):
        same(arrays.reduce(strided, axis=axis, keepdims=True).get(), x.sum(axis, keepdims=True))
    same(arrays.reduce(strided, mr.ArgMax(), axis=2).get(), x.argmax(2))
    same(arrays.scan(strided, "max", axis=1).get(), np.maximum.accumulate(x, 1))
    same(arrays.scan(strided, method="left").get(), x.cumsum())
    low = arrays.reduce(strided, "min", axis=1)
    same(arrays.expand(low, x.shape, axis=1).get(), np.broadcast_to(x.min(1)[:, None], x.shape))
    both = arrays.reduce(strided, mr.compose(low=mr.Min(), n=mr.Count()), axis=(1, 2))
    same(both.low.get(), x.min((1, 2)))
    same(both.n.get(), np.full(30, 120))


def test_a_plain_tuple_becomes_a_last_axis(cp):
    x = np.float32([[1e-45, 2], [-3, 4]])
    both = arrays.reduce(cp.asarray(x), mr.compose(mr.Min(), mr.Count()), axis=1)
    same(both.get(), [[float(x[0, 0]), 2], [-3, 2]])


def test_a_lane_s_bits_depend_on_its_values_alone(cp):
    x = rng.normal(size=(2, 1500)).astype(np.float32)
    lanes = arrays.reduce(cp.asarray(x.T.copy()), axis=0).get()
    same(lanes, [arrays.reduce(cp.asarray(row)).get() for row in x])
    cut = arrays.segmented_reduce(cp.asarray(np.r_[x[0, :13], x[1]]), [0, 13, 1513]).get()
    same(cut[1:], arrays.segmented_reduce(cp.asarray(x[1]), [0, 1500]).get())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_exact_sum_has_the_cpu_s_bits(cp, dtype):
    info = np.finfo(dtype)
    x = np.ldexp(rng.normal(size=3000), rng.integers(info.minexp - 20, info.maxexp - 20, 3000))
    x = x.astype(dtype)
    tiny = [info.smallest_subnormal] * 3
    for values in x, np.r_[x, -x, tiny].astype(dtype), np.array([info.max, info.max, -info.max]):
        same(arrays.reduce(cp.asarray(values), method="exact").get(), _fsum(values))
    for values, total in ([math.inf, 1], math.inf), ([math.inf, -math.inf], math.nan):
        same(arrays.reduce(cp.asarray(np.array(values, dtype)), method="exact").get(), total)


def _fsum(values):
    return math.fsum(values[::-1].tolist())


def test_known_answers(cp):
    def reduce(values, dtype, *op, **options):
        return arrays.reduce(cp.asarray(np.array(values, dtype)), *op, **options).get()

    same(reduce([1e8, -1e8, 1, 1], "f4", method="left"), np.float32(2))
    same(reduce([1e8, 1, 1, -1e8], "f4", method="left"), np.float32(0))
    same(reduce([-0.0], "f4", method="left"), np.float32(-0.0))
    same(reduce([65536, 65536, 3], "i4", "prod", method="left"), np.int32(0))
    same(reduce([1e16, 1, -1e16, 1], "f8", method="kahan"), 2.0)
    same(reduce([1e16, 1, -1e16, 1], "f8", "mean", method="kahan"), 0.5)
    same(reduce([1e-45, 1e-45], "f4"), np.float32(1e-45) * 2)
    same(reduce([1e-45, 1e-45], "f4", "mean"), np.float32(1e-45))
    same(reduce([1, np.nan, 3], "f4", "max"), np.float32(np.nan))
    same([reduce([-0.0, 0.0], "f8", "max"), reduce([0.0, -0.0], "f8", "min")], [0.0, -0.0])
    same(reduce([1e9 + 4, 1e9 + 7, 1e9 + 13, 1e9 + 16], "f8", mr.Var()), 30.0)
    same([reduce([1], "f8", mr.Var()), reduce([], "f8", "min")], [np.nan, np.inf])
    same(reduce([2**62] * 4, "i8"), 0)
    same(arrays.scan(cp.asarray(np.array([200, 100], "u1"))).get(), np.array([200, 300], "u8"))
    for op, method in (mr.Sum(), "tree"), ("sum", "exact"):
        with pytest.raises(mr.NumericError, match=r"Sum.*overflows int64"):
            reduce([2**62] * 3, "i8", op, method=method)


def test_cub_gets_no_more_rows_than_an_int_counts(cp):
    for size, suits in (2**31 - 1, True), (2**31, False):
        ones = cp.broadcast_to(cp.full(1, 1, np.int8), (size,))
        assert DeviceOperands(ones, "sum").suits_cub == suits


def test_every_float16_is_read_as_numpy_reads_it(cp):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    widest = arrays.reduce(cp.asarray(halves[:, None]), mr.Mean(), axis=1).get()
    np.testing.assert_array_equal(widest, halves.astype(float))


@pytest.mark.parametrize("bins", [4, 9000])  # the second are too many for a block's own memory
def test_histograms(cp, bins):
    x = np.r_[rng.uniform(-3, 31, 2 * TILE), np.linspace(-2, 30, 17), np.nan, np.inf]
    result = fetched(arrays.reduce(cp.asarray(x), mr.Histogram(bins=bins, range=(-2, 30))))
    counts, edges = np.histogram(x[:-2], bins, (-2, 30))
    same(result.counts, counts)
    same(result.edges, edges)
    same(result[2:], [np.sum(x < -2), np.sum(x > 30), 1])


def test_a_histogram_finds_its_range_and_works_by_key(cp):
    x, key = rng.normal(size=1500), rng.integers(0, 2, 1500)
    _, result = arrays.reduce_by_key(cp.asarray(key), cp.asarray(x), mr.Histogram(bins=4))
    edges = np.histogram_bin_edges(x, 4)
    same(result.counts.get(), [np.histogram(x[key == k], edges)[0] for k in (0, 1)])


def test_a_histogram_composed_with_others(cp):
    x = rng.normal(size=1500)
    both = mr.compose(bins=mr.Histogram(edges=[-1, 0, 0.5]), top=mr.TopK(k=2))
    bins, top = fetched(arrays.reduce(cp.asarray(x), both))
    same(bins.counts, np.histogram(x, [-1, 0, 0.5])[0])
    same(top, np.sort(x)[:-3:-1])


def test_a_state_too_wide_for_a_thread(cp):
    x, monoid = rng.integers(0, 3000, 5000), mr.ApproxDistinct(precision=11)
    assert arrays.reduce(cp.asarray(x), monoid).item() == monoid.reduce(x.tolist())


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "i8", "f2", "f4", "f8"])
def test_reduce_by_key_keeps_input_order_and_equal_keys_meet(cp, dtype):
    if np.dtype(dtype).kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        choices = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, -2.5, tiny, 2 * tiny, -tiny]
    else:
        choices = [0, 1] if dtype == "?" else [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    key = np.array(choices, dtype)[rng.integers(0, len(choices), 700)]
    x = whole_numbers(700).astype(np.int64)
    distinct, results = arrays.reduce_by_key(cp.asarray(key), cp.asarray(x), AFFINE)
    expected = arrays.reduce_by_key(key, x, AFFINE, strategy="sort")
    same(distinct.get(), expected[0])
    same(results.get(), expected[1])


def test_reduce_by_key_of_nothing_and_positions(cp):
    distinct, sums = arrays.reduce_by_key(cp.zeros(0, np.int8), cp.zeros(0, np.float32))
    same(distinct.get(), np.zeros(0, np.int8))
    same(sums.get(), np.zeros(0, np.float32))
    _, rows = arrays.reduce_by_key([5, 2, 5, 2], cp.asarray(np.array([1.0, 9, 3, 9])), mr.ArgMax())
    same(rows.get(), [1, 2])


class Interface:
    def __init__(self, array):
        self.standin = array  # which also keeps it alive
        self.__cuda_array_interface__ = getattr(array, "__cuda_array_interface__", {})


class Packed:
    def __init__(self, array, standin):
        self.__dlpack_device__ = array.__dlpack_device__
        self.__dlpack__ = (lambda stream: array) if standin else array.__dlpack__


def test_other_libraries_arrays(cp):
    x = cp.asarray(np.arange(5.0))
    for foreign in Interface(x), Packed(x, is_standin(cp)):
        result = arrays.scan(foreign)
        assert isinstance(result, cp.ndarray)
        same(result.get(), [0.0, 1, 3, 6, 10])


def test_the_work_is_on_the_caller_s_stream(cp):
    with cp.cuda.Stream(non_blocking=True):
        x = cp.arange(3000, dtype=np.float64) * 2
        same(arrays.scan(x).get(), np.arange(0.0, 6000, 2).cumsum())


def test_only_a_few_words_ever_reach_the_host(cp, standin):
    x, key = cp.asarray(whole_numbers(3000)), cp.asarray(rng.integers(0, 500, 3000))
    here = standin.streams.here
    before = here.bytes_to_host
    arrays.reduce(x), arrays.scan(x), arrays.reduce(x, "max")
    assert here.bytes_to_host == before
    arrays.reduce(x, mr.Var()), arrays.reduce_by_key(key, x, mr.Mean())
    arrays.segmented_scan(x, cp.arange(0, 3001, 3)), arrays.reduce(x, mr.Histogram(bins=4))
    assert here.bytes_to_host - before < 128


def test_an_array_is_reduced_on_its_own_gpu(cp, standin):
    here = cp.arange(4.0)
    with cp.cuda.Device(1):
        there = cp.arange(4.0)
    assert arrays.reduce(there).device.id == 1
    with pytest.raises(mr.UsageError, match="different GPUs: 0 and 1"):
        arrays.reduce((here, there), mr.Covariance())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: arrays.reduce((x, np.ones(4)), mr.Covariance()), "some are not"),
        (lambda x: arrays.reduce_by_key(x, np.ones(4)), "some are not"),
        (lambda x: arrays.reduce((x, x)), "needs a Monoid"),
        (lambda x: arrays.reduce(x.astype(complex)), "not complex128"),
        (lambda x: arrays.reduce_by_key(list("abcd"), x), "not <U1"),
        (lambda x: arrays.scan(x, method="blelloch"), "auto or left"),
        (lambda x: arrays.reduce(x.astype(np.float16), method="left"), "no sum of float16"),
        (lambda x: arrays.segmented_reduce(x, [0, 3, 2, 4]), "never fall"),
        (lambda x: arrays.segmented_reduce(x, [0, 5]), "number of elements, 4"),
        (lambda x: arrays.segmented_reduce(x, [0, 0, 4], mr.Min()), "Min.*a result is null"),
        (lambda x: arrays.segmented_reduce(x, [0, 1, 4], mr.TopK(k=3)), "from 1 to 3 numbers"),
    ],
)
def test_bad_input(cp, call, message):
    with pytest.raises(mr.UsageError, match=message):
        call(cp.arange(4))
