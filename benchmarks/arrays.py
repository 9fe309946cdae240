"""`mr.arrays` beside NumPy on one core, and the cost and error of the four ways to add floats.

python -m benchmarks.arrays [--log2 25]
"""

import argparse
import math
import time

import numpy as np

import mrframe as mr


def best_times(*functions, repeats=7):
    """They take turns, so that a noisy moment hits all."""
    times = np.empty((repeats + 1, len(functions)))
    for row in times:
        for i, function in enumerate(functions):
            started = time.perf_counter()
            function()
            row[i] = time.perf_counter() - started
    return times[1:].min(axis=0)


def beside_numpy(x):
    reduce, bins = mr.arrays.reduce, {"bins": 100, "range": (-4, 4)}
    pairs = {
        "tree sum, `np.sum`": (lambda: reduce(x), x.sum),
        "exact sum, `np.sum`": (lambda: reduce(x, method="exact"), x.sum),
        "maximum, `np.max`": (lambda: reduce(x, "max"), x.max),
        "variance, `np.var`": (lambda: reduce(x, mr.Var(ddof=0)), x.var),
        "histogram, `np.histogram`": (
            lambda: reduce(x, mr.Histogram(**bins)).counts,
            lambda: np.histogram(x, **bins)[0],
        ),
        "scan, `np.cumsum`": (lambda: mr.arrays.scan(x), x.cumsum),
    }
    print("| | mrframe, ms | NumPy, ms | NumPy's time over ours |\n|---|---|---|---|")
    for name, (ours, theirs) in pairs.items():
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-9)
        mine, numpys = best_times(ours, theirs)
        print(f"| {name} | {mine * 1e3:.1f} | {numpys * 1e3:.1f} | {numpys / mine:.2f} |")


def four_sums(x, rng):
    half = x[: len(x) // 2 - 1] * 10.0 ** rng.integers(0, 10, len(x) // 2 - 1)
    inputs = {
        "uniform": rng.random(len(x)),
        "cancelling": rng.permutation(np.r_[half, -half, 1 / 3, 0]),
    }
    truths = {name: math.fsum(values) for name, values in inputs.items()}
    print("\n| method | " + " | ".join(f"{name}: ms | relative error" for name in inputs) + " |")
    print("|---" * 5 + "|")
    for method in "left", "tree", "kahan", "exact":
        cells = []
        for name, values in inputs.items():
            (seconds,) = best_times(lambda: mr.arrays.reduce(values, method=method))  # noqa: B023
            error = abs(mr.arrays.reduce(values, method=method) / truths[name] - 1)
            cells.append(f"{seconds * 1e3:.1f} | {error:.1g}")
        print(f"| {method} | {' | '.join(cells)} |")


def skew(x, rng):
    count = len(x) // 64
    shapes = {
        "equal": np.arange(count + 1) * 64,
        "random": np.r_[0, np.sort(rng.integers(0, len(x), count - 1)), len(x)],
        "one holds nearly all": np.r_[np.arange(count), len(x)],
    }
    times = best_times(
        *(lambda o=offsets: mr.arrays.segmented_reduce(x, o) for offsets in shapes.values())
    )
    print(f"\n| {count:,} segments | segmented sum, ms |\n|---|---|")
    for name, seconds in zip(shapes, times, strict=True):
        print(f"| {name} | {seconds * 1e3:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--log2", type=int, default=25, help="of the number of float64")
    rng = np.random.default_rng(0)
    x = rng.normal(size=2 ** parser.parse_args().log2)
    beside_numpy(x)
    four_sums(x, rng)
    skew(x, rng)
