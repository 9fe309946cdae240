"""The example jobs, run as scripts on the tests' Ray."""

import io

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def sample(run_job, tmp_path):
    run_job("sample_data", tmp_path / "sample.parquet")
    return tmp_path / "sample.parquet"


def test_word_count(run_job, tmp_path):
    (tmp_path / "a.txt").write_text("| The cat, | the hat |\n| THE hat.")
    assert run_job("word_count", tmp_path, "--top", 2).split() == ["3", "the", "2", "hat"]


def test_histogram(run_job, sample):
    counts = [int(line.split()[3]) for line in run_job("histogram", sample).splitlines()]
    assert counts == np.histogram(pq.read_table(sample)["value"])[0].tolist()


def test_mean_variance(run_job, sample):
    expected = (
        pq.read_table(sample).to_pandas().groupby("key")["value"].agg(["count", "mean", "var"])
    )
    lines = [
        [field.split("=")[1] for field in line.split()]
        for line in run_job("mean_variance", sample).splitlines()
    ]
    assert [line[0] for line in lines] == list(expected.index)
    np.testing.assert_allclose(np.array(lines)[:, 1:].astype(float), expected, rtol=1e-10)


def test_inverted_index(run_job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("Map, reduce.\nmap")
    (tmp_path / "b.txt").write_text("reduce by key")
    index = run_job("inverted_index", ".")
    assert index == "by\tb.txt\nkey\tb.txt\nmap\ta.txt\nreduce\ta.txt\tb.txt\n"


def test_log_stats(run_job, tmp_path):
    rng, size = np.random.default_rng(0), 5000
    log = pd.DataFrame(
        {
            "time": rng.choice(["2025-03-01T09:15:02Z", "2025-03-01T10:00:00Z"], size),
            "user": rng.integers(0, 2000, size),
            "endpoint": rng.choice(["/a", "/b"], size),
            "status": rng.choice([200, 404, 503], size),
            "ms": rng.lognormal(3, 1, size),
        }
    )
    log.to_csv(tmp_path / "requests.log", sep=" ", header=False, index=False)
    result = pd.read_csv(io.StringIO(run_job("log_stats", tmp_path)), sep="\t", index_col=[0, 1])
    expected = log.groupby(["endpoint", log["time"].str[:13]]).agg(
        requests=("ms", "size"),
        error_rate=("status", lambda status: (status >= 500).mean()),
        p50=("ms", lambda ms: ms.quantile(0.5, "lower")),
        p99=("ms", lambda ms: ms.quantile(0.99, "lower")),
        users=("user", "nunique"),
    )
    assert list(result.index) == list(expected.index)
    assert (result[["requests", "users"]] == expected[["requests", "users"]].to_numpy()).all(
        axis=None
    )
    np.testing.assert_allclose(result, expected, rtol=0.01)
