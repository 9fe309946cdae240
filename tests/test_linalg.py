import functools
import math
import operator
import random
from collections import namedtuple
from fractions import Fraction
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import mrframe as mr
from mrframe.kernels.linalg.matrices import PythonMultiplier
from mrframe.kernels.linalg.semiring_codegen import PANEL_ROWS, ROW_BYTES
from mrframe.linalg import (
    DivergenceError,
    closure,
    matmul,
    max_min,
    max_plus,
    max_times,
    min_plus,
    or_and,
    plus_times,
)
from tests.support import python, script

INF, NAN = math.inf, math.nan
TOP, BOTTOM = 2**63 - 1, -(2**63)
UFUNCS = {
    plus_times: (np.add, np.multiply),
    min_plus: (np.minimum, np.add),
    max_plus: (np.maximum, np.add),
    max_times: (np.maximum, np.multiply),
    max_min: (np.maximum, np.minimum),
    or_and: (np.logical_or, np.logical_and),
}

# The map x -> scale * x + shift, modulo a prime: composing them does not commute.
Affine = namedtuple("Affine", "scale shift")


def then(f, g):
    return Affine(f[0] * g[0] % 101, (f[1] * g[0] + g[1]) % 101)


def fewest(a, b):
    """(The length of the shortest paths, how many there are.)"""
    if a[0] == b[0]:
        return a[0], a[1] + b[1]
    return a if a[0] < b[0] else b


def affine_products(compiled):
    """No semiring, but any term that is out of order, or swapped, changes the result."""
    add = mr.Monoid(Affine(1, 0), then, compiled=compiled)
    return mr.Semiring(add, then, Affine(1, 0))


def ordered_digits(compiled):
    add = mr.Monoid(0, lambda a, b: (3 * a + b) % 1009, compiled=compiled)
    return mr.Semiring(add, lambda a, b: 2 * a + b, 0)


def own_min_plus(zero, *, compiled=True, commutative=True):
    add = mr.Monoid(zero, min, commutative=commutative, compiled=compiled)
    return mr.Semiring(add, operator.add, 0)


def by_numpy(a, b, semiring):
    add, multiply = UFUNCS[semiring]
    a, b, zero = a[:, :, None], b[None], semiring.zero
    with np.errstate(invalid="ignore"):
        terms = np.where((a == zero) | (b == zero), zero, multiply(a, b))
    return add.reduce(terms, axis=1, initial=zero)


def by_definition(a, b, semiring):
    def entry(row, column):
        terms = map(semiring.multiply, row, column)
        return functools.reduce(semiring.add.combine, terms, semiring.zero)

    return [[entry(row, column) for column in zip(*b, strict=True)] for row in a]


def same(ours, expected, dtype=None):
    np.testing.assert_array_equal(ours, np.asarray(expected, dtype), strict=True)


def graph(size, density, seed=0, *, signed=False):
    """Integer weights, some of them 0. Potentials make edges negative, but no cycle."""
    rng = np.random.default_rng(seed)
    weights, heights = rng.integers(0, 20, (size, size)), rng.integers(0, 30, size) * signed
    return np.where(rng.random((size, size)) < density, weights + heights - heights[:, None], INF)


def as_sparse(weights, zero=INF):
    places = np.nonzero(weights != zero)
    return sparse.csr_array((weights[places], places), shape=weights.shape)


def as_integers(weights, dtype):
    limits, finite = np.iinfo(dtype), np.where(np.isinf(weights), 0, weights).astype(dtype)
    finite[weights == INF], finite[weights == -INF] = limits.max, limits.min
    return finite


@pytest.fixture(autouse=True)
def no_ray_unless_asked(request):
    if "ray_session" not in request.fixturenames:
        mr.init(workers=0)


