"""A link through shared memory.

Each rank owns one *outbox* of a few slots, which every rank on its node has mapped, so memory grows
with the number of ranks and not with the number of pairs. A slot has a *ticket*: zero while it is
free, and otherwise the number of the message in it and whom that is for.

    sender      finds a zero ticket, fills the slot, posts the ticket
    receiver    finds its ticket, uses the slot where it lies, posts zero

An outbox has no name. Its descriptor is handed to proven peers over a Unix socket, and the kernel
frees it when the last of them exits, however they exit. On Linux it takes nothing from /dev/shm.
"""

import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective.executor import SEGMENT_BYTES
from mrframe.collective.watch import Watch
from mrframe.kernels.atomics import WORD, find, post

SLOTS = 4  # lets a sender run a little ahead; more would only spread the data over more cache
_BELL = 128  # bytes from the tickets, and so on another cache line
_HEADER_BYTES = 4096
OUTBOX_BYTES = _HEADER_BYTES + SLOTS * SEGMENT_BYTES

_FREE = 0
_SILENT = -1  # on the bell of a rank that is awake
_PEER_BITS = 16  # the low bits of a ticket
# About 10 us of looking, which most waits end within, unless the peer needs this core to go on.
_TRIES = 10_000


def new_segment() -> int:
    """The descriptor of a new outbox, which the caller closes."""
    if sys.platform == "linux":
        descriptor = os.memfd_create("mrframe-outbox")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.fchmod(descriptor, 0o600)
    os.ftruncate(descriptor, OUTBOX_BYTES)
    return descriptor


class Outbox(dict[np.dtype[Any], list[NDArray[Any]]]):
    """One rank's outbox as this process sees it: `outbox[dtype]` is its slots, as such arrays."""

    def __init__(self, descriptor: int) -> None:
        self._bytes = np.frombuffer(mmap.mmap(descriptor, OUTBOX_BYTES), np.uint8)
        self.tickets: int = self._bytes.ctypes.data
        self.bell = self.tickets + _BELL

    def __missing__(self, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
        usable = SEGMENT_BYTES - SEGMENT_BYTES % dtype.itemsize
        starts = range(_HEADER_BYTES, OUTBOX_BYTES, SEGMENT_BYTES)
        slots = self[dtype] = [self._bytes[at : at + usable].view(dtype) for at in starts]
        return slots

    def silence(self) -> None:
        post(self.bell, _SILENT, self.bell)

    @contextmanager
    def ringing_for(self, ticket: int) -> Iterator[None]:
        """Have whoever posts `ticket` wake this outbox's owner."""
        post(self.bell, ticket, self.bell)
        try:
            yield
        finally:
            self.silence()

    def slowest_reader(self) -> int:
        return int(self._bytes[:WORD].view(np.int64)[0]) % (1 << _PEER_BITS)


class ShmLink:
    def __init__(
        self, peer: int, mine: Outbox, theirs: Outbox, watch: Watch, crowded: bool
    ) -> None:
        self._peer = peer
        self._mine, self._theirs = mine, theirs
        self._watch = watch
        self._tries = 1 if crowded else _TRIES
        self._last_sent, self._last_received = peer, watch.rank
        self._borrowed = 0

    def send(self, data: NDArray[Any]) -> bool:
        mine = self._mine
        slot = find(mine.tickets, SLOTS, _FREE, self._tries)
        if slot < 0:
            slot = self._wait(mine.slowest_reader(), mine, _FREE)
        mine[data.dtype][slot][: len(data)] = data
        self._last_sent += 1 << _PEER_BITS
        if post(mine.tickets + WORD * slot, self._last_sent, self._theirs.bell):
            self._watch.wake(self._peer)
        return False

    def flush(self) -> None:
        pass

    def receive(self, into: NDArray[Any]) -> None:
        into[...] = self.borrow(into)
        self.release()

    def borrow(self, like: NDArray[Any]) -> NDArray[Any]:
        theirs = self._theirs
        self._last_received += 1 << _PEER_BITS
        slot = find(theirs.tickets, SLOTS, self._last_received, self._tries)
        if slot < 0:
            slot = self._wait(self._peer, theirs, self._last_received)
        self._borrowed = slot
        return theirs[like.dtype][slot][: len(like)]

    def release(self) -> None:
        theirs = self._theirs
        if post(theirs.tickets + WORD * self._borrowed, _FREE, theirs.bell):
            self._watch.wake(self._peer)

    def _wait(self, peer: int, outbox: Outbox, ticket: int) -> int:
        def look() -> int:
            return find(outbox.tickets, SLOTS, ticket, 1)

        self._watch.wait(peer, lambda: look() >= 0, bell=self._mine.ringing_for(ticket))
        return look()
