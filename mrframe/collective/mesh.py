"""Connect a rank to all the others: by shared memory within a node, and by TCP between nodes."""

import hmac
import os
import socket
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective import cost, programs, shm, tcp
from mrframe.collective.errors import CollectiveError
from mrframe.collective.executor import SEGMENT_BYTES, Link
from mrframe.collective.handshake import LOCAL, REMOTE, Address, Channel, Listener, shake_hands
from mrframe.collective.layouts import LayoutReader
from mrframe.collective.mailbox import Mailbox
from mrframe.collective.pickled import pickled_links
from mrframe.collective.watchdog import Watchdog
from mrframe.errors import UsageError
from mrframe.kernels.compiling.jit import entry_point

TRANSPORTS = ("auto", "shm", "tcp")
# Connecting may have to wait for a peer that is still compiling, however short the timeout is.
LEAST_TIME_TO_CONNECT = 30.0
LONGEST_SOCKET_TIMEOUT = 86_400.0
# About 10 us of looking, which most waits end within, unless the peer needs this core to go on.
_TRIES = 500

_open: "weakref.WeakSet[Mesh]" = weakref.WeakSet()


def check_options(timeout: object, transport: object) -> None:
    if not isinstance(timeout, Real) or not float(timeout) > 0:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if transport not in TRANSPORTS:
        raise UsageError(f"transport must be one of {', '.join(TRANSPORTS)}, not {transport!r}")


def time_to_connect(timeout: float) -> float:
    """How long ranks with this timeout wait for one another while they connect."""
    return min(max(timeout, LEAST_TIME_TO_CONNECT), LONGEST_SOCKET_TIMEOUT)


