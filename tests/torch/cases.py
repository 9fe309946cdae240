"""Programs that any backend can run. Each takes its rank and the size, and returns its results."""

import time

import torch
from torch import distributed as dist
from torch import nn
from torch.distributed import ReduceOp, _functional_collectives
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

CASES = []
INTEGERS = [torch.uint8, torch.int8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
ARITHMETIC = ["SUM", "PRODUCT", "MIN", "MAX"]
REDUCTIONS = [
    *((d, op) for d in (torch.bool, *INTEGERS) for op in (*ARITHMETIC, "BAND", "BOR", "BXOR")),
    *((d, op) for d in FLOATS for op in (*ARITHMETIC, "AVG")),
    *((d, op) for d in COMPLEX for op in ("SUM", "AVG")),
]
MOVED = [torch.bool, *INTEGERS, *FLOATS, torch.complex64]


def case(function):
    CASES.append(function)
    return function


def values(dtype, *shape):
    if dtype in (*FLOATS, *COMPLEX):
        return (torch.rand(shape, dtype=torch.complex128 if dtype in COMPLEX else None) + 1).to(
            dtype
        )
    return torch.randint(0, 2 if dtype is torch.bool else 127, shape).to(dtype)


def plain(x):
    """Gloo adds booleans as bytes, which leaves a true that is neither 0 nor 1."""
    return x.view(torch.uint8) != 0 if x.dtype is torch.bool else x


@case
def all_reduce(rank, size):
    results = {}
    for dtype, op in REDUCTIONS:
        for length in (0, 1, 37, 37):
            dist.all_reduce(x := values(dtype, length), getattr(ReduceOp, op))
            results[f"{dtype} {op} {length}"] = plain(x)
    for name, x in {
        "long": torch.rand(700_001),
        "scalar": torch.rand(()),
        "turned": torch.rand(4, 5).T,
    }.items():
        dist.all_reduce(results.setdefault(name, x))
    return results


@case
def reduce(rank, size):
    results = {}
    for dtype, op in REDUCTIONS:
        dist.reduce(x := values(dtype, 3, 5), size - 1, getattr(ReduceOp, op))
        results[f"{dtype} {op}"] = plain(x) if rank == size - 1 else None
    return results


@case
def reduce_scatter(rank, size):
    results = {}
    for dtype, op in REDUCTIONS:
        if dtype not in COMPLEX:
            whole, (one, other) = values(dtype, 2 * size, 3), values(dtype, 2, 2, 3)
            dist.reduce_scatter_single(one, whole.clone(), getattr(ReduceOp, op))
            dist.reduce_scatter(other, list(whole.clone().split(2)), getattr(ReduceOp, op))
            results[f"{dtype} {op}"] = plain(one), plain(other)
    parts = [torch.rand(1 + peer) for peer in range(size)]
    dist.reduce_scatter(results.setdefault("uneven", torch.empty(1 + rank)), parts)
    return results


@case
def sparse_all_reduce(rank, size):
    x = torch.sparse_coo_tensor(
        [[rank, 0, rank][: 3 - rank]], torch.rand(3 - rank, 2), (5, 2), check_invariants=True
    )
    dist.all_reduce(x)
    return x.to_dense()


@case
def broadcast_gather_and_scatter(rank, size):
    results = {}
    for dtype in MOVED:
        x, (spread, part), root = values(dtype, 2, 3), values(dtype, 2, 2, 3), size - 1
        everyone, some, rows = (list(values(dtype, size, 2, 3)) for _ in range(3))
        dist.broadcast(spread, root)
        dist.all_gather(everyone, x)
        dist.all_gather_single(whole := values(dtype, 2 * size, 3), x)
        if dtype not in COMPLEX:
            dist.gather(x, some if rank == root else None, root)
        dist.scatter(part, rows if rank == root else None, root)
        results[str(dtype)] = spread, everyone, whole, some, part
    dist.all_gather_single(whole := torch.rand(size, 4).view(-1), whole[4 * rank : 4 * rank + 4])
    dist.all_gather(columns := list(torch.rand(3, size).T), torch.rand(3))
    return results, whole, columns


@case
def all_to_all(rank, size):
    results = {}
    for dtype in MOVED:
        dist.all_to_all_single(even := values(dtype, 2 * size, 3), values(dtype, 2 * size, 3))
        sent, received = (
            [rank * peer for peer in range(size)],
            [peer * rank for peer in range(size)],
        )
        uneven = values(dtype, sum(received), 2)
        dist.all_to_all_single(uneven, values(dtype, sum(sent), 2), received, sent)
        dist.all_to_all(parts := list(values(dtype, size, 4)), list(values(dtype, size, 4)))
        results[str(dtype)] = even, uneven, parts
    return results


@case
def coalesced(rank, size):
    tensors = [torch.rand(length) for length in (1, 5, 40_000)]
    gathered = [torch.empty(size * len(x)) for x in tensors]
    with dist._coalescing_manager():
        for x in tensors:
            dist.all_reduce(x)
    with dist._coalescing_manager(async_ops=True) as pending:
        for whole, x in zip(gathered, tensors, strict=True):
            dist.all_gather_single(whole, x + rank)
    pending.wait()
    by_rank = [[torch.empty_like(x) for x in tensors] for _ in range(size)]
    dist.all_gather_coalesced(by_rank, [x + rank for x in tensors])
    return tensors, gathered, by_rank


@case
def functional(rank, size):
    world, x = dist.group.WORLD, torch.rand(2 * size, 3)
    return [
        _functional_collectives.wait_tensor(result).clone()
        for result in (
            _functional_collectives.all_reduce(x, "sum", world),
            _functional_collectives.all_gather_single(x, 0, world),
            _functional_collectives.reduce_scatter_single(x, "sum", 0, world),
            _functional_collectives.all_to_all_single(x, None, None, world),
            _functional_collectives.broadcast(x, 1, world),
        )
    ]


@case
def objects(rank, size):
    everyone, some, spread, part, sent = [None] * size, [None] * size, [{"r": rank}, "x"], [0], [0]
    dist.all_gather_object(everyone, {"rank": rank, "text": "y" * 1000 * rank})
    dist.gather_object((rank,), some if rank == 1 else None, 1)
    dist.broadcast_object_list(spread, 1)
    dist.scatter_object_list(part, [b"\0" * peer for peer in range(size)], 0)
    if rank < 2:
        dist.send_object_list([{3}], 0) if rank else dist.recv_object_list(sent, 1)
    return repr((everyone, some, spread, part, sent))


@case
def send_and_receive(rank, size):
    left, right = (rank - 1) % size, (rank + 1) % size
    first, second, third, anyone = (
        torch.zeros(300_000),
        torch.zeros(2),
        torch.zeros(3),
        torch.zeros(1),
    )
    pending = [
        dist.isend(torch.rand(300_000), right, tag=1),
        dist.isend(torch.rand(2), right, tag=2),
    ]
    senders = [dist.recv(second, left, tag=2), dist.recv(first, left, tag=1)]
    shift = [dist.P2POp(dist.irecv, third, left), dist.P2POp(dist.isend, torch.rand(3), right)]
    for work in pending + dist.batch_isend_irecv(shift):
        work.wait()
    if rank == 0:
        senders += sorted((dist.recv(anyone, tag=5), anyone.item()) for _ in range(size - 1))
    else:
        dist.send(torch.tensor([rank * 1.5]), 0, tag=5)
    return first, second, third, repr(senders)


@case
def asynchronous(rank, size):
    tensors = [torch.rand(100_000) for _ in range(4)]
    pending = [dist.all_reduce(x, async_op=True) for x in tensors[:3]]
    pending += [dist.broadcast(tensors[3], 1, async_op=True), dist.barrier(async_op=True)]
    doubled = pending[0].get_future().then(lambda done: 2 * done.value()[0])
    dist.all_reduce(blocking := torch.rand(2))
    for work in reversed(pending):
        work.wait()
    assert all(work.is_completed() for work in pending)
    return tensors, blocking, doubled.wait()


@case
def a_callback_that_makes_a_call_keeps_the_order(rank, size):
    first, second, third = torch.ones(3), torch.full((3,), 1000.0), torch.full((3,), 10.0)
    time.sleep(0.2 * rank)
    pending = [dist.all_reduce(x, async_op=True) for x in (first, second)]
    time.sleep(0.2 * rank)  # so that one rank's callback runs at once, and another's later
    future = pending[0].get_future()
    future.then(lambda _: dist.all_reduce(third, async_op=True).wait()).wait()
    pending[1].wait()
    return first, second, third


@case
def methods_of_the_group(rank, size):
    world, (a, b, c) = dist.group.WORLD, torch.rand(3, 4)
    for work in (world.broadcast(a, 1), world.broadcast([b]), world.allreduce(c, op=ReduceOp.MAX)):
        work.wait()
    small = torch.tensor([rank]).to(torch.float8_e4m3fn)
    if rank < 2:
        dist.send(small, 0) if rank else dist.recv(small, 1)
    return a, b, c, small.float()


@case
def subgroups(rank, size):
    ends, x = dist.new_group([0, size - 1]), torch.rand(5)
    alone, _ = dist.new_subgroups(1)
    dist.all_reduce(x, group=alone)
    if rank in (0, size - 1):
        dist.all_reduce(x, group=ends)
        dist.broadcast(y := torch.rand(2), size - 1, ends)
        dist.send(y + 1, 0, ends) if rank else dist.recv(y, size - 1, ends)
        dist.destroy_process_group(ends)
        return x, y
    return x


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(20, 600), nn.BatchNorm1d(600)
        self.middle, self.sometimes = nn.Linear(600, 600), nn.Linear(600, 600)
        self.last = nn.Linear(600, 1)

    def forward(self, x, detour=True):
        x = self.middle(self.norm(self.first(x)).tanh()).tanh()
        return self.last(self.sometimes(x) if detour else x)


def trained(model, steps=4, optimizer=None, **options):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(16, 20), **options).square().mean().backward()
        optimizer.step()
    return model.state_dict()


