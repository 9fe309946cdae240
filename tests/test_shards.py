"""A shard's batches, in order and shuffled."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import spearmanr

import mrframe as mr
from mrframe import shards

pytestmark = pytest.mark.usefixtures("in_process")


def numbered(rows, partitions=7):
    x = np.arange(rows)
    return mr.from_arrow(
        {"x": x, "s": x.astype(str), "v": np.stack([x, -x], 1)}, partitions=partitions
    )


def order(shard, rows, seed):
    return [x for batch in shard.batches(rows, shuffle=seed) for x in batch["x"].to_pylist()]


def test_every_shard_gives_as_many_batches():
    pair = mr.from_numpy(np.arange(201)).shards(2)
    for seed in (None, 0):
        batches = (shard.batches(50, format="numpy", shuffle=seed) for shard in pair)
        assert [[len(b["value"]) for b in one] for one in batches] == [[50, 50, 0], [50, 50, 1]]


@pytest.mark.parametrize("buffer", [1, 3000, 2**20])
@pytest.mark.parametrize("rows", [0, 2, 1001])
def test_a_shuffle_gives_every_row_once_and_whole(rows, buffer, monkeypatch):
    monkeypatch.setattr(shards, "SHUFFLE_BYTES", buffer)
    monkeypatch.setattr(shards, "SHUFFLED_RUNS", 8)
    for shard in numbered(rows).shards(3):
        batches = list(shard.batches(64, shuffle=5))
        assert [len(b) for b in batches] == [len(b) for b in shard.batches(64)]
        if batches:
            assert pa.concat_tables(batches).sort_by("x") == shard.to_arrow()


def test_the_seed_alone_decides_the_order_and_sorted_rows_are_well_mixed(monkeypatch):
    monkeypatch.setattr(shards, "SHUFFLE_BYTES", 2**19)
    (shard,) = numbered(100_000).shards(1)
    first = order(shard, 1000, 1)
    assert first == order(shard, 333, np.int64(1))
    assert first != order(shard, 1000, 2) != order(shard, 1000, (2, 1))
    assert abs(spearmanr(first, range(len(first))).statistic) < 0.05
    assert np.bincount(np.array(first[:1000]) // 10_000).min() > 50


def test_a_shuffle_holds_about_two_buffers_whatever_the_shards_size(monkeypatch):
    monkeypatch.setattr(shards, "SHUFFLE_BYTES", 2**20)
    (shard,) = mr.from_numpy(np.zeros((200_000, 16))).shards(1)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in shard.batches(1000, shuffle=0)]
    assert 2**19 < max(held) < 4 * 2**20


@pytest.mark.parametrize("seed", [True, -1, 0.5, "a"])
def test_what_is_no_seed_is_refused(seed):
    with pytest.raises(mr.UsageError, match="shuffle must be a seed"):
        numbered(3).shards(1)[0].batches(shuffle=seed)
