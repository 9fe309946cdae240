"""Every kernel of every built-in, for every dtype, against the monoid's Python definition."""

from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import pytest

import mrframe as mr
from mrframe import algebra
from mrframe.algebra.builtin import Aggregate
from mrframe.kernels.cuda import fold_kernel
from mrframe.kernels.cuda.fold_kernel import TILE, Rows, Segments
from tests.gpu import catalogue
from tests.gpu.catalogue import BUILT_IN, DTYPES, PAIRED, fetched
from tests.support import close

NOT_COMPILED = ["ApproxQuantile", "Collect", "Concat", "CountDistinct", "Median", "Quantile"]
NOT_COMPILED += ["SetUnion"]
_states_seen = set()


@pytest.fixture(autouse=True)
def every_length_takes_the_tree(cp, monkeypatch):
    catalogue.prepare(cp, catalogue.built_in_sources())
    monkeypatch.setattr(fold_kernel, "MIN_TREE_ROWS", 1)


def values(name, dtype, size, seed):
    rng = np.random.default_rng(seed)
    if name.lower().startswith("prod"):  # which must not overflow
        x = np.where(np.arange(size) % (size // 5) == 7, 3, rng.choice([-1, 1], size))
    else:
        x = rng.integers(-20, 40, size) / (4 if dtype.kind == "f" else 1)
    return (x > 1 if dtype.kind == "b" else abs(x) if dtype.kind == "u" else x).astype(dtype)


def expected(name, op, columns):
    x = columns[0]
    if isinstance(op, str):
        wide = x.astype(np.float64) if x.dtype.kind == "f" else x
        return np.asarray(getattr(np, op)(wide)).astype(getattr(np, op)(x[:1]).dtype).item()
    if name in ("ArgMin", "ArgMax"):
        return op.reduce((value, i) for i, value in enumerate(x.tolist()))
    return op.reduce(
        zip(*(c.tolist() for c in columns), strict=True) if name in PAIRED else x.tolist()
    )


def plain(result, index=()):
    result = fetched(result)
    parts = [part[index].tolist() for part in (result if isinstance(result, tuple) else [result])]
    return parts if isinstance(result, tuple) else parts[0]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_agrees_with_its_definition(cp, name):
    op = BUILT_IN[name]
    for dtype in DTYPES:
        kernel = catalogue.kernel_of(op, *[dtype] * (1 + (name in PAIRED)))
        # The kernels over states are shared between dtypes, and need a second block only once.
        new = (key := (cp, kernel.program.states.tag)) not in _states_seen
        _states_seen.add(key)
        size = TILE + 77 if new else 301
        columns = [values(name, dtype, size, seed) for seed in range(1 + (name in PAIRED))]
        x = tuple(map(cp.asarray, columns)) if name in PAIRED else cp.asarray(columns[0])
        want = expected(name, op, columns)

        def check(got, want, dtype=dtype):
            rel = 1e-6 if dtype == np.float32 else 1e-3 if dtype == np.float16 else 1e-9
            assert close(got, np.nan if want is None else want, rel), (dtype, got, want)

        check(plain(mr.arrays.reduce(x, op)), want)
        segments = mr.arrays.segmented_reduce(x, [0, 70, size], op)
        check(plain(segments, 0), expected(name, op, [column[:70] for column in columns]))
        if new:
            rows = Rows([cp.asarray(column[:140]) for column in columns])
            if name not in ("ArgMin", "ArgMax"):  # whose positions would start again in each half
                halves = kernel.reduce(rows, Segments.lanes(2, 70), left=True)
                kernel.merge(halves[:1], halves[1:], halves[1:])
                want = expected(name, op, [column[:140] for column in columns])
                check(plain(kernel.finalize(halves[1:]), 0), want)


def test_the_catalogue_has_every_built_in_but_those_that_are_refused(cp):
    modules = (
        import_module(f"{algebra.__name__}.{m.name}") for m in iter_modules(algebra.__path__)
    )
    public = {
        name: x for module in modules for name, x in vars(module).items() if name in mr.__all__
    }
    aggregates = {name for name, x in public.items() if Aggregate in getattr(x, "__mro__", ())}
    assert aggregates - set(BUILT_IN) == set(NOT_COMPILED)
    for name in NOT_COMPILED:
        op = public[name](q=0.5) if name.endswith("Quantile") else public[name]()
        with pytest.raises(mr.Error, match=name):
            mr.arrays.reduce(cp.arange(3), op)
