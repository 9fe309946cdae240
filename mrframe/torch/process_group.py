"""The process group: it takes torch's arguments apart, and runs a call now or later."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import distributed

from mrframe.collective.communicator import Communicator
from mrframe.errors import UsageError
from mrframe.kernels.cuda.device import cupy
from mrframe.torch import calls
from mrframe.torch.calls import Tensor, Tensors
from mrframe.torch.work import CollectiveWork, MessageWork

NAME = "mrframe"


class ProcessGroup(distributed.ProcessGroup):  # type: ignore[misc]
    """A `Communicator` as torch wants it. If it is `owned`, it is closed with this group.

    torch wraps most tensors in a list of one, and gives `opts` that are the call's own options.
    """

    def __init__(self, comm: Communicator, *, owned: bool) -> None:
        super().__init__(comm.rank, comm.size)
        self.comm, self.owned = comm, owned
        self._name = self._description = ""

    def allreduce(self, tensors: Tensors, opts: Any = None) -> CollectiveWork:
        return self.allreduce_coalesced([_only(tensors)], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> CollectiveWork:
        return self._run(opts, tensors, calls.all_reduce, list(tensors), _op(opts))

    def reduce(self, tensors: Tensors, opts: Any) -> CollectiveWork:
        return self._run(opts, tensors, calls.reduce, _only(tensors), _op(opts), opts.rootRank)

    def reduce_scatter(
        self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None
    ) -> CollectiveWork:
        arguments = _only(outputs), _only(inputs), _op(opts)
        return self._run(opts, outputs, calls.reduce_scatter, *arguments)

    def reduce_scatter_single(
        self, output: Tensor, whole: Tensor, opts: Any = None
    ) -> CollectiveWork:
        return self.reduce_scatter_single_coalesced([output], [whole], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> CollectiveWork:
        each = partial(calls.reduce_scatter_single, op=_op(opts))
        return self._run(opts, outputs, partial(_in_turn, each), list(outputs), list(inputs))

    def broadcast(self, tensors: Tensors, opts: Any) -> CollectiveWork:
        return self._run(opts, tensors, calls.broadcast, _only(tensors), opts.rootRank)

    def allgather(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> CollectiveWork:
        return self._run(
            opts, parts := _only(outputs), calls.all_gather, list(parts), _only(inputs)
        )

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> CollectiveWork:
        by_input, filled = list(zip(*outputs, strict=True)), [t for row in outputs for t in row]
        return self._run(opts, filled, partial(_in_turn, calls.all_gather), by_input, list(inputs))

    def all_gather_single(self, whole: Tensor, tensor: Tensor, opts: Any = None) -> CollectiveWork:
        return self.all_gather_single_coalesced([whole], [tensor], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> CollectiveWork:
        each = partial(_in_turn, calls.all_gather_single)
        return self._run(opts, outputs, each, list(outputs), list(inputs))

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> CollectiveWork:
        parts, tensor = list(_only(outputs) if outputs else ()), _only(inputs)
        return self._run(opts, parts or inputs, calls.gather, parts, tensor, opts.rootRank)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> CollectiveWork:
        parts = list(_only(inputs) if inputs else ())
        return self._run(opts, outputs, calls.scatter, _only(outputs), parts, opts.rootRank)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> CollectiveWork:
        return self._run(opts, outputs, calls.all_to_all, list(outputs), list(inputs))

    def all_to_all_single(
        self, output: Tensor, whole: Tensor, received: Any, sent: Any, opts: Any = None
    ) -> CollectiveWork:
        splits = list(received), list(sent)
        return self._run(opts, [output], calls.all_to_all_single, output, whole, *splits)

    def barrier(self, opts: Any = None) -> CollectiveWork:
        return self._run(opts, [], Communicator.barrier)

    # The same calls, under the names that parts of torch still use.
    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, peer: int, tag: int) -> CollectiveWork:
        mesh, tensor = self.comm._mesh, _only(tensors)
        delivery = mesh.mailbox.send(tensor.detach().cpu(), mesh.checked_peer(peer), tag)
        return MessageWork(tensor, mesh.mailbox, delivery)

    def recv(self, tensors: Tensors, peer: int | None, tag: int) -> CollectiveWork:
        mesh, tensor = self.comm._mesh, _only(tensors)
        delivery = mesh.mailbox.receive(None if peer is None else mesh.checked_peer(peer), tag)
        return MessageWork(tensor, mesh.mailbox, delivery)

    def recv_anysource(self, tensors: Tensors, tag: int) -> CollectiveWork:
        return self.recv(tensors, None, tag)

    def shutdown(self) -> None:
        if self.owned:
            self.comm.close()

    abort = shutdown

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _run(
        self, opts: Any, results: Tensors, call: Callable[..., None], *arguments: Any
    ) -> CollectiveWork:
        comm, background = self.comm, self.comm._guard.background
        run = partial(call, comm, *arguments)
        if results and results[0].is_cuda:
            run = partial(_on_stream, comm, torch.cuda.current_stream(results[0].device), run)
        # A callback of one call may wait for another, as DDP's PowerSGD hook does.
        if getattr(opts, "asyncOp", True) and not background.is_current():
            return CollectiveWork(list(results), background.start(run))
        run()
        return CollectiveWork(list(results))


def _on_stream(comm: Communicator, stream: Any, run: Callable[[], None]) -> None:
    """Run a call after the work on the caller's stream, and until its results are ready."""
    with cupy().cuda.Device(stream.device.index), torch.cuda.stream(stream):
        if comm._routes.gpu is None:
            comm._connect_gpus(comm._mesh.asked_transport)
        run()
        stream.synchronize()


def _in_turn(call: Callable[..., None], comm: Communicator, outputs: Any, inputs: Tensors) -> None:
    for output, tensor in zip(outputs, inputs, strict=True):
        call(comm, output, tensor)


def _op(opts: Any) -> Any:
    """The kind of reduction. In place of options, torch also takes a `ReduceOp`."""
    op = distributed.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
    return getattr(op, "op", op)


def _only(items: Any) -> Any:
    if torch.is_tensor(items):
        return items
    if len(items) != 1:
        raise UsageError(f"the {NAME} backend takes one tensor from each rank, not {len(items)}")
    return items[0]
