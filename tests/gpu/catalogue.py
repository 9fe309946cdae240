"""Every built-in monoid that can run on a GPU, for every dtype, and what the tests share."""

from functools import cache
from itertools import product

import numpy as np

import mrframe as mr
from mrframe.algebra.named import NAMES, named_monoid
from mrframe.kernels.arrays.device_methods import array_kernel

DTYPES = list(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()))  # noqa: SIM905

BUILT_IN = {
    **{name: name for name in NAMES},
    **{
        repr(monoid).removesuffix("()"): monoid
        for monoid in [
            *(mr.Count(), mr.Sum(), mr.Sum(exact=True), mr.KahanSum(), mr.Product()),
            *(mr.Mean(), mr.Mean(exact=True), mr.Var(), mr.Std(), mr.Skewness(), mr.Kurtosis()),
            *(mr.Min(), mr.Max(), mr.First(), mr.Last(), mr.ArgMin(), mr.ArgMax(), mr.TopK(k=3)),
            *(mr.Any(), mr.All(), mr.Covariance(), mr.Correlation(), mr.MaxSegmentSum()),
            *(mr.Histogram(bins=4, range=(-2, 30)), mr.ApproxDistinct(precision=6)),
        ]
    },
}
PAIRED = ("Covariance", "Correlation")


def kernel_of(op, *dtypes):
    """As `mr.arrays` makes it."""
    dtypes = tuple(map(np.dtype, dtypes))
    monoid = named_monoid(op, dtypes[0])[0] if isinstance(op, str) else op
    return array_kernel(monoid, dtypes)


def sources_of(op, *dtypes):
    program = kernel_of(op, *dtypes).program
    results = [] if program.counts_bins else [program.results[0]]
    return [unit.source for unit in (program.rows, program.states, *results)]


@cache
def built_in_sources():
    pairs = product(BUILT_IN.items(), DTYPES)
    each = (sources_of(op, *[dtype] * (1 + (name in PAIRED))) for (name, op), dtype in pairs)
    return sorted({source for sources in each for source in sources})


def is_standin(cp):
    return not hasattr(cp, "__version__")


def prepare(cp, sources):
    """Have g++ build these together, rather than one by one as they are met."""
    if is_standin(cp):
        from tests.gpu.standin import host

        host.prepare(sources)


def fetched(result):
    """Device arrays, or tuples of them, on the host."""
    if isinstance(result, tuple):
        return tuple.__new__(type(result), map(fetched, result))
    return result.get()


def same(actual, expected):
    """To the bit, but for which NaN it is."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


# Composes maps x -> a * x + b of integers that wrap: any misplaced row changes it.
AFFINE = mr.Monoid(
    (1, 0),
    lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]),
    lift=lambda x: (2 * x + 1, x),
    finalize=lambda f: f[1],
    compiled=True,
)
