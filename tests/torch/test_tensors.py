"""Tensors in a communicator's own calls, in shards and in accumulators."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import mrframe as mr
from tests.collective.ranks import caught, on_ranks
from tests.collective.test_replay import count_general_calls

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_list_of_tensors_is_replayed_unless_a_layout_forbids_it():
    def check(comm):
        general = count_general_calls(comm)
        for step in range(3):
            views = list(torch.arange(12.0).split(4))
            tensors = [*views, torch.nn.Parameter(torch.ones(2, 3) * step), torch.tensor(step)]
            totals = comm.all_reduce(tensors)
            comm.all_reduce(tensors, out=tensors)
            for results in (totals, tensors):
                assert torch.cat(results[:3]).tolist() == list(range(0, 24, 2))
                assert results[3].tolist() == [[2 * step] * 3] * 2 and results[4] == 2 * step
        assert len(general) == 2

        for x in (torch.ones(2, 2), torch.tensor([[0.0, 1], [2, 3]]).T, torch.ones(1, 2).double()):
            assert torch.equal(comm.all_reduce(x), 2 * x)
        comm.all_reduce(torch.tensor(1.0))
        negated = torch.tensor(1j).conj().imag  # whose memory holds 1, though it is -1
        assert "negative bit" in str(caught(comm.all_reduce, negated))

    on_ranks(2, check)


@pytest.mark.parametrize("form", [lambda rows: rows, list])
def test_scatter_gives_every_rank_a_tensor(form):
    rows = torch.arange(6.0).reshape(3, 2).bfloat16()
    for rank, row in enumerate(on_ranks(3, lambda c: c.scatter(None if c.rank else form(rows)))):
        assert torch.equal(row, rows[rank])


def test_tensors_are_sent_and_concatenated_as_tensors():
    def check(comm):
        mine = torch.full((comm.rank + 1, 2), comm.rank, dtype=torch.bfloat16)
        comm.send({"layer": mine.T}, 1 - comm.rank)
        return comm.recv(1 - comm.rank)["layer"], comm.all_gather(mine, concatenate=True)

    received, whole = on_ranks(2, check)[0]
    assert torch.equal(received, torch.ones(2, 2, dtype=torch.bfloat16))
    assert whole.dtype == torch.bfloat16 and whole[:, 0].tolist() == [0, 1, 1]


def test_a_model_and_a_sparse_tensor_are_sent_as_they_are():
    sent = torch.nn.Linear(2, 2), torch.eye(2).to_sparse()
    model, sparse = on_ranks(2, lambda c: c.recv(0) if c.rank else c.send(sent, 1))[1]
    assert type(model.weight) is torch.nn.Parameter and torch.equal(model.weight, sent[0].weight)
    assert sparse.is_sparse and torch.equal(sparse.to_dense(), torch.eye(2))


def test_a_shard_gives_tensors_of_numbers_and_leaves_the_rest_as_arrays():
    rows = {"x": np.arange(6, dtype="f4").reshape(3, 2), "y": [True, False, True], "s": list("abc")}
    shards = mr.from_numpy(rows).shards(2)
    (first, empty), _ = (list(shard.batches(1, format="torch")) for shard in shards)
    assert torch.equal(first["x"], torch.tensor([[0.0, 1.0]])) and first["y"].dtype == torch.bool
    assert first["s"].tolist() == ["a"] and empty["x"].shape == (0, 2)
    (shard,) = mr.from_arrow(pa.table({"y": [1, None]})).shards(1)
    with pytest.raises(mr.UsageError, match="'y' has nulls"):
        next(shard.batches(format="torch"))


def test_map_batches_takes_and_returns_tensors():
    doubled = mr.from_numpy(np.arange(3.0)).map_batches(
        lambda b: {"y": b["value"] * 2}, format="torch"
    )
    assert doubled.to_numpy()["y"].tolist() == [0, 2, 4]


def test_an_accumulator_keeps_no_view_of_a_tensor():
    seen, x = (
        mr.Accumulator(all=mr.Collect("x"), middle=mr.Median("x"), mean=mr.Mean("v")),
        torch.ones(2),
    )
    for step in range(3):
        seen.update({"x": x.fill_(step), "v": torch.eye(2, dtype=torch.float16), "loss": x.sum()})
    result = seen.result()
    assert (result["all"], result["middle"]) == ([0, 0, 1, 1, 2, 2], 1)
    assert list(result["mean"]) == [0.5, 0.5]
