"""Print the lengths of the shortest paths in a directed graph, or only what reaches what.

python jobs/shortest_paths.py EDGES.csv... [--source VERTEX] [--reachable]

The columns are source, target and, unless every edge has length 1, weight. It needs SciPy.
"""

import argparse

import numpy as np
from scipy.sparse import coo_array

import mrframe as mr

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("paths", nargs="+")
parser.add_argument("--source", help="the one vertex to start from; by default, each")
parser.add_argument("--reachable", action="store_true", help="leave out the lengths")
args = parser.parse_args()

edges = mr.read_csv(args.paths, header=True, types={"source": "string", "target": "string"})
edges = edges.to_arrow()
if edges["source"].null_count or edges["target"].null_count:
    parser.error("an edge has no source or no target")
names, ends = np.unique(
    [edges[end].to_pylist() for end in ("source", "target")], return_inverse=True
)
weighted = "weight" in edges.column_names and not args.reachable
weights = np.array(edges["weight"], float) if weighted else np.ones(len(edges))
if np.isnan(weights).any():
    parser.error("an edge has no weight")
graph = coo_array((weights, tuple(ends)), shape=(len(names), len(names)))
semiring = mr.linalg.or_and if args.reachable else mr.linalg.min_plus


def from_each():
    try:
        return zip(names, mr.linalg.closure(graph, semiring), strict=True)
    except mr.linalg.DivergenceError as error:
        raise SystemExit(f"negative cycle: {' '.join(names[list(error.cycle)])}") from error


def from_one(source):
    """Bellman-Ford: each product follows one more edge, and no shortest path repeats a vertex."""
    best = np.where(names == source, semiring.one, semiring.zero)
    better = np.logical_or if args.reachable else np.minimum
    for _ in names:
        best, before = better(best, mr.linalg.matmul(best, graph, semiring)), best
        if np.array_equal(best, before):
            return [(source, best)]
    raise SystemExit(f"negative cycle within reach of {source}")


if args.source is not None and args.source not in names:
    parser.error(f"there is no vertex {args.source}")
for source, row in from_each() if args.source is None else from_one(args.source):
    for i in np.flatnonzero(row != semiring.zero):
        print(source, names[i], *[] if args.reachable else [f"{row[i]:.15g}"], sep="\t")
