"""A link through shared memory.

Each rank owns one *outbox* of a few slots, which every rank on its node has mapped, so memory grows
with the number of ranks and not with the number of pairs. A slot has a *ticket*: zero while it is
free, and otherwise the number of the message in it and whom that is for.

    sender      finds a zero ticket, fills the slot, posts the ticket
    receiver    finds its ticket, uses the slot where it lies, posts zero

A signal needs no slot. It is one word, tagged with its number, in one of two places for its reader.

An outbox has no name. Its descriptor goes to authenticated peers over a Unix socket. The kernel
frees it when the last of them exits, however they exit. On Linux it takes nothing from /dev/shm.
"""

import mmap
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective.executor import SEGMENT_BYTES, Link
from mrframe.collective.watchdog import Watchdog
from mrframe.kernels import atomics
from mrframe.kernels.atomics import TAG_BITS, WORD

SLOTS = 4  # lets a sender run a little ahead; more would only spread the data over more cache
_PEER_BITS = 16  # the low bits of a ticket
_FREE = 0
_TAGS = 1 << TAG_BITS

# An outbox, in bytes. The tickets come first, and the flag has a cache line to itself.
_ASLEEP = 128
_SLOTS = 4096
_SIGNALS = _SLOTS + SLOTS * SEGMENT_BYTES
_OUTBOX_BYTES = _SIGNALS + (2 * WORD << _PEER_BITS)  # pages that are never touched cost nothing

# About 10 us of looking, which most waits end within, unless the peer needs this core to go on.
_TRIES = 500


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
        self.tickets: int = self._bytes.ctypes.data
        self.asleep = self.tickets + _ASLEEP

    def __missing__(self, dtype: np.dtype[Any]) -> list[NDArray[Any]]:
        usable = SEGMENT_BYTES - SEGMENT_BYTES % dtype.itemsize
        starts = range(_SLOTS, _SIGNALS, SEGMENT_BYTES)
        slots = self[dtype] = [self._bytes[at : at + usable].view(dtype) for at in starts]
        return slots

    def signals_for(self, rank: int) -> int:
        return self.tickets + _SIGNALS + 2 * WORD * rank

    def addressee(self, slot: int) -> int:
        return int(self._bytes[: WORD * SLOTS].view(np.int64)[slot]) % (1 << _PEER_BITS)


class ShmLink(Link):
    """A link to a peer on the same node, through the two ranks' outboxes."""

    def __init__(
        self, peer: int, mine: Outbox, theirs: Outbox, watch: Watchdog, crowded: bool
    ) -> None:
        self._find = atomics.compiled(atomics.find)
        self._post = atomics.compiled(atomics.post)
        self._read_tagged = atomics.compiled(atomics.read_tagged)
        self._peer = peer
        self._mine, self._theirs = mine, theirs
        self._watch = watch
        self._tries = 1 if crowded else _TRIES
        self._last_sent, self._last_received = peer, watch.rank
        self._borrowed = 0
        self._signals_out, self._signals_in = mine.signals_for(peer), theirs.signals_for(watch.rank)
        self._tag_out = self._tag_in = 0

    def send(self, data: NDArray[Any]) -> bool:
        slot = self.free_slot()
        self._mine[data.dtype][slot][: len(data)] = data
        self.announce(slot)
        return False

    def free_slot(self) -> int:
        mine = self._mine
        slot = self._find(mine.tickets, SLOTS, _FREE, self._tries)
        if slot < 0:
            slot = self._wait(mine.addressee(0), self._find, mine.tickets, SLOTS, _FREE)
        return slot

    def announce(self, slot: int) -> None:
        self._last_sent += 1 << _PEER_BITS
        if self._post(self._mine.tickets + WORD * slot, self._last_sent, self._theirs.asleep):
            self._watch.wake(self._peer)

    def drain(self) -> None:
        """Wait until every message in this rank's outbox has been released."""
        for slot in range(SLOTS):
            ticket = self._mine.tickets + WORD * slot
            if self._find(ticket, 1, _FREE, self._tries) < 0:
                self._wait(self._mine.addressee(slot), self._find, ticket, 1, _FREE)

    def borrow(self, like: NDArray[Any]) -> NDArray[Any]:
        return self._theirs[like.dtype][self.next_slot()][: len(like)]

    def next_slot(self) -> int:
        """Which of the peer's slots has its next message, which is this rank's until `release`."""
        theirs = self._theirs
        ticket = self._last_received = self._last_received + (1 << _PEER_BITS)
        slot = self._find(theirs.tickets, SLOTS, ticket, self._tries)
        if slot < 0:
            slot = self._wait(self._peer, self._find, theirs.tickets, SLOTS, ticket)
        self._borrowed = slot
        return slot

    def release(self) -> None:
        theirs = self._theirs
        if self._post(theirs.tickets + WORD * self._borrowed, _FREE, theirs.asleep):
            self._watch.wake(self._peer)

    def send_signal(self, signal: int) -> None:
        tag = self._tag_out = (self._tag_out + 1) % _TAGS
        if self._post(
            self._signals_out + tag % 2 * WORD, signal * _TAGS + tag, self._theirs.asleep
        ):
            self._watch.wake(self._peer)

    def receive_signal(self) -> int:
        tag = self._tag_in = (self._tag_in + 1) % _TAGS
        word = self._signals_in + tag % 2 * WORD
        signal = self._read_tagged(word, tag, self._tries)
        return signal if signal >= 0 else self._wait(self._peer, self._read_tagged, word, tag)

    def _wait(self, peer: int, look: Callable[..., int], *for_what: int) -> int:
        self._watch.wait(peer, lambda: look(*for_what, 1) >= 0, asleep=self._flag_asleep)
        return look(*for_what, 1)

    def _flag_asleep(self, asleep: bool) -> None:
        self._post(self._mine.asleep, int(asleep), self._mine.asleep)
