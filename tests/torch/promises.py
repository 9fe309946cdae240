"""Programs that Gloo would hang in, crash in or get wrong. Each returns what its rank was told."""

import shutil
import tempfile
from datetime import timedelta

import torch
from torch import distributed as dist
from torch.distributed import checkpoint
from torch.nn.parallel import DistributedDataParallel

import mrframe as mr
import mrframe.torch
from tests.collective.ranks import caught
from tests.torch.cases import trained


def told(call, *args, **kwargs):
    text = str(caught(call, *args, **kwargs))
    dist.all_reduce(ones := torch.ones(1))
    assert ones == dist.get_world_size()
    return text


def shapes_differ(rank, size):
    return told(dist.all_reduce, torch.ones(4 + rank // 2))


def calls_differ(rank, size):
    work = dist.broadcast(torch.ones(2), 0, async_op=True) if rank else dist.barrier(async_op=True)
    return told(work.wait)


def one_rank_errs(rank, size):
    outputs = [torch.empty(3 if rank == 1 else 2) for _ in range(size)]
    return told(dist.all_gather, outputs, torch.ones(2))


def splits_differ(rank, size):
    return told(
        dist.all_to_all_single, torch.ones(3), torch.ones(3), None, [3, 0, 0] if rank else None
    )


def mean_of_integers(rank, size):
    return told(dist.all_reduce, torch.ones(2, dtype=torch.int32), dist.ReduceOp.AVG)


def message_differs(rank, size):
    if rank == 2:
        dist.send(torch.ones(3), 0)
    return None if rank else str(caught(dist.recv, torch.ones(2), 2))


def a_rank_of_a_subgroup_stalls(rank, size):
    group = dist.new_group([0, 2], timeout=timedelta(seconds=0.5))
    text = None if rank else str(caught(dist.all_reduce, torch.ones(1), group=group))
    dist.barrier()
    return text


def ddp_is_out_of_step(rank, size):
    model = DistributedDataParallel(torch.nn.Linear(20, 1))
    try:
        dist.barrier() if rank == 1 else trained(model)
    except Exception as error:
        return str(error)
    return None


def booleans_among_integers(rank, size):
    tensors = [torch.tensor([True]), torch.tensor([3])]
    return told(dist.group.WORLD.allreduce_coalesced(tensors).wait)


def a_call_has_its_own_timeout(rank, size):
    group = dist.new_group()
    text = None if rank else str(caught(dist.barrier, group, timeout=timedelta(seconds=0.3)))
    dist.barrier()
    return text


def backends_are_mixed(rank, size):
    group = dist.new_group(backend="cpu:gloo,cuda:mrframe")
    return told(dist.all_reduce, torch.ones(1), group=group)


def a_checkpoint_is_saved_in_the_background(rank, size):
    dist.broadcast_object_list(folder := [tempfile.mkdtemp() if rank == 0 else None])
    options = {"checkpoint_id": folder[0], "process_group": dist.new_group()}
    checkpoint.async_save({"x": torch.arange(3)}, **options).result()
    checkpoint.load(loaded := {"x": torch.zeros(3, dtype=torch.int64)}, **options)
    dist.barrier()
    shutil.rmtree(folder[0], ignore_errors=True)
    return loaded["x"].tolist()


def metrics(rank, size):
    seen = mr.Accumulator(n=mr.Count(), most=mr.Max("loss"))
    if rank:
        seen.update({"loss": torch.ones(rank, dtype=torch.bfloat16, requires_grad=True) * rank})
    return mrframe.torch.communicator().all_reduce(seen).result()


CASES = [
    shapes_differ,
    calls_differ,
    one_rank_errs,
    splits_differ,
    mean_of_integers,
    message_differs,
    a_rank_of_a_subgroup_stalls,
    ddp_is_out_of_step,
    booleans_among_integers,
    a_call_has_its_own_timeout,
    backends_are_mixed,
    a_checkpoint_is_saved_in_the_background,
    metrics,
]
