"""A link over a TCP socket. Both ends know every message's length, so the wire holds only data."""

import socket
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective.executor import Link
from mrframe.collective.watchdog import Watchdog

_NOTHING = memoryview(b"")
_SIGNAL_BYTES = 8


class TcpLink(Link):
    """A link to one peer over a non-blocking socket. `landing` is the buffer for `borrow`."""

    def __init__(
        self, peer: int, connection: socket.socket, watch: Watchdog, landing: NDArray[np.uint8]
    ) -> None:
        connection.setblocking(False)
        self._peer = peer
        self._socket = connection
        self._watch = watch
        self._landing = landing
        self._unsent = self._unfilled = _NOTHING

    def send(self, data: NDArray[Any]) -> bool:
        return self._start(data.view(np.uint8).data)

    def flush(self) -> None:
        self._watch.wait(self._peer, lambda: self._watch.backlog is None)

    def receive(self, into: NDArray[Any]) -> None:
        self._fill(into.view(np.uint8).data)

    def borrow(self, like: NDArray[Any]) -> NDArray[Any]:
        room = self._landing[: like.nbytes]
        self._fill(room.data)
        return room.view(like.dtype)

    def send_signal(self, signal: int) -> None:
        if self._start(memoryview(signal.to_bytes(_SIGNAL_BYTES))):
            self.flush()

    def receive_signal(self) -> int:
        self._fill(room := self._landing.data[:_SIGNAL_BYTES])
        return int.from_bytes(room)

    def fileno(self) -> int:
        return self._socket.fileno()

    def push(self) -> bool:
        """Send what the socket will take. True once nothing is left."""
        try:
            sent = self._socket.send(self._unsent)
        except BlockingIOError:
            return False
        except OSError:
            self._watch.lost(self._peer)
        if sent < len(self._unsent):
            self._unsent = self._unsent[sent:]
            return False
        self._unsent, self._watch.backlog = _NOTHING, None
        return True

    def _start(self, data: memoryview) -> bool:
        self._unsent, self._watch.backlog = data, self
        return not self.push()

    def _fill(self, room: memoryview) -> None:
        self._unfilled = room
        if not self._pull():
            self._watch.wait(self._peer, self._pull, readable=self.fileno())

    def _pull(self) -> bool:
        """Take what has arrived. True once the message is whole."""
        try:
            count = self._socket.recv_into(self._unfilled)
        except BlockingIOError:
            return False
        except OSError:
            count = 0
        if count == 0:
            self._watch.lost(self._peer)
        self._unfilled = self._unfilled[count:] or _NOTHING
        return self._unfilled is _NOTHING
