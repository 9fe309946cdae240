"""PageRank against NetworkX, and k-means against scikit-learn."""

import runpy

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import KMeans

import mrframe as mr
from tests.support import ROOT, rows


def job(name):
    return runpy.run_path(str(ROOT / "jobs" / f"{name}.py"))


def test_pagerank_of_four_pages(run_job, tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\nA,B\nA,C\nB,C\nC,A\nC,D\n")
    lines = run_job("pagerank", tmp_path / "edges.csv").splitlines()
    ranks = dict(line.split() for line in lines)
    assert ranks == {"C": "0.345341", "A": "0.233994", "D": "0.233994", "B": "0.186671"}
    assert lines[0].startswith("C") and lines[-1].startswith("B")


@pytest.mark.parametrize(("workers", "memory_limit"), [(2, None), (0, "1MiB")])
def test_pagerank_agrees_with_networkx(workers, memory_limit, ray_session):
    mr.init(workers=workers, memory_limit=memory_limit)  # by broadcast, and by shuffling
    rng = np.random.default_rng(0)
    edges = {"source": rng.integers(0, 3000, 20_000), "target": rng.zipf(1.2, 20_000) % 4000}
    ranks = job("pagerank")["pagerank"](mr.from_arrow(edges), tolerance=1e-8)
    graph = nx.MultiDiGraph(zip(edges["source"].tolist(), edges["target"].tolist(), strict=True))
    assert dict(rows(ranks)) == pytest.approx(nx.pagerank(graph, tol=1e-14), abs=1e-8)


def test_kmeans_agrees_with_scikit_learn(run_job, tmp_path):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(20_000, 2)) + 4 * rng.integers(0, 2, (20_000, 2))
    table = pa.table({"x": [*points[:, 0], None], "y": [*points[:, 1], 1.0], "z": range(20_001)})
    pq.write_table(table, tmp_path / "points.parquet")
    kmeans = job("kmeans")
    vectors = kmeans["as_points"](mr.read_parquet(tmp_path), ["x", "y"])
    centres, sizes = kmeans["kmeans"](vectors, points[:4])
    expected = KMeans(4, init=points[:4], n_init=1, tol=0).fit(points)
    np.testing.assert_allclose(centres, expected.cluster_centers_, atol=1e-9)
    assert sizes.tolist() == np.bincount(expected.labels_).tolist()
    printed = np.loadtxt(run_job("kmeans", tmp_path, "--columns", "x", "y", "-k", 4).splitlines())
    assert sorted(printed[:, 1:].round().tolist()) == [[0, 0], [0, 4], [4, 0], [4, 4]]
