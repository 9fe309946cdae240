"""Connect the ranks of a torch process group, which exchange their addresses through its store."""

import json
import os
import socket
import threading
from contextlib import suppress
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from torch import distributed

from mrframe.collective.communicator import Communicator
from mrframe.collective.errors import CollectiveError, name_ranks
from mrframe.collective.handshake import Address, Listener, new_secret
from mrframe.collective.mesh import (
    LEAST_TIME_TO_CONNECT,
    LONGEST_SOCKET_TIMEOUT,
    Mesh,
    time_to_connect,
)
from mrframe.errors import UsageError
from mrframe.torch.process_group import NAME, ProcessGroup

_adopting = threading.local()  # its `comm` is what the group that torch is about to create wraps


def create(group: Any) -> ProcessGroup:
    """The process group that torch describes with a store, a rank, a size and a timeout."""
    if (given := getattr(_adopting, "comm", None)) is not None:
        return ProcessGroup(given, owned=False)
    world = distributed.group.WORLD if distributed.is_initialized() else None
    rendezvous = _StoreRendezvous(group)
    comm = (
        rendezvous.connect_subgroup(world.comm)
        if isinstance(world, ProcessGroup)
        else rendezvous.connect()
    )
    return ProcessGroup(comm, owned=True)


def adopt(comm: Communicator) -> None:
    if not isinstance(comm, Communicator):
        raise UsageError(f"init_process_group takes a rank's Communicator, not {comm!r}")
    if distributed.is_initialized():
        if not isinstance(world := distributed.group.WORLD, ProcessGroup) or world.owned:
            raise UsageError("torch already has a default process group: destroy it first")
        if world.comm is comm:
            return
        distributed.destroy_process_group()  # of connections that a failed run left broken

    # The group needs no store, but torch does, for the subgroups of any backend.
    host, port, options = comm._mesh.address.host, 0, {}
    timeout = timedelta(seconds=time_to_connect(comm._mesh.watch.timeout))
    if comm.rank == 0:
        server = socket.create_server((host, 0), family=_family(host))
        port, options = server.getsockname()[1], {"master_listen_fd": server.detach()}
    host, port = comm._share((host, port), "init_process_group")[0]
    store = distributed.TCPStore(
        host, port, comm.size, comm.rank == 0, timeout, wait_for_workers=False, **options
    )
    comm.barrier()  # or rank 0 might close the store before another has reached it
    _adopting.comm = comm
    try:
        distributed.init_process_group(NAME, store=store, rank=comm.rank, world_size=comm.size)
    finally:
        _adopting.comm = None


def communicator_of(group: Any) -> Communicator:
    group = distributed.group.WORLD if group is None else group
    if not isinstance(group, ProcessGroup):
        raise UsageError(f"this rank has no such process group with the {NAME!r} backend")
    return group.comm


class _StoreRendezvous:
    """One rank's part in forming one group."""

    def __init__(self, group: Any) -> None:
        self._store, self._timeout = group.store, group.timeout
        self._rank, self._size = group.group_rank, group.group_size
        self._members = list(group.global_ranks_in_group)
        # A store may outlive a group, and still hold the addresses of an earlier one of this name.
        restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        joins = self._store.add(f"{NAME}/{restart}/joins/{self._rank}", 1)
        self._prefix = f"{NAME}/{restart}/{joins}"

    def connect(self) -> Communicator:
        node = _node()
        alone = set(self._exchange("node", node)) == {node}
        listener = Listener(node, "127.0.0.1" if alone else _host())
        try:
            offers = self._exchange("address", (listener.address, new_secret().hex()))
            addresses, secret = (
                [Address(*offer[0]) for offer in offers],
                bytes.fromhex(offers[0][1]),
            )
            seconds = self._timeout.total_seconds()
            mesh = Mesh(listener, self._rank, addresses, secret, timeout=seconds, transport="auto")
        finally:
            listener.close()
        mesh.watch.members = self._members
        return Communicator(mesh)

    def connect_subgroup(self, world: Communicator) -> Communicator:
        if self._timeout == distributed.constants.default_pg_timeout:
            self._timeout = timedelta(
                seconds=min(world._mesh.watch.timeout, LONGEST_SOCKET_TIMEOUT)
            )
        listener = Listener(*world._mesh.address[:2])
        try:
            addresses = [Address(*one) for one in self._exchange("address", listener.address)]
            comm = world._subgroup(listener, dict(zip(self._members, addresses, strict=True)))
        finally:
            listener.close()
        comm._mesh.watch.timeout = self._timeout.total_seconds()
        return comm

    def _exchange(self, what: str, value: Any) -> list[Any]:
        keys = [f"{self._prefix}/{what}/{rank}" for rank in range(self._size)]
        patience = max(self._timeout, timedelta(seconds=LEAST_TIME_TO_CONNECT))
        try:
            self._store.set(keys[self._rank], json.dumps(value))
            self._store.wait(keys, patience)
            return [json.loads(self._store.get(key)) for key in keys]
        except RuntimeError as error:
            with suppress(RuntimeError):
                places = [rank for rank, key in enumerate(keys) if not self._store.check([key])]
                if absent := [self._members[rank] if self._members else rank for rank in places]:
                    late = (
                        f"{name_ranks(absent)} did not join within {patience.total_seconds():g} s"
                    )
                    raise CollectiveError(late, absent) from error
            raise CollectiveError(f"the ranks cannot meet in torch's store: {error}") from error


def _node() -> str:
    """A name that ranks have in common if they can share memory: its host and network namespace."""
    node = socket.gethostname()
    with suppress(OSError):
        node += Path("/proc/sys/kernel/random/boot_id").read_text()
        node += str(Path("/proc/self/ns/net").readlink())
    return node


def _host() -> str:
    """The address at which other nodes reach this one: that of its route to the first rank."""
    if host := os.environ.get("MRFRAME_HOST"):
        return host
    first = os.environ.get("MASTER_ADDR") or socket.gethostname()
    try:
        with socket.socket(_family(first), socket.SOCK_DGRAM) as probe:
            probe.connect((first, 9))  # which sends nothing
            host = str(probe.getsockname()[0])
    except OSError as error:
        raise CollectiveError(f"no route to {first} ({error}): set MRFRAME_HOST") from error
    if ip_address(host).is_loopback:
        raise CollectiveError(f"other nodes cannot reach this one at {host}: set MRFRAME_HOST")
    return host


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
