"""Wait for peers, and detect those that have died, left or stalled.

Every two ranks share a control socket, which carries no data, only lines of JSON. A rank that has
spun long enough sleeps on all of them, so it costs no CPU and learns of these at once:

    an empty line    "wake up and look again"
    end of file      the peer's process is gone
    leaving          the peer will make no further call, and why
    roll_call        "are you there?", from a rank whose timeout is near
    waiting_for      the answer, which only a rank that is itself waiting can give

The roll call is what names a stalled rank, rather than whichever neighbour it happens to hold up.
"""

import json
import os
import select
import socket
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from math import ceil, inf
from time import monotonic
from typing import Any, NamedTuple, NoReturn, Protocol

from mrframe.collective.errors import CollectiveError, name_ranks

# Waking a sleeper takes tens of microseconds, so a rank spins for this long first.
SPIN_SECONDS = 300e-6
# Spinning, it yields its core to any peer that needs it. But an unrelated busy process keeps a
# yielded core for a whole time slice, and gives way at once to a sleeper that is woken. So after so
# slow a yield the rank backs off, going straight to sleep for a while: longer if it soon recurs.
TIME_SLICE = 1e-3
MIN_BACKOFF, MAX_BACKOFF = 2e-3, 0.25
# How long before the timeout the roll is called: enough for a busy machine to answer.
ROLL_CALL = 0.5
# A peer's data and control sockets close together; this is how long the second may lag.
CLOSE_LAG = 1.0
NAP = 1e-3  # the shortest that poll() can sleep
_LONGEST_POLL = 3600.0  # poll() takes 32 bits of milliseconds, and a timeout may be infinite


class PendingSend(Protocol):
    """A send that the socket could not take at once."""

    def fileno(self) -> int: ...

    def push(self) -> bool: ...


class LeaveNotice(NamedTuple):
    """A peer's message that it will make no more calls, and why."""

    calls: int  # how many the peer completed, and so is no longer needed for
    run: int | None  # if set, the peer will be back for the next `Group.run`
    reason: str
    culprits: list[int]
    stalled: bool = False  # whether the culprits are alive, and may never be heard of again


