"""Run the plan of a reduction over shared memory in compiled code, without the GIL.

A *program* is a plan as an array of instructions. They name buffers by their place in a table of
addresses, so one program serves every call with the same shapes. The interpreter returns to Python
only when it has to sleep, or to wake a peer that sleeps.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mrframe.collective import tickets
from mrframe.collective.executor import SEGMENT_BYTES, Plan, Role
from mrframe.collective.schedules import Merge
from mrframe.collective.shm import ShmLink
from mrframe.collective.tickets import FIRST_SLOT, commit, poll
from mrframe.collective.watchdog import Watchdog
from mrframe.kernels.atomics import WORD
from mrframe.kernels.compiling.jit import entry_point
from mrframe.kernels.compiling.pointers import copy_bytes, pointer
from mrframe.kernels.elementwise import Loops, combine

MISMATCH = 0  # the signal of a rank that has seen two calls differ

# Operations besides a link's: copy within this rank, stop unless all the signals matched, and set
# the table's divisor.
COPY, CHECK, _SET_DIVISOR = -1, -2, -3
NO_LOOP = -1
# Once the ranks have agreed, a peer is at work and a message is near, so a rank looks for longer.
_DATA_PATIENCE = 30

# A table of addresses starts with the call's signal and a mean's divisor. The buffers follow.
SIGNAL, DIVISOR, FIRST_BUFFER = range(3)
MOST_BUFFERS = 1 << 16  # pages that are never touched cost nothing

# Why the interpreter returned, in the low bits of its result. The others say at which instruction.
_DONE, _BLOCKED, _WAKE, _DISAGREED = range(4)
_REASON_BITS = 2


class Place(NamedTuple):
    """A position in one of a program's buffers."""

    buffer: int  # an index into the table of addresses
    offset: int = 0  # in bytes


class ShmInstruction(NamedTuple):
    """One operation of a program. It reads `source` and, unless it sends, writes `target`."""

    operation: int
    peer: int = 0
    source: int = 0
    source_offset: int = 0
    target: int = 0
    target_offset: int = 0
    size: int = 0
    loop: int = NO_LOOP  # which combines the message with `source`; without one it is copied
    theirs_first: int = 0


_INSTRUCTION_WORDS = len(ShmInstruction._fields)


def set_divisor(count: int) -> ShmInstruction:
    return ShmInstruction(_SET_DIVISOR, size=count)


def translate(
    plan: Plan, itemsize: int, loops: Loops, source: Place, target: Place
) -> Iterator[ShmInstruction]:
    """The instructions that do what `executor.execute` does with `plan`."""

    def place(start: int, written: bool) -> Place:
        buffer, offset = target if written else source
        return Place(buffer, offset + start * itemsize)

    for send, receive, merge, final in plan:
        # A reply needs no send, as it goes back in its request's slot.
        if send is not None and send.role is not Role.REPLY:
            operation = tickets.REQUEST if send.role is Role.REQUEST else tickets.SEND
            size = (send.stop - send.start) * itemsize
            yield ShmInstruction(operation, send.peer, *place(send.start, send.written), size=size)
        if receive is not None:
            yield ShmInstruction(
                _RECEIVING[receive.role],
                receive.peer,
                *place(receive.start, receive.written),
                *place(receive.start, True),
                (receive.stop - receive.start) * itemsize,
                NO_LOOP if merge is Merge.REPLACE else loops.last if final else loops.combine,
                merge is Merge.BEFORE,
            )


_RECEIVING = {Role.PLAIN: tickets.RECEIVE, Role.REQUEST: tickets.REPLY, Role.REPLY: tickets.COLLECT}


class ShmProgram:
    """Instructions in the form that the interpreter reads."""

    def __init__(self, instructions: Iterable[ShmInstruction]) -> None:
        self.code: NDArray[np.int64] = np.array(list(instructions), np.int64)
        self.address: int = self.code.ctypes.data
        self.length = len(self.code)


def interpret(table: int, links: int, tries: int, code: int, first: int, length: int) -> int:
    """Run instructions from `first` on. `links` has the address of each peer's link."""
    addresses, link_of = pointer(table, np.int64), pointer(links, np.int64)
    for at in range(first, length):
        words = pointer(code + at * _INSTRUCTION_WORDS * WORD, np.int64)
        operation, link = words[0], link_of[words[1]]
        source, target = addresses[words[2]] + words[3], addresses[words[4]] + words[5]
        size, loop, theirs_first = words[6], words[7], words[8]
        if operation == COPY:
            copy_bytes(target, source, size)
            continue
        if operation == _SET_DIVISOR:
            pointer(table, np.float64)[DIVISOR] = size
            continue
        if operation == CHECK:
            if addresses[SIGNAL] == MISMATCH:
                return at << _REASON_BITS | _DISAGREED
            continue

        for_data = operation < tickets.SEND_SIGNAL and tries > 1
        found = poll(link, operation, tries * _DATA_PATIENCE if for_data else tries)
        if found < 0:
            return at << _REASON_BITS | _BLOCKED
        if operation == tickets.SEND_SIGNAL:
            found = addresses[SIGNAL]
        elif operation == tickets.RECEIVE_SIGNAL:
            if found != addresses[SIGNAL]:
                addresses[SIGNAL] = MISMATCH
        else:
            owner = tickets.THEIRS if operation >= tickets.RECEIVE else tickets.MINE
            slot = pointer(link, np.int64)[owner] + FIRST_SLOT + found * SEGMENT_BYTES
            if operation <= tickets.REQUEST:
                copy_bytes(slot, source, size)
            elif loop == NO_LOOP:
                copy_bytes(target, slot, size)
            else:
                left, right = (slot, source) if theirs_first else (source, slot)
                copy = slot if operation == tickets.REPLY else target
                combine(loop, left, right, target, copy, size, pointer(table, np.float64)[DIVISOR])
        if commit(link, operation, found):
            return at << _REASON_BITS | _WAKE
    return _DONE


class AddressTable:
    """The signal, divisor and addresses that a rank's next program is to use."""

    def __init__(self) -> None:
        words = np.zeros(FIRST_BUFFER + MOST_BUFFERS, np.int64)
        self.address: int = words.ctypes.data
        self.words: Any = words.data  # quicker to index than the array
        self.floats: Any = words.view(np.float64).data


class ProgramRunner:
    """Runs programs over one rank's links, which are all through shared memory."""

    def __init__(
        self, links: Mapping[int, ShmLink], table: AddressTable, watch: Watchdog, tries: int
    ):
        self._links, self._table, self._watch = links, table, watch
        addresses = [links[peer].address if peer in links else 0 for peer in range(len(links) + 1)]
        self._addresses = np.array(addresses, np.int64)
        constants = table.address, self._addresses.ctypes.data, tries
        self._interpret = partial(entry_point(interpret), *constants)

    def run(self, program: ShmProgram) -> bool:
        """Run a program to its end. Returns False if it finds that the ranks' calls differ."""
        at = 0
        while stop := self._interpret(program.address, at, program.length):
            at, reason = divmod(stop, 1 << _REASON_BITS)
            operation, peer = program.code[at, :2].tolist()
            if reason == _DISAGREED:
                return False
            if reason == _BLOCKED:
                self._links[peer].wait(operation)
            else:
                self._watch.wake(peer)
                at += 1
        return True
