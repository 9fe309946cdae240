"""The example jobs, run as scripts on the tests' Ray."""

import numpy as np
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def sample(run_job, tmp_path):
    run_job("sample_data", tmp_path / "sample.parquet")
    return tmp_path / "sample.parquet"


def test_word_count(run_job, tmp_path):
    (tmp_path / "a.txt").write_text("The cat, the hat\nTHE hat")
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
