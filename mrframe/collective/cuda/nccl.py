"""Links through NCCL's send and receive, for ranks that each have a GPU of their own.

NCCL only moves bytes here. The schedules and the combining stay mrframe's, so any monoid works and
the bits do not depend on the topology. NCCL itself would wait for a dead rank for ever, so the rank
never blocks in it: it polls while it watches its peers, and aborts NCCL if it has to give up.
"""

import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future, wait
from importlib import import_module
from typing import Any

import numpy as np

from mrframe.collective.cuda.links import SLOT_BYTES, room_for
from mrframe.collective.device_array import DeviceArray
from mrframe.collective.errors import CollectiveError
from mrframe.collective.executor import Link
from mrframe.collective.watchdog import Watchdog
from mrframe.kernels.cuda.device import cupy

_NOT_READY = 600  # cudaErrorNotReady
_CLOSING_SECONDS = 5.0

Message = tuple[int, DeviceArray]  # the peer, and what goes to it or comes from it


def library() -> Any:
    """CuPy's binding, or None if NCCL is not installed."""
    with warnings.catch_warnings(action="ignore"):  # CuPy's advice to install it may not apply
        module = import_module("cupy.cuda.nccl")
    return module if module.available else None


def keep_to_loopback() -> None:
    """Bind NCCL to loopback, for ranks on one node. By default it uses an outward interface."""
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")


class Nccl:
    """A rank's NCCL communicator. It groups each send with a receive, as apart they deadlock."""

    def __init__(self, watch: Watchdog, size: int, unique_id: bytes) -> None:
        self._watch, self._nccl = watch, library()
        self._ended = False
        self.pending: Message | None = None
        self.landing = DeviceArray.empty(SLOT_BYTES, np.uint8)
        connecting = _in_thread(lambda: self._connect(size, unique_id))
        watch.wait((watch.rank + 1) % size, connecting.done, polling=True)
        try:
            self._comm = connecting.result()
        except self._nccl.NcclError as error:
            advice = "transport='shm' or 'tcp' does without it"
            message = f"NCCL cannot connect rank {watch.rank} ({error}); {advice}"
            raise CollectiveError(message, [watch.rank]) from error

    def _connect(self, size: int, unique_id: bytes) -> Any:
        """The first message between two ranks blocks their hosts, so all are sent now."""
        rank = self._watch.rank
        comm = self._nccl.NcclCommunicator(size, unique_id, rank)
        with cupy().cuda.Stream(non_blocking=True) as stream:
            out, back = DeviceArray.empty(1, np.uint8), DeviceArray.empty(1, np.uint8)
            for step in range(1, size):
                self._enqueue(comm, ((rank + step) % size, out), ((rank - step) % size, back))
            stream.synchronize()
        return comm

    def exchange(self, incoming: Message | None) -> None:
        outgoing, self.pending = self.pending, None
        if (message := incoming or outgoing) is None:
            return
        try:
            try:
                moved = self._enqueue(self._comm, outgoing, incoming)
                self._watch.wait(message[0], lambda: self._has_happened(moved), polling=True)
            except self._nccl.NcclError:
                self._watch.lost(message[0])
        except BaseException:
            self._end(self._comm.abort)  # or the stream would never move on
            raise

    def close(self) -> None:
        self._end(self._comm.destroy)

    def _end(self, how: Callable[[], None]) -> None:
        """Only once: a slow abort and a destroy would both free the communicator."""
        if not self._ended:
            self._ended = True
            wait([_in_thread(how)], _CLOSING_SECONDS)

    def _enqueue(self, comm: Any, outgoing: Message | None, incoming: Message | None) -> Any:
        """Enqueue both and return an event for their end: the caller's stream may never be idle."""
        cuda = cupy().cuda
        stream = cuda.get_current_stream()
        self._nccl.groupStart()
        try:
            for move, message in (comm.send, outgoing), (comm.recv, incoming):
                if message is not None:
                    peer, data = message
                    move(data.raw.data.ptr, data.nbytes, self._nccl.NCCL_UINT8, peer, stream.ptr)
        finally:
            self._nccl.groupEnd()
        return stream.record(cuda.Event(disable_timing=True))

    def _has_happened(self, event: Any) -> bool:
        if cupy().cuda.runtime.eventQuery(event.ptr) == _NOT_READY:
            self._comm.check_async_error()
            return False
        event.synchronize()  # which raises, if a kernel has failed
        return True


class NcclLink(Link):
    """A link to one peer over the rank's NCCL communicator."""

    def __init__(self, peer: int, nccl: Nccl) -> None:
        self._peer, self._nccl = peer, nccl

    def send(self, data: DeviceArray) -> bool:
        self._nccl.pending = self._peer, data
        return True

    def flush(self) -> None:
        self._nccl.exchange(None)

    def receive(self, into: DeviceArray) -> None:
        self._nccl.exchange((self._peer, into))

    def borrow(self, like: DeviceArray) -> DeviceArray:
        self.receive(room := room_for(like, self._nccl.landing))
        return room


def _in_thread(call: Callable[[], Any]) -> Future[Any]:
    """Run `call` on a daemon thread: it may never return, and must not keep the process alive."""
    future, device = Future[Any](), cupy().cuda.Device()

    def run() -> None:
        try:
            with device:
                future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="mrframe-nccl", daemon=True).start()
    return future
