"""Lloyd's k-means, over numeric columns of Parquet files.

python jobs/kmeans.py PATH --columns X Y... [-k 8] [--rounds 100]
"""

import argparse

import numpy as np

import mrframe as mr

SAMPLE = 10_000  # points, among which the first centres are chosen


def as_points(frame, columns):
    """One column, "point", of vectors. A row with a null or a NaN is left out."""

    def stack(batch):
        points = np.column_stack([np.ma.filled(batch[c].astype(float), np.nan) for c in columns])
        return {"point": points[np.isfinite(points).all(axis=1)]}

    return frame.select(*columns).map_batches(stack, format="numpy").cache()


def spread_out(points, k, rng):
    """k-means++ on a sample: each centre is drawn far from those before it."""
    step = max(1, points.count() // SAMPLE)
    sample = points.map_batches(lambda batch: {"point": batch["point"][::step]}, format="numpy")
    sample = np.array(sample.records("point").collect())
    if len(np.unique(sample, axis=0)) < k:
        raise SystemExit(f"there are fewer than {k} different points")
    centres, far = [], np.full(len(sample), np.inf)
    for _ in range(k):
        centres.append(rng.choice(sample, p=far / far.sum() if centres else None))
        far = np.minimum(far, ((sample - centres[-1]) ** 2).sum(axis=1))
    return np.array(centres)


def kmeans(points, centres, rounds=100):
    """The centres once they have stopped moving, and how many points each has."""
    sizes = np.zeros(len(centres), int)
    for _ in range(rounds):
        shared = mr.broadcast(centres)

        def assign(batch, shared=shared):
            origin = shared.value.mean(axis=0)  # so that distant data loses no precision
            near = shared.value - origin
            scores = (near**2).sum(axis=1) - 2 * (batch["point"] - origin) @ near.T
            return batch | {"cluster": scores.argmin(axis=1)}

        clusters = points.map_batches(assign, format="numpy")
        means = clusters.reduce_by_key("cluster", mean=mr.Mean("point"), n=mr.Count()).to_arrow()
        moved, sizes, found = centres.copy(), np.zeros_like(sizes), means["cluster"].to_numpy()
        moved[found], sizes[found] = means["mean"].to_pylist(), means["n"]
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres, sizes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path")
    parser.add_argument("--columns", nargs="+", required=True)
    parser.add_argument("-k", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    points = as_points(mr.read_parquet(args.path), args.columns)
    first = spread_out(points, args.k, np.random.default_rng(args.seed))
    for centre, size in zip(*kmeans(points, first, args.rounds), strict=True):
        print(size, *(f"{value:.6g}" for value in centre), sep="\t")