class TestDense:
    @pytest.mark.parametrize("semiring", UFUNCS, ids=repr)
    def test_shapes_either_side_of_every_block(self, semiring):
        rng, wide = np.random.default_rng(0), ROW_BYTES // (1 if semiring is or_and else 8)
        shapes = [(1, 1, 1), (4, 4, 8), (7, PANEL_ROWS + 5, 33), (5, 9, wide + 1), (3, 0, 2)]
        for m, k, n in [*shapes, (0, 3, 2), (2, 3, 0), (9, 2 * PANEL_ROWS, 2 * wide)]:
            a, b = rng.integers(1, 99, (m, k)) / 4, rng.integers(1, 99, (k, n)) / 4
            for x in a, b:
                x[rng.random(x.shape) < 1 - 1 / math.sqrt(k + 1)] = semiring.zero
            same(matmul(a, b, semiring), by_numpy(a, b, semiring))

    def test_strides_and_byte_order_and_the_operands_are_left_alone(self):
        whole = np.random.default_rng(0).random((20, 30))
        a, b = whole[::-2, 1::3], np.asfortranarray(whole[:10]).astype(">f8")
        before, a.flags.writeable = whole.copy(), False
        same(matmul(a, b, min_plus), by_numpy(a, b, min_plus))
        same(matmul(np.broadcast_to(1.0, (3, 20)), whole, min_plus)[2], 1 + whole.min(axis=0))
        same(whole, before)

    def test_vectors_follow_numpy(self):
        a, x, y = np.arange(6.0).reshape(2, 3), np.array([5.0, 1, 2]), np.array([4.0, 0])
        same(matmul(a, x, min_plus), [2.0, 5])
        same(matmul(y, a, min_plus), [3.0, 4, 5])
        assert matmul(x, x, min_plus) == 2
        assert matmul(x, x) == 30
        assert np.isscalar(matmul(x, x))
        same(matmul(a * 1j, x), a * 1j @ x)

    @pytest.mark.parametrize("semiring", [min_plus, max_plus, max_times, max_min], ids=repr)
    @pytest.mark.parametrize("odd", [[INF, -INF], [INF, -INF, NAN]], ids=["inf", "nan"])
    def test_the_zero_annihilates_and_nan_reaches_the_rest(self, semiring, odd):
        a, b = np.random.default_rng(0).choice([0.0, 1.0, 2.0, *odd], (2, 40, 5))
        if semiring is max_times:
            a, b = abs(a), abs(b)
        same(matmul(a, b.T, semiring), by_numpy(a, b.T, semiring))

    @pytest.mark.parametrize(
        ("left", "right", "result"),
        [
            ("f4", "f4", "f4"),
            ("f2", "f2", "f2"),
            ("f4", "f8", "f8"),
            ("i4", "f4", "f8"),
            ("i1", "i8", "i8"),
            ("u1", "i1", "i2"),
            ("u2", "u2", "u2"),
            ("u8", "i8", "i8"),
        ],
    )
    def test_an_infinity_stays_one_across_types(self, left, right, result):
        def typed(x, dtype):
            return x.astype(dtype) if dtype[0] == "f" else as_integers(x, dtype)

        a, b = graph(9, 0.3), graph(9, 0.3, 1)
        expected = typed(by_numpy(a, b, min_plus), result)
        same(matmul(typed(a, left), typed(b, right), min_plus), expected)

    def test_booleans_and_truth(self):
        same(matmul([[True, True]], [[True], [True]]), [[2]])
        same(matmul([[0.5, 0], [0, NAN]], [256, 0], or_and), [True, False])