@case
def ddp(rank, size):
    return trained(DistributedDataParallel(Network(), bucket_cap_mb=1))


@case
def ddp_with_unused_parameters(rank, size):
    model = DistributedDataParallel(Network(), find_unused_parameters=True)
    trained(model, detour=False)
    return trained(model, detour=rank == 0)


@case
def ddp_with_no_sync(rank, size):
    model = DistributedDataParallel(Network(), gradient_as_bucket_view=True)
    with model.no_sync():
        model(torch.randn(16, 20)).mean().backward()
    model(torch.randn(16, 20)).mean().backward()
    return [weights.grad.clone() for weights in model.parameters()], trained(model)


@case
def ddp_with_a_static_graph(rank, size):
    return trained(DistributedDataParallel(Network(), static_graph=True), detour=False)


@case
def ddp_with_join(rank, size):
    model = DistributedDataParallel(Network())
    with model.join():
        trained(model, steps=2 + 2 * rank)
    return model.state_dict()


@case
def ddp_with_sparse_gradients(rank, size):
    model = DistributedDataParallel(nn.Embedding(50, 4, sparse=True))
    model(torch.randint(0, 50, (9 + rank,))).square().sum().backward()
    return model.module.weight.grad.to_dense()


@case
def ddp_with_a_hook_that_halves(rank, size):
    model = DistributedDataParallel(Network())
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return trained(model)


@case
def ddp_with_a_hook_that_waits_in_a_callback(rank, size):
    model = DistributedDataParallel(nn.Linear(20, 50))  # Gloo would mix up two buckets' calls
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return trained(model)


@case
def zero(rank, size):
    model = DistributedDataParallel(Network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.01, momentum=0.9)
    weights = trained(model, optimizer=optimizer)
    optimizer.consolidate_state_dict()
    return weights, optimizer.state_dict()["state"] if rank == 0 else None


@case
def fsdp(rank, size):
    torch.manual_seed(0)
    model, mesh = Network(), init_device_mesh("cpu", (size,))
    torch.manual_seed(rank)
    for part in (model.middle, model):
        fully_shard(part, mesh=mesh)
    trained(model)
    return [weights.full_tensor().detach() for weights in model.parameters()]
