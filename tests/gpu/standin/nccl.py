"""NCCL among threads. As in the real one, a send ends only once its receive has been posted."""

import ctypes
import os
import threading
from collections import defaultdict, deque

from tests.gpu.standin import streams
from tests.gpu.standin.signatures import mirrors

_worlds = defaultdict(lambda: {"gpus": {}, "posted": defaultdict(deque)})
_lock, _group = threading.Lock(), threading.local()


@mirrors("nccl.NcclCommunicator")
class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert type(commId) is bytes and len(commId) == 128
        self._rank, self._aborted = rank, False
        with _lock:
            self._world = _worlds[commId]
            if self._world["gpus"].setdefault(streams.Device().id, rank) != rank:
                raise Library.NcclError("Duplicate GPU detected")

    def send(self, sendbuf, count, datatype, peer, stream):
        message = {"data": (sendbuf, count), "taken": False}
        queue = self._world["posted"][self._rank, peer]
        _group.moves.append((self, stream, lambda: queue.append(message), lambda: message["taken"]))

    def recv(self, recvbuf, count, datatype, peer, stream):
        queue, arrived = self._world["posted"][peer, self._rank], []

        def has_arrived():
            if queue and not arrived:
                arrived.append(message := queue.popleft())
                assert message["data"][1] == count
                ctypes.memmove(recvbuf, *message["data"])
                message["taken"] = True
            return bool(arrived)

        _group.moves.append((self, stream, lambda: None, has_arrived))

    def check_async_error(self):
        pass

    def abort(self):
        self._aborted = True

    def destroy(self):
        pass


@mirrors("nccl")
class Library:
    NCCL_UINT8 = 1
    NcclCommunicator = NcclCommunicator

    class NcclError(RuntimeError):
        pass

    def get_unique_id():
        return os.urandom(128)

    def groupStart():
        _group.moves = []

    def groupEnd():
        moves, _group.moves = _group.moves, None
        (comm, stream), *_ = [move[:2] for move in moves]
        queue = streams.by_pointer[stream]
        queue._enqueue(lambda: [post() for _, _, post, _ in moves])
        queue._enqueue(lambda: comm._aborted or all([done() for *_, done in moves]))  # noqa: C419


Library.available = True