class Mesh:
    """One rank's links to all its peers, and the watchdog that monitors them.

    Besides messages, a link carries *signals*: integers below 2**55, at most two of them unread.
    """

    def __init__(
        self,
        listener: Listener,
        rank: int,
        addresses: Sequence[Address],
        secret: bytes,
        *,
        timeout: float,
        transport: str,
    ) -> None:
        """Connect to every rank, as they do the same. The listener is closed afterwards."""
        self.rank, self.size = rank, len(addresses)
        self.address, self.secret, self.asked_transport = addresses[rank], secret, transport
        nodes: dict[str, list[int]] = {}
        for member, address in enumerate(addresses):
            nodes.setdefault(address.node, []).append(member)
        self.topology = cost.Topology(
            list(nodes.values()), cost.TCP if transport == "tcp" else cost.SHM
        )
        here = nodes[addresses[rank].node]
        near = [] if transport == "tcp" else [peer for peer in here if peer != rank]
        far = [peer for peer in range(self.size) if peer != rank and peer not in near]
        by_memory = transport != "tcp" and (len(nodes) < self.size or self.size == 1)
        self.transport = "tcp" if not by_memory else "shm" if len(nodes) == 1 else "shm+tcp"
        channels: list[Channel] = [(peer, purpose) for peer in near for purpose in LOCAL]
        channels += [(peer, purpose) for peer in far for purpose in REMOTE]
        patience = time_to_connect(timeout)
        # Either every rank runs programs or none does: only a program collects a program's replies.
        runs_programs = bool(near) and not far

        # Numba starts up with its first kernel. Now is better than while a peer's timeout runs.
        self.layouts, self.table = LayoutReader(), programs.AddressTable()
        for function in shm.COMPILED if near else ():
            entry_point(function)
        if runs_programs:
            entry_point(programs.interpret)

        with ExitStack() as on_failure:
            try:
                if transport == "shm" and len(nodes) > 1:
                    raise UsageError(
                        f"transport 'shm' needs one node, but the ranks are on {len(nodes)}"
                    )
                sockets = shake_hands(listener, rank, addresses, channels, secret, patience)
            finally:
                listener.close()
            for connection in sockets.values():
                on_failure.enter_context(connection)
            outboxes = _share_outboxes(rank, {peer: sockets[peer, "local"] for peer in near})
            self._sockets = on_failure.pop_all()

        def sockets_for(*purposes: str) -> dict[int, socket.socket]:
            return {peer: one for (peer, purpose), one in sockets.items() if purpose in purposes}

        self.watch = watch = Watchdog(rank, sockets_for("local", "line"), float(timeout))
        self.mailbox = Mailbox(sockets_for("local mail", "mail"), watch)
        tries = 1 if len(here) > _cores() else _TRIES
        shared = {p: shm.ShmLink(p, outboxes[rank], outboxes[p], watch, tries) for p in near}
        self.links: dict[int, shm.ShmLink | tcp.TcpLink] = {**shared}
        self.programs = None
        if runs_programs:
            self.programs = programs.ProgramRunner(shared, self.table, watch, tries)
        landing = np.empty(SEGMENT_BYTES, np.uint8)  # shared: a rank borrows one message at a time
        for peer in far:
            self.links[peer] = tcp.TcpLink(peer, sockets[peer, "data"], watch, landing)
        self._object_links = pickled_links(self.links)
        # Also at exit, so that a rank which simply ends is not taken for one that died.
        self._hang_up = weakref.finalize(self, _hang_up, watch, self.mailbox, self._sockets)
        _open.add(self)

    def checked_rank(self, rank: object, name: str = "root") -> int:
        if not isinstance(rank, int | np.integer) or not 0 <= rank < self.size:
            raise UsageError(f"{name} must be a rank from 0 to {self.size - 1}, not {rank!r}")
        return int(rank)

    def checked_peer(self, rank: object) -> int:
        if (peer := self.checked_rank(rank, "the peer")) == self.rank:
            raise UsageError(f"rank {peer} cannot exchange messages with itself")
        return peer

    def subgroup(self, listener: Listener, addresses: Mapping[int, Address]) -> "Mesh":
        """Connect some of the ranks anew, numbered in the order of `addresses`."""
        # Listeners' paths are random, so this secret serves once. It never crosses the network.
        secret = hmac.digest(self.secret, repr(list(addresses.values())).encode(), "sha256")
        rank, watch = list(addresses).index(self.rank), self.watch
        options: dict[str, Any] = {"timeout": watch.timeout, "transport": self.asked_transport}
        mesh = Mesh(listener, rank, list(addresses.values()), secret, **options)
        mesh.watch.members = [watch.members[r] if watch.members else r for r in addresses]
        return mesh

    def links_for(self, array: NDArray[Any]) -> Mapping[int, Link]:
        return self._object_links if array.dtype.hasobject else self.links

    def close(self) -> None:
        self._hang_up()
        self.programs = None
        self.links.clear()  # which unmaps the outboxes


def _hang_up(watch: Watchdog, mailbox: Mailbox, sockets: ExitStack) -> None:
    watch.leave(f"rank {watch.rank} has left the group", [watch.rank])
    mailbox.close()
    sockets.close()


def _share_outboxes(rank: int, peers: dict[int, socket.socket]) -> dict[int, shm.Outbox]:
    if not peers:
        return {}
    peer = rank
    try:
        with ExitStack() as descriptors:
            mine = shm.new_segment()
            descriptors.callback(os.close, mine)
            outboxes = {rank: shm.Outbox(mine)}
            for peer in peers:
                # Pair by pair: a user may have only so many descriptors in flight.
                socket.send_fds(peers[peer], [b"."], [mine])
                if not (theirs := socket.recv_fds(peers[peer], 1, 1)[1]):
                    raise ConnectionError("it hung up, or this process is out of descriptors")
                descriptors.callback(os.close, theirs[0])
                outboxes[peer] = shm.Outbox(theirs[0])
    except OSError as error:
        message = f"rank {rank} cannot share memory with rank {peer}: {error}"
        raise CollectiveError(message, [peer]) from error
    return outboxes


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _disown() -> None:
    """Close the meshes in a forked child (a data loader, say), whose sockets would hide a death."""
    for mesh in _open:
        mesh.watch.failure = CollectiveError("this process is a fork of the rank that joined")
        mesh.close()


os.register_at_fork(after_in_child=_disown)