class Watchdog:
    """Runs all of a rank's waits, and raises `CollectiveError` if a peer fails or times out."""

    def __init__(self, rank: int, lines: Mapping[int, socket.socket], timeout: float) -> None:
        self.rank = rank
        self.timeout = timeout
        self.spin_seconds = SPIN_SECONDS
        self.calls = 0  # completed so far
        self.run = 0
        self.doing = "a collective"
        self.members: Sequence[int] = ()  # of a subgroup, as the whole group numbers them
        self.failure: CollectiveError | None = None
        self.stalled: list[int] = []
        self.backlog: PendingSend | None = None
        self._controls = dict(lines)
        self._peers = {line.fileno(): peer for peer, line in lines.items()}
        self._unread: dict[int, bytes] = defaultdict(bytes)
        self._departures: dict[int, LeaveNotice] = {}
        self._waiting_for: dict[int, int] = {}
        self._backoff, self._no_spin_until = MIN_BACKOFF, 0.0
        self._poll = select.poll()
        for line in lines.values():
            line.setblocking(False)
            self._poll.register(line, select.POLLIN)

    # Waiting

    def wait(
        self,
        peer: int,
        ready: Callable[[], bool],
        *,
        readable: int | None = None,
        asleep: Callable[[bool], None] = lambda _: None,
        polling: bool = False,
    ) -> None:
        """Return once `ready()` is true, sending the backlog meanwhile, or raise why it is not.

        Sleep ends when the descriptor `readable` is, or when a peer calls `wake`. Peers learn from
        `asleep` that they need to. If `polling`, nothing will wake it, so it sleeps only in naps.
        """
        started = now = monotonic()
        awake_until = started + self.spin_seconds if started > self._no_spin_until else 0
        while True:
            if self.backlog is not None:
                self.backlog.push()
            if ready():
                return
            if now >= awake_until:
                break
            os.sched_yield()
            before, now = now, monotonic()
            if now - before > TIME_SLICE:
                recurs = before - self._no_spin_until < TIME_SLICE
                self._backoff = min(4 * self._backoff, MAX_BACKOFF) if recurs else MIN_BACKOFF
                self._no_spin_until = now + self._backoff
        asleep(True)
        try:
            self._sleep(peer, ready, readable, started + self.timeout, NAP if polling else inf)
        finally:
            asleep(False)

    def _sleep(
        self,
        peer: int,
        ready: Callable[[], bool],
        readable: int | None,
        deadline: float,
        nap: float,
    ) -> None:
        alarm = deadline - min(ROLL_CALL, self.timeout / 2)
        roll_called = False
        pause = 0.0
        while True:
            events = {} if readable is None else {readable: select.POLLIN}
            if self.backlog is not None:
                writable = self.backlog.fileno()
                events[writable] = events.get(writable, 0) | select.POLLOUT
            self._listen(pause, peer, events)
            if self.backlog is not None:
                self.backlog.push()
            if ready():
                return
            self._raise_if_peer_left()
            now = monotonic()
            if now >= alarm and roll_called:
                self._raise_timeout()
            if now >= alarm:
                # Counted from now, in case it is this process that was held up.
                alarm, roll_called = now + (deadline - alarm), True
                self._waiting_for = {self.rank: peer}
                self._tell(self._controls, roll_call=True)
            pause = min(alarm - now, nap)

    def wake(self, peer: int) -> None:
        self._write(peer, b"\n")

    # Failing

    def _raise_if_peer_left(self) -> None:
        for calls, run, reason, culprits, stalled in self._departures.values():
            if calls <= self.calls and run in (None, self.run):
                self._raise(reason, culprits, stalled=stalled)

    def _raise_timeout(self) -> NoReturn:
        waiting, within = self._waiting_for, f"within {self.timeout:g} s"
        if silent := sorted(set(waiting.values()) - set(waiting)):
            self._raise(f"{name_ranks(silent)} did not take part {within}", silent, stalled=True)
        peer = waiting[self.rank]
        self._raise(f"nothing from rank {peer} reached rank {self.rank} {within}", [peer])

    def lost(self, peer: int) -> NoReturn:
        """Raise for a closed data socket to `peer`, whose control socket tells who is at fault."""
        deadline = monotonic() + CLOSE_LAG
        while peer in self._controls and (pause := deadline - monotonic()) > 0:
            self._listen(pause)
        self._raise_if_peer_left()
        self._raise(f"the connection between ranks {self.rank} and {peer} broke", [peer])

    def _raise(self, reason: str, culprits: list[int], *, stalled: bool = False) -> NoReturn:
        self.leave(reason, culprits, stalled=stalled)
        raise self.error(f"{self.doing} failed: {reason}", culprits)

    def error(self, message: str, culprits: Sequence[int]) -> CollectiveError:
        """An error that, in a subgroup, also says who its culprits are in the whole group."""
        if self.members and culprits:
            outside = name_ranks(self.members[rank] for rank in culprits)
            message += f" (this subgroup's {name_ranks(culprits)}: {outside} of the whole group)"
        return CollectiveError(message, culprits)

    def leave(self, reason: str, culprits: list[int], *, stalled: bool = False) -> None:
        """Make no more calls, and tell the peers why. Only the first reason counts."""
        if self.failure is None:
            self.failure = CollectiveError(reason, culprits)
            self.stalled = culprits if stalled else []
            self._listen(0)  # closing a socket with unread bytes would reset it
            self._tell(
                self._controls, leaving=LeaveNotice(self.calls, None, reason, culprits, stalled)
            )

    def end_run(self, reason: str) -> None:
        """Make no more calls until every rank has ended this run too."""
        if self.failure is None:
            self._listen(0)  # a rank that never sleeps would let its control sockets fill up
            self._tell(
                self._controls, leaving=LeaveNotice(self.calls, self.run, reason, [self.rank])
            )
            self.run += 1

    # The control sockets

    def _listen(
        self, seconds: float, waiting_for: int | None = None, events: Mapping[int, int] = {}
    ) -> None:
        """Sleep until a control socket is readable or one of `events` happens; read the sockets."""
        for descriptor, mask in events.items():
            self._poll.register(descriptor, mask)
        try:
            woken = self._poll.poll(ceil(min(seconds, _LONGEST_POLL) * 1000))
        finally:
            for descriptor in events:
                self._poll.unregister(descriptor)
        for descriptor, _ in woken:
            if descriptor in self._peers:
                self._read(self._peers[descriptor], waiting_for)

    def _read(self, peer: int, waiting_for: int | None) -> None:
        try:
            data = self._controls[peer].recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._poll.unregister(self._controls.pop(peer))
            self._record(peer, LeaveNotice(0, None, f"rank {peer} died", [peer]))
            return
        *lines, self._unread[peer] = (self._unread[peer] + data).split(b"\n")
        for line in filter(None, lines):
            match json.loads(line):
                case {"leaving": notice}:
                    self._record(peer, LeaveNotice(*notice))
                case {"waiting_for": other}:
                    self._waiting_for[peer] = other
                case {"roll_call": _} if waiting_for is not None:
                    self._tell([peer], waiting_for=waiting_for)

    def _record(self, peer: int, notice: LeaveNotice) -> None:
        known = self._departures.get(peer)
        if known is None or known.run is not None:
            self._departures[peer] = notice

    def _tell(self, peers: Iterable[int], **message: Any) -> None:
        line = json.dumps(message).encode() + b"\n"
        for peer in peers:
            self._write(peer, line)

    def _write(self, peer: int, line: bytes) -> None:
        # A peer that is gone shows as end of file, and one that reads nothing is found by timeout.
        with suppress(KeyError, OSError):
            self._controls[peer].send(line)
