"""torch's collectives as calls of a `Communicator`. Each fills the tensors that it is given."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.distributed import ReduceOp

from mrframe.collective.communicator import Communicator

Tensor = Any
Tensors = Sequence[Tensor]

_OPS = {
    ReduceOp.SUM: "sum",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MIN: "min",
    ReduceOp.MAX: "max",
    ReduceOp.AVG: "mean",
    ReduceOp.BAND: "and",
    ReduceOp.BOR: "or",
    ReduceOp.BXOR: "xor",
}
_OF_BOOLEANS = {"sum": "or", "prod": "and"}


def all_reduce(comm: Communicator, tensors: Tensors, op: Any) -> None:
    name = _op(comm, "all_reduce", op, tensors)
    if len(tensors) == 1 and tensors[0].is_sparse:
        _all_reduce_sparse(comm, tensors[0], name)
    else:
        x = tensors[0] if len(tensors) == 1 else tensors
        comm.all_reduce(x, name, out=x)


def _all_reduce_sparse(comm: Communicator, tensor: Tensor, op: str) -> None:
    if op != "sum":
        comm._refuse("all_reduce", f"sparse tensors are only summed, so op cannot be {op!r}")
    _require_agreement(comm, f"sparse {tensor.dtype} {tuple(tensor.shape)}")
    own = tensor.detach().coalesce()
    indices = comm.all_gather(own.indices().T, concatenate=True).T
    values = comm.all_gather(own.values(), concatenate=True)
    total = torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=False)
    with torch.no_grad():
        tensor.copy_(total.coalesce())


def reduce(comm: Communicator, tensor: Tensor, op: Any, root: int) -> None:
    comm.reduce(tensor, _op(comm, "reduce", op, [tensor]), root=root, out=tensor)


def reduce_scatter(comm: Communicator, output: Tensor, parts: Tensors, op: Any) -> None:
    _require_one_each(comm, "reduce_scatter", parts, output)
    if len({part.numel() for part in parts}) == 1:
        reduce_scatter_single(comm, output, torch.cat([_flat(part) for part in parts]), op)
    else:
        totals = comm.all_reduce(list(parts), _op(comm, "reduce_scatter", op, parts))
        _copy(output, totals[comm.rank])


def reduce_scatter_single(comm: Communicator, output: Tensor, whole: Tensor, op: Any) -> None:
    _require_multiple(comm, "reduce_scatter", whole, output)
    with _shaped(output, output.numel()) as out:
        comm.reduce_scatter(_flat(whole), _op(comm, "reduce_scatter", op, [whole]), out=out)


def broadcast(comm: Communicator, tensor: Tensor, root: int) -> None:
    comm.broadcast(x := _numpy_compatible(tensor), root=root, out=x)


def all_gather(comm: Communicator, outputs: Tensors, tensor: Tensor) -> None:
    _require_one_each(comm, "all_gather", outputs, tensor)
    if len(set(lengths := [output.numel() for output in outputs])) == 1:
        parts = comm.all_gather(_flat(tensor))
    else:
        whole = _flat(tensor).new_empty(sum(lengths))
        _require_agreement(comm, f"gather of {lengths} elements")
        parts = comm.all_gather(_flat(tensor), concatenate=True, out=whole).split(lengths)
    for output, part in zip(outputs, parts, strict=True):
        _copy(output, part)


def all_gather_single(comm: Communicator, whole: Tensor, tensor: Tensor) -> None:
    _require_multiple(comm, "all_gather", whole, tensor)
    with _shaped(whole, comm.size, tensor.numel()) as out:
        comm.all_gather(_flat(tensor), out=out)


def gather(comm: Communicator, outputs: Tensors, tensor: Tensor, root: int) -> None:
    if comm.rank == root:
        _require_one_each(comm, "gather", outputs, tensor, alike=True)
    if (parts := comm.gather(_flat(tensor), root=root)) is not None:
        for output, part in zip(outputs, parts, strict=True):
            _copy(output, part)


def scatter(comm: Communicator, output: Tensor, parts: Tensors, root: int) -> None:
    if comm.rank == root:
        _require_one_each(comm, "scatter", parts, output, alike=True)
    with _shaped(output, output.numel()) as out:
        comm.scatter(list(map(_flat, parts)) if comm.rank == root else None, root=root, out=out)


def all_to_all(comm: Communicator, outputs: Tensors, parts: Tensors) -> None:
    flat = list(map(_flat, outputs))
    comm.all_to_all(list(map(_flat, parts)), uneven=True, out=flat)
    for output, received in zip(outputs, flat, strict=True):
        if not output.is_contiguous():
            _copy(output, received)


def all_to_all_single(
    comm: Communicator, output: Tensor, whole: Tensor, received: list[int], sent: list[int]
) -> None:
    def parts(tensor: Tensor, rows: list[int]) -> Tensors:
        length = len(tensor) if tensor.ndim else -1
        rows = rows or [length // comm.size] * comm.size
        if len(rows) != comm.size or sum(rows) != length or min(rows) < 0:
            shape = tuple(tensor.shape)
            comm._refuse("all_to_all", f"{comm.size} ranks cannot split shape {shape} as {rows}")
        return list(tensor.detach().split(rows))

    all_to_all(comm, parts(output, received), parts(whole, sent))


def _op(comm: Communicator, call: str, op: Any, tensors: Tensors) -> str:
    if (name := _OPS.get(op)) is None:
        comm._refuse(call, f"the mrframe backend has no {op}")
    if name == "mean" and not all(t.is_floating_point() or t.is_complex() for t in tensors):
        comm._refuse(call, "ReduceOp.AVG takes floats, as integers cannot hold a mean")
    booleans = all(tensor.dtype is torch.bool for tensor in tensors)
    return _OF_BOOLEANS.get(name, name) if booleans else name


def _require_agreement(comm: Communicator, description: str) -> None:
    """Raise on every rank unless all give this description. No data moves."""
    comm.all_reduce([], name=description)


def _require_one_each(
    comm: Communicator, call: str, parts: Tensors, own: Tensor, *, alike: bool = False
) -> None:
    """Check that there is a part for each rank, of `own`'s dtype.

    This rank's part must have `own`'s size too; with `alike`, every part must.
    """
    if len(parts) != comm.size:
        comm._refuse(call, f"it needs a tensor for each of {comm.size} ranks, not {len(parts)}")
    for rank, part in enumerate(parts):
        sized = part.numel() == own.numel() or not (alike or rank == comm.rank)
        if part.dtype != own.dtype or not sized:
            found, wanted = (f"{t.dtype} {tuple(t.shape)}" for t in (part, own))
            comm._refuse(call, f"item {rank} of the list is {found}, but the tensor is {wanted}")


def _require_multiple(comm: Communicator, call: str, whole: Tensor, part: Tensor) -> None:
    if whole.numel() != comm.size * part.numel():
        sizes = f"{whole.numel()} elements are not {comm.size} times {part.numel()}"
        comm._refuse(call, f"one tensor must hold the other once for each rank, but {sizes}")


def _numpy_compatible(tensor: Tensor) -> Tensor:
    """The tensor, detached. Floats of one byte, which NumPy lacks, are viewed as bytes."""
    tensor = tensor.detach()
    return (
        tensor.view(torch.uint8) if tensor.is_floating_point() and tensor.itemsize == 1 else tensor
    )


def _flat(tensor: Tensor) -> Tensor:
    """The tensor in one dimension: a view if it is contiguous, and otherwise a copy."""
    return _numpy_compatible(tensor).contiguous().view(-1)


def _copy(output: Tensor, values: Tensor) -> None:
    _numpy_compatible(output).copy_(values.reshape(output.shape))


@contextmanager
def _shaped(output: Tensor, *shape: int) -> Iterator[Tensor]:
    """`output` in another shape, or a stand-in that is copied to it afterwards."""
    yield (room := _flat(output).view(shape))
    if not output.is_contiguous():
        _copy(output, room)
