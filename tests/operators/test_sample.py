"""`sample`, against one NumPy stream over all the rows."""

import os

import numpy as np
import pytest

import mrframe as mr

pytestmark = pytest.mark.usefixtures("in_process")


def chosen(rows, fraction, seed=0):
    draws = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[0x6D72])).random(rows)
    return np.flatnonzero(draws < fraction).tolist()


def test_a_seed_means_the_same_in_every_release():
    assert mr.from_items(range(20)).sample(0.3).collect() == [0, 1, 7, 9, 10, 12, 14, 15, 16]


@pytest.mark.parametrize("partitions", [1, 7])
@pytest.mark.parametrize(("rows", "fraction"), [(0, 0.5), (3, 0.5), (50, 0), (50, 1), (3000, 0.2)])
def test_the_split_does_not_matter(rows, fraction, partitions):
    frame = mr.from_numpy({"n": np.arange(2 * rows)}, partitions=partitions)
    frame, expected = frame.filter(mr.col("n") < rows), chosen(rows, fraction, 5)
    for given in (
        frame,
        frame.cache(),
        frame.sort("n"),
        frame.limit(1).union(frame).distinct().sort("n"),
    ):
        sample = given.sample(fraction, seed=5)
        assert sample.to_numpy()["n"].tolist() == expected
        assert sample.schema == frame.schema and sample.count() == len(expected)
    items = mr.from_items(range(rows), partitions=partitions)
    assert items.sample(np.float64(fraction), seed=np.int8(5)).collect() == expected


def test_it_is_independent_of_data_and_samples_from_the_same_seed():
    frame = mr.from_numpy(np.random.default_rng(0).random(40_000))
    found = frame.sample(0.5).sample(0.5).reduce(n=mr.Count(), mean=mr.Mean("value"))
    assert found == pytest.approx({"n": 10_000, "mean": 0.5}, rel=0.03)


def test_lines_are_sampled_whole_and_unused_columns_are_not_read(tmp_path):
    (tmp_path / "t.txt").write_text("".join(f"{n} {n}\n" for n in range(500)))
    words = mr.read_text(tmp_path, partitions=3).sample(0.1).words().records("word")
    assert words.map(int).collect()[::2] == chosen(500, 0.1)
    text = mr.from_arrow({"a": [1], "b": [2]}).sample(0.1, seed=3).select("b").explain()
    assert "columns: b\n  sample 0.1 of the rows, with seed 3" in text


def test_the_first_pass_counts_nothing_twice_and_a_type_may_widen_late(tmp_path):
    lines = "".join(f"{n},0\n" for n in range(200_000))
    (tmp_path / "t.csv").write_text(f"n,v\nbroken\n{lines}200000.0,0\n")
    frame = mr.read_csv(tmp_path, partitions=3).with_options(on_error="skip")
    assert frame.sample(0.01).to_numpy()["n"].tolist() == chosen(200_001, 0.01)
    assert mr.last_report().skipped == 1


def test_a_retry_draws_the_same_rows(ray_session, tmp_path):
    def die_once(n):
        if n > 500 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return n

    sample = mr.from_items(range(900), partitions=3).sample(0.5)
    assert sample.map(die_once).collect() == chosen(900, 0.5)
    assert mr.last_report().retries > 0


def test_mistakes_are_named():
    for rows in mr.from_items([1]), mr.from_arrow({"n": [1]}):
        for fraction in 10, -0.1, np.nan, "0.5", None, True:
            with pytest.raises(mr.UsageError, match="sample takes a fraction from 0 to 1"):
                rows.sample(fraction)
        for seed in -1, 0.5, None, "a":
            with pytest.raises(mr.UsageError, match="seed must be an integer"):
                rows.sample(0.5, seed=seed)
