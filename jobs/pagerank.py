"""The PageRank of a directed graph, from a table of edges with the columns "source" and "target".

python jobs/pagerank.py EDGES [--rounds 100] [--tolerance 1e-9] [--top 10]
"""

import argparse

import mrframe as mr
from mrframe import c


def pagerank(edges, rounds=100, damping=0.85, tolerance=1e-9):
    """A Frame of "node" and "rank". A node with no way out spreads its rank evenly."""
    edges = edges.select("source", "target").cache()
    ends = (
        edges.select(end).rename({end: "node"}).with_columns(out=out)
        for end, out in (("source", 1), ("target", 0))
    )
    # These stay partitioned by node, as each round's sums are, so that join shuffles nothing.
    nodes = mr.Frame.union(*ends).reduce_by_key("node", out=mr.Sum("out")).cache()
    is_dead_end = c.out == 0
    totals = nodes.with_columns(dead=is_dead_end).reduce(count=mr.Count(), dead=mr.Sum("dead"))
    count = totals["count"] or 1
    ranks, stranded = nodes.with_columns(rank=1 / count), totals["dead"] / count
    for _ in range(rounds):
        shares = ranks.filter(~is_dead_end).with_columns(share=c.rank / c.out)
        sent = edges.join(shares, "source", right_on="node").rename({"target": "node"})
        received = sent.reduce_by_key("node", received=mr.Sum("share"))
        even = (1 - damping + damping * stranded) / count
        rank = c.received.fill_null(0.0) * damping + even
        ranks = (
            ranks.join(received, "node", "left")
            .with_columns(rank=rank, change=abs(rank - c.rank))
            .with_columns(stranded=mr.when(is_dead_end).then(c.rank).otherwise(0.0))
            .select("node", "out", "rank", "change", "stranded")
            .cache()
        )
        totals = ranks.reduce(change=mr.Sum("change"), stranded=mr.Sum("stranded"))
        if totals["change"] < tolerance:
            break
        stranded = totals["stranded"]
    return ranks.select("node", "rank")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("edges", help="a CSV file, or Parquet files")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--tolerance", type=float, default=1e-9)
    parser.add_argument("--top", type=int, default=10)
    args = parser.parse_args()
    read = mr.read_csv if ".csv" in args.edges.lower() else mr.read_parquet
    ranks = pagerank(read(args.edges), args.rounds, tolerance=args.tolerance)
    for row in ranks.sort(["rank", "node"], [True, False]).limit(args.top).records().collect():
        print(f"{row['node']}\t{row['rank']:.6f}")
