"""Messages from one rank to another, apart from the collectives and their order.

Every two ranks have a socket for them. A thread reads what arrives and keeps it until it is asked
for, so a send does not wait for its receive, and two ranks may both send first. A message is a
pickle, with the memory of its arrays beside it.
"""

import asyncio
import io
import json
import os
import pickle
import selectors
import socket
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from mrframe.collective.device_array import DeviceArray
from mrframe.collective.errors import CollectiveError, name_ranks
from mrframe.collective.operands import ON_DEVICE, Array, Kind, unpack, wrap
from mrframe.collective.watchdog import CLOSE_LAG, Watchdog
from mrframe.errors import UsageError
from mrframe.kernels.cuda.device import is_on_device, is_tensor

# With this much unreceived from one peer, the thread reads no more until a receive is waiting.
MOST_UNRECEIVED_BYTES = 256 * 2**20
_LENGTH_BYTES = 8


class Message(NamedTuple):
    """What has arrived from `peer`, during one `Group.run`."""

    peer: int
    tag: int
    run: int
    parts: list[Array]  # the pickle, and then its arrays' memory

    def load(self) -> Any:
        return pickle.loads(self.parts[0].data, buffers=[part.data for part in self.parts[1:]])


class Delivery(NamedTuple):
    """A send or a receive that has begun."""

    future: Future[Any]
    peers: Sequence[int]  # whom it is waiting for
    sending: bool


class _Receive(NamedTuple):
    peers: Sequence[int]
    tag: int
    run: int
    answer: asyncio.Future[Message]


