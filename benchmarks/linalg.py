"""`mr.linalg` beside SuiteSparse GraphBLAS and SciPy on one core, and its tiles on two workers.

python -m benchmarks.linalg [dense] [sparse] [closure] [tiles] [--size 1024] [--tiled-size 4096]
"""

import argparse
import math
import operator
import time
from functools import partial

import graphblas as gb
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

import mrframe as mr
from benchmarks.arrays import best_times
from mrframe.linalg import closure, matmul, min_plus, plus_times

OWN_MIN_PLUS = mr.Semiring(
    mr.Monoid(math.inf, min, commutative=True, compiled=True), operator.add, 0.0
)


def table(peer, rows, repeats):
    """Each row is ours, and every way that the peer has: the fastest of them counts."""
    print(f"\n| | mrframe, ms | {peer}, ms | Its time over ours |\n|---|---|---|---|")
    for name, (ours, *theirs) in rows.items():
        mine, *others = best_times(ours, *theirs, repeats=repeats) * 1e3
        print(f"| {name} | {mine:.1f} | {min(others):.1f} | {min(others) / mine:.2f} |", flush=True)


def evaluate(expression):
    return expression.new().wait()


def accumulate(expression, ceiling):
    """Into a full matrix, for which GraphBLAS has kernels of their own."""
    result = gb.Matrix.from_dense(ceiling)
    result(gb.binary.min) << expression
    return result.wait()


def dense(args, rng):
    """GraphBLAS gets its operands ready-made, with `b` stored by rows or by columns."""
    floats = rng.random((2, args.size, args.size))
    cases = {
        "min-plus, float64": (floats, min_plus),
        "min-plus, float64, a user's own": (floats, OWN_MIN_PLUS),
        "min-plus, float32": (floats.astype(np.float32), min_plus),
        "min-plus, int64": ((floats * 1e9).astype(np.int64), min_plus),
    }
    rows, theirs = {}, gb.semiring.min_plus
    for name, ((a, b), ours) in cases.items():
        left, right = gb.Matrix.from_dense(a), gb.Matrix.from_dense(b)
        transposed = gb.Matrix.from_dense(np.ascontiguousarray(b.T))
        rows[name] = (
            partial(matmul, a, b, ours),
            partial(evaluate, left.mxm(right, theirs)),
            partial(evaluate, left.mxm(transposed.T, theirs)),
            partial(accumulate, left.mxm(transposed.T, theirs), np.full_like(a, 2 * 10**9)),
        )
        np.testing.assert_array_equal(rows[name][0](), rows[name][-1]().to_dense())
    table("GraphBLAS", rows, repeats=1)


def sparse_by_vector(args, rng):
    size = args.size * 500
    a, x = sparse.random_array((size, size), density=10 / size, rng=rng).tocsr(), rng.random(size)
    matrix, vector = gb.io.from_scipy_sparse(a), gb.Vector.from_dense(x)

    graphblas = partial(evaluate, matrix.mxv(vector, gb.semiring.min_plus))
    np.testing.assert_array_equal(matmul(a, x, min_plus), graphblas().to_dense(math.inf))
    np.testing.assert_allclose(matmul(a, x, plus_times), a @ x)
    rows = {
        f"min-plus, {a.nnz:,} entries, GraphBLAS": (lambda: matmul(a, x, min_plus), graphblas),
        "plus-times, SciPy": (lambda: matmul(a, x, plus_times), lambda: a @ x),
    }
    table("Peer", rows, repeats=5)


def all_pairs(args, rng):
    rows = {}
    for degree in args.size // 2, 4:
        a = sparse.random_array((args.size,) * 2, density=degree / args.size, rng=rng).tocsr()
        method = csgraph.dijkstra if degree == 4 else csgraph.floyd_warshall
        np.testing.assert_allclose(closure(a), method(a))
        rows[f"{degree} edges a vertex, `{method.__name__}`"] = (
            partial(closure, a),
            partial(method, a),
        )
    table("SciPy", rows, repeats=2)


def tiles(args, rng):
    """Whole calls are timed: storing the operands, and gathering the tiles, too."""
    a, b = rng.random((2, args.tiled_size, args.tiled_size))
    seconds, expected = {}, None
    for workers in 0, 2, 1, 2, 1:  # by turns, as the object store's first use is slower
        mr.init(workers=workers)
        matmul(a[:256], b[:, :256], min_plus, tile=64)  # every worker loads the kernel
        for _ in range(2):
            started = time.perf_counter()
            result = matmul(a, b, min_plus, tile=None if len(a) >= 4096 else 512)
            seconds[workers] = min(time.perf_counter() - started, seconds.get(workers, math.inf))
        expected = result if expected is None else expected
        assert np.array_equal(result, expected)
    np.testing.assert_array_equal(result[-1], (a[-1, :, None] + b).min(axis=0))
    print("\n| Workers | Seconds | One worker's time over this |\n|---|---|---|")
    for workers, taken in sorted(seconds.items()):
        print(f"| {workers or 'none: in process'} | {taken:.2f} | {seconds[1] / taken:.2f} |")


if __name__ == "__main__":
    parts = {"dense": dense, "sparse": sparse_by_vector, "closure": all_pairs, "tiles": tiles}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--tiled-size", type=int, default=4096)
    args = parser.parse_args()
    gb.ss.config["nthreads"] = 1
    for part in args.parts or parts:
        mr.init(workers=0)
        parts[part](args, np.random.default_rng(0))
