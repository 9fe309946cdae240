"""Send and receive messages, apart from the collectives and their order.

Every two ranks have a socket for them. A thread reads what arrives and keeps it until it is asked
for, so a send does not wait for its receive, and two ranks may both send first. The thread also
writes whatever the socket would not take at once.
"""

import os
import select
import socket
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

from mrframe.collective import messages
from mrframe.collective.errors import CollectiveError, name_ranks
from mrframe.collective.messages import Message
from mrframe.collective.watchdog import CLOSE_LAG, Watchdog
from mrframe.errors import UsageError

# With this much unreceived from one peer, the thread reads no more until a receive is waiting.
MOST_UNRECEIVED_BYTES = 256 * 2**20
_LEAVING = -(2**63)  # the tag of a notice that the sender will send no more, and why
_FOR_GOOD = -1  # its run, unless the sender will be back for the next


class Delivery(NamedTuple):
    """A send or a receive that has been started. A send holds the bytes yet to be written."""

    future: Future[Any]
    peers: Sequence[int]
    tag: int
    run: int
    unsent: deque[memoryview] | None = None


class _Peer:
    """The socket to one peer, and the messages that are on their way through it."""

    def __init__(self, rank: int, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.rank, self.socket = rank, connection
        self.sends: deque[Delivery] = deque()
        self.held = 0  # bytes that have arrived and not been received
        self.left: tuple[int, str] | None = None  # the run that it last ended, and how
        self._expect()

    def _expect(self) -> None:
        self._decoding = messages.decode(self.rank)
        self._room = next(self._decoding).data

    def read(self) -> Message | None:
        """Take what the socket has, up to the end of a message."""
        try:
            while count := self.socket.recv_into(self._room):
                self._room = self._room[count:] or next(self._decoding).data
        except BlockingIOError:
            return None
        except StopIteration as whole:
            self._expect()
            return whole.value  # type: ignore[no-any-return]
        raise ConnectionError

    def write(self) -> None:
        with suppress(BlockingIOError):
            while self.sends:
                unsent = self.sends[0].unsent
                while unsent:
                    if rest := unsent[0][self.socket.send(unsent[0]) :]:
                        unsent[0] = rest
                    else:
                        unsent.popleft()
                self.sends.popleft().future.set_result(None)

    def why_gone(self, run: int) -> str | None:
        return self.left[1] if self.left and self.left[0] in (run, _FOR_GOOD) else None


class Mailbox:
    """One rank's point-to-point messages: those being sent, and those yet to be received."""

    def __init__(self, sockets: Mapping[int, socket.socket], watch: Watchdog) -> None:
        self.failure: CollectiveError | None = None
        self._watch, self._process = watch, os.getpid()
        self._peers = {rank: _Peer(rank, connection) for rank, connection in sockets.items()}
        self._arrived: list[Message] = []
        self._receives: list[Delivery] = []
        self._lock = threading.RLock()  # a future's callback, or a finalizer, may come back in
        self._closed = False
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self._thread = threading.Thread(target=self._serve, name="mrframe-mailbox", daemon=True)
        self._thread.start()

    def send(self, x: Any, peer: int, tag: int) -> Delivery:
        """Start sending `x`, whose arrays are in use until the delivery is done."""
        run = self._begin("send", tag)
        unsent = deque(messages.encode(x, tag, run))
        with self._lock:
            if reason := self._peers[peer].why_gone(run):
                raise self._error("send", reason, [peer])
            return self._post(Delivery(Future(), [peer], tag, run, unsent))

    def receive(self, peer: int | None, tag: int) -> Delivery:
        """Start receiving the next `Message` with this tag from `peer`, or if None, from any."""
        peers = list(self._peers) if peer is None else [peer]
        delivery = Delivery(Future(), peers, tag, self._begin("recv", tag))
        with self._lock:
            was_full = any(self._is_full(self._peers[rank]) for rank in peers)
            self._receives.append(delivery)
            self._match()
        if was_full:
            self._wake()
        return delivery

    def wait(self, delivery: Delivery, timeout: float | None = None) -> Any:
        timeout = self._watch.timeout if timeout is None else timeout
        try:
            with suppress(TimeoutError):
                delivery.future.exception(min(timeout, threading.TIMEOUT_MAX))
        finally:
            if not delivery.future.done():
                self._abandon(delivery, timeout)
        return delivery.future.result()

    def end_run(self, reason: str) -> None:
        """Tell the peers that no more messages will come in this run, and drop the unreceived."""
        with self._lock:
            self._leave(run := self._watch.run, reason)
            for message in [message for message in self._arrived if message.run <= run]:
                self._take(message)
        self._wake()

    def close(self) -> None:
        """Stop the thread, and tell the peers why this rank left. Call `Watchdog.leave` first."""
        if os.getpid() == self._process:
            with self._lock:
                self._leave(_FOR_GOOD, reason := str(self._watch.failure))
                self._closed = True
                for peer in self._peers.values():
                    self._disconnect(peer, reason)
            self._wake()
            if threading.current_thread() is not self._thread:  # where a finalizer may run
                self._thread.join(CLOSE_LAG)
        self._wakeup_reader.close()
        self._wakeup_writer.close()

    def _begin(self, name: str, tag: Any) -> int:
        if not isinstance(tag, Integral) or not _LEAVING < int(tag) < 2**63:
            raise UsageError(f"tag must be an integer of 64 bits, not {tag!r}")
        if (failure := self._watch.failure or self.failure) is not None:
            raise self._watch.error(f"{name} needs a new group, as {failure}", failure.ranks)
        return self._watch.run

    def _abandon(self, delivery: Delivery, timeout: float) -> None:
        future, peers, _, _, unsent = delivery
        with self._lock:
            if future.done():
                return
            if unsent is None:
                reason = f"{name_ranks(peers)} sent nothing within {timeout:g} s"
                future.set_exception(self._error("recv", reason, peers))
                self._match()
                return
            # The caller may now change its arrays, so the peer must never get the rest.
            self.failure = CollectiveError(f"a message to rank {peers[0]} was cut short", peers)
            with suppress(OSError):
                self._peers[peers[0]].socket.shutdown(socket.SHUT_WR)
            reason = f"{name_ranks(peers)} took no message within {timeout:g} s"
            self._disconnect(self._peers[peers[0]], reason)

    def _error(self, name: str, reason: str, culprits: Sequence[int]) -> CollectiveError:
        return self._watch.error(f"{name} failed: {reason}", culprits)

    def _wake(self) -> None:
        with suppress(OSError):
            self._wakeup_writer.send(b".")

    def _serve(self) -> None:
        while True:
            with self._lock:
                if self._closed:
                    return
                poll, watched = select.poll(), {}
                poll.register(self._wakeup_reader, select.POLLIN)
                for peer in self._peers.values():
                    events = 0 if self._is_full(peer) else select.POLLIN
                    events |= select.POLLOUT if peer.sends else 0
                    if events and not peer.why_gone(_FOR_GOOD):
                        poll.register(peer.socket, events)
                        watched[peer.socket.fileno()] = peer
            ready = poll.poll()
            with self._lock:
                for descriptor, events in () if self._closed else ready:
                    if descriptor in watched:
                        self._transfer(watched[descriptor], events)
                    else:
                        self._wakeup_reader.recv(4096)

    # The rest is called with the lock held.

    def _transfer(self, peer: _Peer, events: int) -> None:
        with suppress(OSError):  # reading will find the end too, after the peer's last words
            peer.write()
        try:
            message = peer.read() if events != select.POLLOUT else None
        except OSError:
            return self._disconnect(peer, f"rank {peer.rank} died")
        except MemoryError:
            return self._disconnect(peer, f"there is no memory for a message from rank {peer.rank}")
        if message is None:
            return None
        if message.tag == _LEAVING and message.run == _FOR_GOOD:
            return self._disconnect(peer, message.load())
        if message.tag == _LEAVING:
            peer.left = message.run, message.load()
        elif message.run >= self._watch.run:
            self._arrived.append(message)
            peer.held += message.nbytes
        return self._match()

    def _post(self, send: Delivery) -> Delivery:
        peer = self._peers[send.peers[0]]
        peer.sends.append(send)
        with suppress(OSError):
            peer.write()
        if peer.sends:
            self._wake()
        return send

    def _leave(self, run: int, reason: str) -> None:
        notice = messages.encode(reason, _LEAVING, run)
        for peer in self._peers.values():
            if not peer.why_gone(_FOR_GOOD):
                self._post(Delivery(Future(), [peer.rank], _LEAVING, run, deque(notice)))

    def _disconnect(self, peer: _Peer, reason: str) -> None:
        peer.left = _FOR_GOOD, peer.why_gone(_FOR_GOOD) or reason
        while peer.sends:
            peer.sends.popleft().future.set_exception(self._error("send", reason, [peer.rank]))
        self._match()

    def _is_full(self, peer: _Peer) -> bool:
        if peer.held < MOST_UNRECEIVED_BYTES:
            return False
        return not any(peer.rank in receive.peers for receive in self._receives)

    def _match(self) -> None:
        """Answer the receives that can be, in the order in which they were made."""
        for future, peers, tag, run, _ in self._receives:
            if future.done():
                continue
            wanted = (m for m in self._arrived if m.tag == tag and m.run == run and m.peer in peers)
            if (message := next(wanted, None)) is not None:
                future.set_result(self._take(message))
            elif all(reasons := [self._peers[peer].why_gone(run) for peer in peers]):
                future.set_exception(self._error("recv", "; ".join(map(str, reasons)), peers))
        self._receives = [receive for receive in self._receives if not receive.future.done()]

    def _take(self, message: Message) -> Message:
        del self._arrived[next(at for at, one in enumerate(self._arrived) if one is message)]
        self._peers[message.peer].held -= message.nbytes
        return message
