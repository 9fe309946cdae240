import networkx as nx
import numpy as np
import pytest


@pytest.fixture
def edges(tmp_path):
    """Parallel edges, loops, lengths of 0 and negative ones, but no negative cycle."""
    rng, graph = np.random.default_rng(0), nx.MultiDiGraph()
    heights = rng.integers(0, 5, 25)
    for u, v, length in [*rng.integers(0, [25, 25, 4], (45, 3)), (1, 2, 3), (1, 2, 1)]:
        graph.add_edge(f"{u:03}", f"{v:03}", weight=length + heights[u] - heights[v])
    nx.to_pandas_edgelist(graph).to_csv(tmp_path / "edges.csv", index=False)
    return tmp_path / "edges.csv", graph


def lengths(output):
    return {(u, v): float(length) for u, v, length in map(str.split, output.splitlines())}


def test_lengths_agree_with_networkx(run_job, edges):
    path, graph = edges
    rows = dict(nx.all_pairs_bellman_ford_path_length(graph))
    expected = {(u, v): length for u in rows for v, length in rows[u].items()}
    assert lengths(run_job("shortest_paths", path)) == expected
    from_one = {("001", v): length for v, length in rows["001"].items()}
    assert len(from_one) > 3
    assert lengths(run_job("shortest_paths", path, "--source", "001")) == from_one


def test_reachability_agrees_with_networkx(run_job, edges):
    path, graph = edges
    expected = sorted(f"{u}\t{v}" for u in graph for v in nx.descendants(graph, u) | {u})
    assert run_job("shortest_paths", path, "--reachable").splitlines() == expected
    from_one = run_job("shortest_paths", path, "--reachable", "--source", "001")
    assert from_one.splitlines() == [line for line in expected if line.startswith("001")]


def test_without_weights_each_edge_counts_one(run_job, tmp_path):
    (path := tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    assert run_job("shortest_paths", path, "--source", "a") == "a\ta\t0\na\tb\t1\na\tc\t2\n"


@pytest.mark.parametrize(
    ("edge", "message"),
    [("b,c,", "no weight"), ("b,c,nan", "no weight"), ("b,,1", "no target"), ("b,c,1", "vertex d")],
)
def test_bad_input(run_job, tmp_path, capsys, edge, message):
    (path := tmp_path / "edges.csv").write_text(f"source,target,weight\na,b,1\n{edge}\n")
    with pytest.raises(SystemExit):
        run_job("shortest_paths", path, "--source", "d")
    assert message in capsys.readouterr().err


def test_a_negative_cycle_matters_only_within_reach(run_job, tmp_path):
    (path := tmp_path / "edges.csv").write_text("source,target,weight\na,b,1\nb,c,-2\nc,b,1\nc,d,1")
    with pytest.raises(SystemExit, match=r"negative cycle: b c$"):
        run_job("shortest_paths", path)
    with pytest.raises(SystemExit, match="within reach of a"):
        run_job("shortest_paths", path, "--source", "a")
    assert run_job("shortest_paths", path, "--source", "d") == "d\td\t0\n"