class TestIntegers:
    @pytest.mark.parametrize("semiring", [min_plus, max_plus, max_min], ids=repr)
    @pytest.mark.parametrize("unit", [1, 2**25 + 1, 2**56 + 1], ids=["f4", "f8", "i8"])
    def test_infinities_never_wrap_and_the_rest_is_exact(self, semiring, unit):
        values = [-9.0, -1, 0, 3, 50, INF, -INF, semiring.zero, semiring.zero]
        a, b = np.random.default_rng(0).choice(values, (2, 30, 5))

        def scaled(x):
            return np.where(np.isinf(x), 1, unit) * as_integers(x, np.int64)

        same(matmul(scaled(a), scaled(b.T), semiring), scaled(by_numpy(a, b.T, semiring)))

    @pytest.mark.parametrize("semiring", [plus_times, max_times], ids=repr)
    def test_products_are_exact_beyond_floats(self, semiring):
        for bits in 9, 13, 30:
            a, b = np.random.default_rng(0).integers(0, 2**bits, (2, 6, 6))
            same(matmul(a, b, semiring), by_numpy(a, b, semiring))

    @pytest.mark.parametrize(
        ("semiring", "dtype", "a", "b"),
        [
            (min_plus, "i1", [100], [27]),  # 127 would read as infinity
            (min_plus, "i1", [-100], [-28]),
            (min_plus, "u1", [200], [100]),
            (min_plus, "i8", [2**62], [2**62]),
            (min_plus, "i8", [-(2**62) - 5, 0], [-(2**62), 0]),
            (min_plus, "u8", [2**63], [0]),
            (max_plus, "i8", [2**62], [2**62]),
            (max_times, "i8", [TOP, 2**32], [1, 2**32]),
            (plus_times, "i4", [2**30, 2**30], [1, 1]),
            (plus_times, "i8", [2**62, 2**62, -5], [1, 1, 1]),
            (plus_times, "i8", [2**32], [-(2**32)]),
        ],
    )
    def test_a_result_that_does_not_fit_is_an_error(self, semiring, dtype, a, b):
        with pytest.raises(mr.NumericError):
            matmul(np.array(a, dtype), np.array(b, dtype), semiring)

    @pytest.mark.parametrize("semiring", [min_plus, max_plus, plus_times, max_times], ids=repr)
    def test_near_the_ends_of_every_type_it_is_exact_or_raises(self, semiring):
        rng, raised = random.Random(0), 0
        for dtype in rng.choices(["i1", "u1", "i2", "i4", "u4", "i8"], k=400):
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            values = [0, 1, 2, high // 2, high // 2 + 1, high - 2, high, math.isqrt(high) + 1]
            values += [-1, low // 2, low + 2, low] if low and semiring is not max_times else []
            a, b = (rng.choices(values, k=2) for _ in "ab")
            meaning = {high: INF, low or None: -INF} if math.isinf(semiring.zero) else {}
            a_, b_ = ([meaning.get(x, x) for x in vector] for vector in (a, b))
            ((exact,),) = by_definition([a_], [[x] for x in b_], semiring)
            try:
                result = matmul(np.array(a, dtype), np.array(b, dtype), semiring)
            except mr.NumericError:
                raised += 1
                assert dtype == "i8" or not (low < exact < high or math.isinf(exact))
            else:
                ends = np.iinfo(result.dtype)
                assert int(result) == {INF: ends.max, -INF: ends.min}.get(exact, exact)
                assert math.isinf(exact) or not meaning or result != ends.max
        assert 10 < raised < 350

    def test_a_term_that_does_not_fit_may_lose(self):
        assert matmul([2**62, 1], [2**62, 2], min_plus) == 3
        assert matmul(np.int8([100, 100]), np.int8([100, 26]), min_plus) == 126
        assert matmul([TOP - 1], [TOP], max_min) == TOP - 1
        same(matmul(np.ones((1, 0), "u1"), np.ones(0, "u1"), max_plus), [-(2**15)], "i2")


class TestSparse:
    @pytest.mark.parametrize("semiring", UFUNCS, ids=repr)
    def test_agrees_with_dense(self, semiring):
        rng = np.random.default_rng(0)
        a = np.where(rng.random((30, 20)) < 0.1, rng.integers(0, 9, (30, 20)), semiring.zero)
        a, x = a.astype(float), rng.integers(0, 9, (20, 2)).astype(float)
        matrix, expected = as_sparse(a, semiring.zero), by_numpy(a, x, semiring)
        assert 0 in np.diff(matrix.indptr)
        same(matmul(matrix, x[:, 0], semiring), expected[:, 0])
        same(matmul(matrix, x, semiring), expected)

    @pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
    def test_any_format_on_either_side(self, form):
        a, x = graph(12, 0.3)[:, :9], graph(12, 0.8, 1)
        same(matmul(form(as_sparse(a)), x[:9], min_plus), by_numpy(a, x[:9], min_plus))
        same(matmul(x, form(as_sparse(a)), min_plus), by_numpy(x, a, min_plus))
        same(matmul(x[0], form(as_sparse(a)), min_plus), by_numpy(x, a, min_plus)[0])
        assert matmul(form(as_sparse(a)), x[:9, :0], min_plus).shape == (12, 0)
        same(matmul(form((2, 3)), np.ones(3), min_plus), [INF, INF])

    def test_a_stored_zero_is_an_edge_and_parallel_edges_are_not_summed(self):
        edges = sparse.coo_array(([5.0, 3.0, 0.0], ([0, 0, 1], [1, 1, 2])), shape=(3, 3))
        same(matmul(edges, np.zeros(3), min_plus), [3, 0, INF])
        same(closure(edges)[0], [0.0, 3, 3])
        edges.data = edges.data.astype(int)
        same(matmul(edges, [0, 0, -1], min_plus), [3, -1, TOP])

    @pytest.mark.parametrize("compiled", [True, False])
    def test_terms_keep_their_order_and_their_sides(self, compiled):
        semiring, a = ordered_digits(compiled), np.arange(1, 13).reshape(3, 4)
        backwards = sparse.csr_array((a[:, ::-1].ravel(), [3, 2, 1, 0] * 3, [0, 4, 8, 12]))
        same(matmul(backwards, a.T, semiring), by_definition(a, a.T, semiring))
        same(matmul(a.T, backwards, semiring), by_definition(a.T, a, semiring))

    @pytest.mark.parametrize(
        ("array", "values"),
        [("indices", [0, 2]), ("indices", [-1, 0]), ("indptr", [0, 2, 1]), ("indptr", [0, 1, 3])],
    )
    def test_a_corrupt_matrix_is_refused(self, array, values):
        matrix = sparse.csr_array(np.eye(2))
        getattr(matrix, array)[:] = values
        with pytest.raises(mr.UsageError, match="corrupt"):
            matmul(matrix, np.ones(2))


class TestOwnSemirings:
    @pytest.mark.parametrize("compiled", [True, False])
    def test_terms_keep_their_order_and_their_sides(self, compiled):
        rng, semiring = np.random.default_rng(0), affine_products(compiled)
        a, b = (
            [[Affine(*pair) for pair in row] for row in rng.integers(1, 101, shape).tolist()]
            for shape in [(5, PANEL_ROWS + 6, 2), (PANEL_ROWS + 6, 19, 2)]
        )
        result = matmul(a, b, semiring)
        assert result.tolist() == by_definition(a, b, semiring)
        if compiled:
            assert result.dtype.names == Affine._fields
            same(matmul(np.array(a), np.array(b), semiring), result)
            assert matmul(result, result[0, :], semiring).shape == (5,)

    @pytest.mark.parametrize("compiled", [True, False])
    def test_an_infinite_zero_never_wraps(self, compiled):
        a = graph(9, 0.3, signed=True)
        integers = as_integers(a, np.int32)
        result = matmul(integers, integers, own_min_plus(np.int32(2**31 - 1), compiled=compiled))
        assert result.tolist() == as_integers(by_numpy(a, a, min_plus), np.int32).tolist()

    def test_objects_and_a_combine_that_works_in_place(self):
        words = mr.Semiring(
            mr.Monoid(set(), operator.ior, commutative=True),
            lambda a, b: {x + y for x in a for y in b},
            {""},
        )
        a = [[set(), {"a"}, {"c"}], [set(), set(), {"b", "B"}], [set(), set(), set()]]
        assert matmul(a, a, words)[0].tolist() == [set(), set(), {"ab", "aB"}]
        assert closure(a, words)[0].tolist() == [{""}, {"a"}, {"ab", "aB", "c"}]
        assert (words.zero, words.one, a[0][2]) == (set(), {""}, {"c"})
        exact = mr.Semiring(mr.Monoid(0, operator.add), operator.mul, 1)
        assert matmul([Fraction(1, 3), 2**70], [1, 1], exact) == 2**70 + Fraction(1, 3)

    @pytest.mark.slow
    def test_compiled_once_a_machine_whatever_a_partial_holds(self, tmp_path):
        source = """
            import functools, sys, numba, scipy.sparse, mrframe as mr

            def times(modulus, a, b, shift):
                return a * b % modulus + shift

            multiply = functools.partial(times, int(sys.argv[1]), shift=100)
            semiring = mr.Semiring(mr.Monoid(0, max, compiled=True), multiply, 1)
            with numba.core.event.install_recorder("numba:compile") as recorder:
                result = mr.linalg.matmul(scipy.sparse.csr_array([[4]]), [5], semiring)
            print(result[0], bool(recorder.buffer), "ray" in sys.modules)
        """
        path, cache = script(tmp_path, source), {"MRFRAME_CACHE_DIR": str(tmp_path / "cache")}
        runs = [python(path, modulus, env=cache).stdout.split() for modulus in (7, 11)]
        assert runs == [["106", "True", "False"], ["109", "False", "False"]]

    @pytest.mark.parametrize(
        ("zero", "multiply", "message"),
        [
            (0, lambda a, b: Fraction(a, b), "<lambda>, the multiply of"),
            (0, operator.truediv, "truediv, the multiply .* cannot hold float64"),
            (np.zeros(2), operator.mul, "a number or a tuple of numbers"),
        ],
    )
    def test_what_does_not_compile_is_named(self, zero, multiply, message):
        semiring = mr.Semiring(mr.Monoid(zero, operator.add, compiled=True), multiply, 1)
        with pytest.raises(mr.CompileError, match=message):
            matmul([1], [1], semiring)

    @pytest.mark.parametrize("compiled", [True, False])
    def test_an_exception_arrives_as_the_cause(self, compiled):
        semiring = mr.Semiring(mr.Monoid(0, max, compiled=compiled), lambda a, b: a // b, 1)
        with pytest.raises(mr.TaskError) as caught:
            matmul(sparse.csr_array([[1]]), [0], semiring)
        assert isinstance(caught.value.__cause__, ZeroDivisionError)


class TestClosure:
    @pytest.mark.parametrize("size", [1, 2, 3, 17, 70])
    def test_shortest_paths_and_reachability_agree_with_scipy(self, size):
        weights = graph(size, 2 / size, signed=True)
        expected = csgraph.floyd_warshall(csgraph.csgraph_from_dense(weights, null_value=INF))
        same(closure(weights), expected)
        same(closure(as_sparse(weights)), expected)
        same(closure(as_integers(weights, np.int16)), as_integers(expected, np.int16))
        same(closure(-weights, max_plus), -expected)
        same(closure(2.0**-weights, max_times), 2.0**-expected)
        same(closure(weights < INF, or_and), expected < INF)
        for commutative in True, False:
            same(closure(weights, own_min_plus(INF, commutative=commutative)), expected)

    def test_the_longest_path_is_covered_and_floats_settle(self):
        for size in 0, 2, 3, 4, 5, 129, 130:
            at = np.random.default_rng(0).random(size).cumsum()
            line = np.where(np.eye(size, k=1), at - at[:, None], INF)
            expected = np.where(np.tri(size).T, at - at[:, None], INF)
            for semiring in min_plus, own_min_plus(INF):
                np.testing.assert_allclose(closure(line, semiring), expected, rtol=1e-12)

    def test_it_stops_at_the_fixed_point(self):
        terms = []
        add = mr.Monoid(False, operator.or_, commutative=True)
        closure(np.ones((8, 8), bool), mr.Semiring(add, lambda a, b: terms.append(a) or a, True))
        assert len(terms) == 8**3

    def test_widest_paths_follow_the_maximum_spanning_tree(self):
        widths = np.triu(np.random.default_rng(0).random((12, 12)), 1)
        tree = nx.maximum_spanning_tree(nx.from_numpy_array(widths := widths + widths.T))
        paths = nx.shortest_path(tree, 0)
        expected = [min((widths[e] for e in pairwise(paths[v])), default=INF) for v in range(12)]
        same(closure(widths, max_min)[0], expected)

    def test_counting_shortest_paths_agrees_with_networkx(self):
        add = mr.Monoid((INF, 0), fewest, commutative=True, compiled=True)
        semiring = mr.Semiring(add, lambda a, b: (a[0] + b[0], a[1] * b[1]), (0.0, 1))
        grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 4))
        edges = [[(1, 1) if grid.has_edge(u, v) else (INF, 0) for v in grid] for u in grid]
        paths = [list(nx.all_shortest_paths(grid, 0, v)) for v in grid]
        assert closure(edges, semiring)[0].tolist() == [(len(p[0]) - 1, len(p)) for p in paths]

    def test_plus_times_sums_the_series(self):
        a = np.random.default_rng(0).normal(size=(9, 9))
        a *= 0.999 / abs(np.linalg.eigvals(a)).max()
        np.testing.assert_allclose(closure(a, plus_times), np.linalg.inv(np.eye(9) - a), rtol=1e-9)
        assert closure(np.tri(64, k=-1, dtype=int), plus_times)[-1, 0] == 2**62

    def test_only_the_final_lengths_need_fit(self):
        weights = np.full((5, 5), INF)
        weights[[0, 1, 0, 2, 3], [1, 4, 2, 3, 4]] = 100, 100, 1, 1, 1
        same(closure(as_integers(weights, np.int8))[0], [0, 100, 1, 2, 3], np.int8)
        with pytest.raises(mr.NumericError):
            closure([[0, 2**62, TOP], [TOP, 0, 2**62], [TOP, TOP, 0]])

    @pytest.mark.parametrize("unit", [1.0, 1, 2**54], ids=["floats", "integers", "large"])
    def test_a_negative_cycle_is_found_exactly_when_networkx_finds_one(self, unit):
        found = 0
        for seed in range(60):
            weights = np.floor(graph(10, 0.2, seed) / 4) - 1
            np.fill_diagonal(weights, weights.diagonal() if seed < 9 else INF)
            given = weights
            if isinstance(unit, int):
                given = as_integers(weights, np.int64) * np.where(weights < INF, unit, 1)
            network = nx.from_scipy_sparse_array(as_sparse(weights), create_using=nx.DiGraph)
            try:
                closure(given)
            except DivergenceError as error:
                cycle, found = error.cycle, found + 1
                assert len(set(cycle)) == len(cycle)
                assert sum(weights[edge] for edge in pairwise(cycle + cycle[:1])) < 0
            else:
                assert not nx.negative_edge_cycle(network)
        assert 10 < found < 50

    def test_the_cycle_named_is_the_culprit_and_not_the_way_to_it(self):
        weights = np.full((7, 7), INF)
        weights[[0, 2, 2, 3, 4, 5, 6], [2, 0, 3, 4, 5, 6, 2]] = 0, 0, 1, 1, 1, 1, -5
        route = "2 -> 3 -> 4 -> 5 -> 6 -> 2"
        for matrix, semiring, kind in [
            (weights, min_plus, "negative cycle"),
            (-weights, max_plus, "positive cycle"),
            (2.0**-weights, max_times, "over 1"),
        ]:
            with pytest.raises(DivergenceError, match=f"{kind}: {route}$"):
                closure(matrix, semiring)

    @pytest.mark.parametrize(
        ("a", "semiring"),
        [
            ([[1.0]], plus_times),
            ([[-1.0]], plus_times),  # its partial sums are 1, 0, 1, 0, ...
            ([[2.0]], plus_times),
            ([[0.3, 0.7], [0.1, 0.9]], plus_times),
            (np.full((25, 25), 0.04, np.float32), plus_times),  # its rows round to just under 1
            ([[1]], plus_times),
            ([[2]], plus_times),  # wrapping, its powers would reach 0
            ([[2]], mr.Semiring(mr.Monoid(0, operator.add), operator.mul, 1)),
            ([[2.0]], mr.Semiring(mr.Monoid(0, operator.add), operator.mul, 1)),
            ([[INF, 1], [-2, INF]], own_min_plus(INF)),
            ([[INF, 1], [-2, INF]], own_min_plus(INF, compiled=False)),
            ([[-(2**28)]], own_min_plus(np.int32(2**31 - 1))),
        ],
    )
    def test_no_fixed_point_is_an_error(self, a, semiring):
        with pytest.raises(DivergenceError, match="no fixed point"):
            closure(a, semiring)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: matmul(np.ones((2, 3)), np.ones((2, 3))), r"\(2, 3\) and \(2, 3\): 3 is not 2"),
        (lambda: matmul(sparse.eye_array(2), np.ones(3)), "2 is not 3"),
        (lambda: matmul(np.ones((2, 2, 2)), np.ones(2)), "matrices and vectors"),
        (lambda: matmul(1.0, [1.0]), "matrices and vectors"),
        (lambda: matmul([[1], [1, 2]], [1]), "cannot make a NumPy array"),
        (lambda: matmul([[1], [1, 2]], [1], ordered_digits(False)), "lengths differ"),
        (lambda: matmul(sparse.eye_array(2), sparse.eye_array(2)), "only one operand"),
        (lambda: matmul(["a"], [1]), "takes booleans, integers or floats"),
        (lambda: matmul([1j], [1], min_plus), "not complex128"),
        (lambda: matmul([-1], [1], max_times), "no negative numbers"),
        (lambda: matmul(np.ma.masked_array([1.0]), [1.0]), "mask"),
        (lambda: matmul([0.5], [1], ordered_digits(True)), "int64, which cannot hold"),
        (lambda: matmul([2**40], [1], own_min_plus(np.int32(0))), "int32, which cannot hold"),
        (lambda: matmul([(1, 2, 3)], [(1, 2)], affine_products(True)), "2 numbers, not 3"),
        (lambda: matmul([1], [1], "min_plus"), "expected a Semiring"),
        (lambda: matmul([1], [1], tile=0), "tile must be"),
        (lambda: closure(np.ones((2, 3))), "square"),
        (lambda: closure([[NAN]]), "holds NaN"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(mr.UsageError, match=message):
        call()


class TestTiles:
    def test_ragged_tiles_give_the_same_bits(self, ray_session):
        rng = np.random.default_rng(0)
        a, b = rng.random((37, 21)), rng.random((50, 21)).T
        result = matmul(a, b, min_plus, tile=16)
        same(result, by_numpy(a, b, min_plus))
        assert result.flags.writeable
        assert mr.last_report().stages[0].calls == 12
        np.testing.assert_allclose(matmul(a, b, tile=32), a @ b)
        pairs = rng.integers(1, 101, (6, 6, 2))
        semiring = affine_products(True)
        same(matmul(pairs, pairs, semiring, tile=4), matmul(pairs, pairs, semiring))
        weights = as_integers(graph(20, 0.15, signed=True), np.int32)
        same(closure(weights, tile=12), closure(weights))

    def test_a_large_product_goes_to_the_workers_and_a_workers_own_stays(self, ray_session):
        def who():
            import os

            add = mr.Monoid(0, lambda a, b: os.getpid())
            return mr.Semiring(add, operator.mul, 1), os.getpid()

        def nested(_):
            semiring, pid = who()
            return set(matmul(np.ones((2, 2)), np.ones((2, 2)), semiring, tile=1).flat) == {pid}

        semiring, pid = who()
        assert matmul([1], [1], semiring) == pid
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(PythonMultiplier, "large", 100)
            assert pid not in matmul(np.ones((65, 1)), np.ones((1, 2)), semiring)
        assert mr.from_items([0, 1], partitions=2).map(nested).collect() == [True, True]
