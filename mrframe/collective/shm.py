"""A link through shared memory. `tickets` describes its protocol.

A rank has one outbox for all its peers, so memory grows with the number of ranks and not with the
number of pairs. An outbox has no name. Its descriptor goes to authenticated peers over a Unix
socket. The kernel frees it when the last of them exits, however they exit. On Linux it takes
nothing from /dev/shm.
"""

import mmap
import os
import sys
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective import tickets
from mrframe.collective.executor import SEGMENT_BYTES, Link
from mrframe.collective.tickets import ASLEEP, FIRST_SLOT, PEER_BITS, SLOTS
from mrframe.collective.watchdog import Watchdog
from mrframe.kernels import atomics
from mrframe.kernels.atomics import WORD
from mrframe.kernels.compiling.jit import entry_point

_SIGNALS = FIRST_SLOT + SLOTS * SEGMENT_BYTES
_OUTBOX_BYTES = _SIGNALS + (2 * WORD << PEER_BITS)  # pages that are never touched cost nothing
_WAIT_FOR_OWN_SLOT = (tickets.SEND, tickets.REQUEST, tickets.DRAIN)

COMPILED = (tickets.poll, tickets.commit, atomics.post)


def new_segment() -> int:
    """The descriptor of a new outbox, which the caller closes."""
    if sys.platform == "linux":
        descriptor = os.memfd_create("mrframe-outbox")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.fchmod(descriptor, 0o600)
    os.ftruncate(descriptor, _OUTBOX_BYTES)
    return descriptor


class Outbox(dict[np.dtype[Any], list[NDArray[Any]]]):
    """A mapping of one rank's outbox: `outbox[dtype]` lists its slots, as arrays of that dtype."""

    def __init__(self, descriptor: int) -> None:
        self._bytes = np.frombuffer(mmap.mmap(descriptor, _OUTBOX_BYTES), np.uint8)
        self.address: int = self._bytes.ctypes.data

    def __missing__(self, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
        usable = SEGMENT_BYTES - SEGMENT_BYTES % dtype.itemsize
        starts = range(FIRST_SLOT, _SIGNALS, SEGMENT_BYTES)
        slots = self[dtype] = [self._bytes[at : at + usable].view(dtype) for at in starts]
        return slots

    def signals_for(self, rank: int) -> int:
        return self.address + _SIGNALS + 2 * WORD * rank

    def addressees(self) -> list[int]:
        """The ranks that have yet to release a slot."""
        posted = self._bytes[: WORD * SLOTS].view(np.int64).tolist()
        return [ticket % (1 << PEER_BITS) for ticket in posted if ticket != tickets.FREE]


class ShmLink(Link):
    """A link to a peer on the same node, through the two ranks' outboxes.

    A wait begins with `tries` looks in compiled code, and goes on in the watchdog.
    """

    def __init__(self, peer: int, mine: Outbox, theirs: Outbox, watch: Watchdog, tries: int):
        self._poll, self._commit, self._post = map(entry_point, COMPILED)
        self._peer, self._mine, self._theirs = peer, mine, theirs
        self._watch, self._tries = watch, tries
        self._borrowed = 0
        self._state = state = np.zeros(tickets.LINK_WORDS, np.int64)
        state[tickets.MINE], state[tickets.THEIRS] = mine.address, theirs.address
        state[tickets.SIGNALS_OUT] = mine.signals_for(peer)
        state[tickets.SIGNALS_IN] = theirs.signals_for(watch.rank)
        state[tickets.SENT], state[tickets.RECEIVED] = peer, watch.rank
        self.address: int = state.ctypes.data

    def send(self, data: NDArray[Any]) -> bool:
        slot = self.free_slot()
        self._mine[data.dtype][slot][: len(data)] = data
        self.announce(slot)
        return False

    def free_slot(self) -> int:
        return self.wait(tickets.SEND)

    def announce(self, slot: int) -> None:
        self._end(tickets.SEND, slot)

    def drain(self) -> None:
        """Wait until every message in this rank's outbox has been released."""
        self.wait(tickets.DRAIN)

    def borrow(self, like: NDArray[Any]) -> NDArray[Any]:
        return self._theirs[like.dtype][self.next_slot()][: len(like)]

    def next_slot(self) -> int:
        """Which of the peer's slots has its next message, which is this rank's until `release`."""
        self._borrowed = self.wait(tickets.RECEIVE)
        return self._borrowed

    def release(self) -> None:
        self._end(tickets.RECEIVE, self._borrowed)

    def send_signal(self, signal: int) -> None:
        self._end(tickets.SEND_SIGNAL, signal)

    def receive_signal(self) -> int:
        signal = self.wait(tickets.RECEIVE_SIGNAL)
        self._end(tickets.RECEIVE_SIGNAL, signal)
        return signal

    def wait(self, operation: int) -> int:
        """Wait until `operation` can go ahead, and return its slot or signal."""
        poll, link = self._poll, self.address
        if (found := poll(link, operation, self._tries)) >= 0:
            return found
        holders = self._mine.addressees() if operation in _WAIT_FOR_OWN_SLOT else []
        awaited = holders[0] if holders else self._peer
        self._watch.wait(awaited, lambda: poll(link, operation, 1) >= 0, asleep=self._flag_asleep)
        return poll(link, operation, 1)

    def _end(self, operation: int, value: int) -> None:
        if self._commit(self.address, operation, value):
            self._watch.wake(self._peer)

    def _flag_asleep(self, asleep: bool) -> None:
        flag = self._mine.address + ASLEEP
        self._post(flag, int(asleep), flag)