class Mailbox:
    """One rank's messages. All its state belongs to its thread, which runs an event loop."""

    def __init__(self, sockets: Mapping[int, socket.socket], watch: Watchdog) -> None:
        self.failure: CollectiveError | None = None
        self._sockets, self._watch, self._process = sockets, watch, os.getpid()
        self._arrived: list[Message] = []
        self._held = dict.fromkeys(sockets, 0)  # bytes of those, by peer
        self._waiting: list[_Receive] = []
        self._departures: dict[int, tuple[int | None, str]] = {}  # the run, if only that, and why
        self._turns = {peer: asyncio.Lock() for peer in sockets}
        self._asked, self._closing = asyncio.Event(), asyncio.Event()
        # Unlike epoll's, poll's list of sockets is not shared with a forked child.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._thread = threading.Thread(target=self._serve, name="mrframe-mailbox", daemon=True)
        self._thread.start()

    def send(self, x: Any, peer: int, tag: int) -> Delivery:
        """`x`'s arrays are in use until the delivery is done."""
        parts = _pickled(x)
        header = {"tag": tag, "run": self._watch.run, "sizes": [part.nbytes for part in parts]}
        return Delivery(self._start("send", self._send, peer, header, parts), [peer], True)

    def receive(self, peer: int | None, tag: int) -> Delivery:
        """The delivery's result is the next `Message` with this tag from `peer`, or from any."""
        peers = list(self._sockets) if peer is None else [peer]
        return Delivery(
            self._start("recv", self._receive, peers, tag, self._watch.run), peers, False
        )

    def wait(self, delivery: Delivery, timeout: float | None = None) -> Any:
        future, peers, sending = delivery
        timeout = self._watch.timeout if timeout is None else timeout
        try:
            with suppress(TimeoutError, CancelledError):
                future.exception(min(timeout, threading.TIMEOUT_MAX))
        finally:
            abandoned = future.cancel()
        if not abandoned:
            return future.result()
        did = "took no message" if sending else "sent nothing"
        reason = self._watch.failure or f"{name_ranks(peers)} {did} within {timeout:g} s"
        raise self._error("send" if sending else "recv", str(reason), peers)

    def end_run(self, reason: str) -> None:
        """Tell the peers that no more messages will come in this run, and drop the unreceived."""
        if self._failure() is None:
            self._start("send", self._end_run, self._watch.run, reason)

    def close(self) -> None:
        """Follows `Watchdog.leave`, and passes its reason on."""
        if os.getpid() == self._process:
            self._loop.call_soon_threadsafe(self._closing.set)
            if threading.current_thread() is not self._thread:  # where a finalizer may run
                self._thread.join(2 * CLOSE_LAG)

    def _failure(self) -> CollectiveError | None:
        return self._watch.failure or self.failure

    def _start(self, name: str, step: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Any:
        if (failure := self._failure()) is not None:
            raise self._watch.error(f"{name} needs a new group, as {failure}", failure.ranks)
        return asyncio.run_coroutine_threadsafe(step(*args), self._loop)

    def _error(self, name: str, reason: str, culprits: Sequence[int]) -> CollectiveError:
        return self._watch.error(f"{name} failed: {reason}", culprits)

    # On the thread

    def _serve(self) -> None:
        async def until_closed() -> None:
            readers = [asyncio.create_task(self._read(peer)) for peer in self._sockets]
            await self._closing.wait()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._leave(None, str(self._failure())), CLOSE_LAG)
            for reader in readers:
                reader.cancel()

        for connection in self._sockets.values():
            connection.setblocking(False)
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())

    async def _send(self, peer: int, header: dict[str, Any], parts: list[memoryview]) -> None:
        with suppress(OSError):
            if self._why_gone(peer, header["run"]) is None:
                return await self._write(peer, header, parts)
        raise self._error(
            "send", self._why_gone(peer, header["run"]) or f"rank {peer} died", [peer]
        )

    async def _write(self, peer: int, header: dict[str, Any], parts: Sequence[Any] = ()) -> None:
        text, connection = json.dumps(header).encode(), self._sockets[peer]
        async with self._turns[peer]:
            try:
                for part in filter(len, (len(text).to_bytes(_LENGTH_BYTES) + text, *parts)):
                    await self._loop.sock_sendall(connection, part)
            except asyncio.CancelledError:  # the peer must not take what follows for the rest
                self.failure = CollectiveError(f"a message to rank {peer} was cut short", [peer])
                connection.shutdown(socket.SHUT_WR)
                raise

    async def _end_run(self, run: int, reason: str) -> None:
        for index in reversed(range(len(self._arrived))):
            if self._arrived[index].run <= run:
                self._take(index)
        self._asked.set()
        await self._leave(run, reason)

    async def _leave(self, run: int | None, reason: str) -> None:
        notices = (self._write(peer, {"leaving": reason, "run": run}) for peer in self._sockets)
        await asyncio.gather(*notices, return_exceptions=True)

    async def _receive(self, peers: list[int], tag: int, run: int) -> Message:
        self._waiting.append(_Receive(peers, tag, run, answer := self._loop.create_future()))
        self._asked.set()
        self._match()
        return await answer

    async def _read(self, peer: int) -> None:
        async def exactly(count: int) -> Array:
            room = (data := np.empty(count, np.uint8)).data
            while room:
                if not (got := await self._loop.sock_recv_into(self._sockets[peer], room)):
                    raise ConnectionError
                room = room[got:]
            return data

        reason = f"rank {peer} died"
        try:
            while True:
                while self._is_full(peer):
                    self._asked.clear()
                    await self._asked.wait()
                length = int.from_bytes((await exactly(_LENGTH_BYTES)).data)
                header = json.loads((await exactly(length)).tobytes())
                if "leaving" not in header:
                    parts = [await exactly(size) for size in header["sizes"]]
                    if header["run"] >= self._watch.run:
                        self._arrived.append(Message(peer, header["tag"], header["run"], parts))
                        self._held[peer] += sum(header["sizes"])
                    del parts
                elif header["run"] is None:
                    reason = header["leaving"]
                    break
                else:
                    self._departures[peer] = header["run"], header["leaving"]
                self._match()
        except OSError:
            pass
        except MemoryError:
            reason = f"rank {self._watch.rank} has no memory for a message from rank {peer}"
        except asyncio.CancelledError:
            reason = str(self._failure())
        self._departures[peer] = None, reason
        self._match()

    def _is_full(self, peer: int) -> bool:
        wanted = any(peer in receive.peers for receive in self._waiting)
        return self._held[peer] >= MOST_UNRECEIVED_BYTES and not wanted

    def _match(self) -> None:
        """Answer the receives that can be, in the order in which they were made."""
        for peers, tag, run, answer in self._waiting:
            if answer.done():
                continue
            for index, message in enumerate(self._arrived):
                if message.peer in peers and (message.tag, message.run) == (tag, run):
                    answer.set_result(self._take(index))
                    break
            else:
                reasons = [self._why_gone(peer, run) for peer in peers]
                if all(reasons):
                    answer.set_exception(self._error("recv", "; ".join(map(str, reasons)), peers))
        self._waiting = [receive for receive in self._waiting if not receive.answer.done()]

    def _take(self, index: int) -> Message:
        message = self._arrived.pop(index)
        self._held[message.peer] -= sum(map(len, message.parts))
        return message

    def _why_gone(self, peer: int, run: int) -> str | None:
        ended, reason = self._departures.get(peer, (-1, ""))
        return reason if ended in (None, run) else None


class _Pickler(pickle.Pickler):
    """Pickles tensors and device arrays as NumPy arrays, whose memory is sent where it lies."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:  # or it would arrive so
            return value.copy().__reduce_ex__(5)
        if isinstance(value, type) or not (is_tensor(value) or is_on_device(value)):
            return NotImplemented
        spec, (array,) = unpack(value)
        host = array.to_host() if isinstance(array, DeviceArray) else array
        return _restored, (host, spec.leaves[0][2])


def _restored(array: Array, kind: Kind) -> Any:
    return wrap(DeviceArray.from_host(array) if kind in ON_DEVICE else array, kind)


def _pickled(x: Any) -> list[memoryview]:
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    try:
        _Pickler(stream, 5, buffer_callback=buffers.append).dump(x)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(f"x cannot be sent, as it cannot be pickled: {error}") from None
    return [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
