"""What crosses the links, who may connect, and what is left behind."""

import os
import pickle
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest

import mrframe as mr
from mrframe.collective import handshake, shm
from mrframe.collective.handshake import Listener, new_secret, shake_hands
from tests.collective.ranks import TRANSPORTS, joiner, on_ranks, outboxes, processes


def ring(comm, length):
    comm.all_reduce(np.ones(length, np.float32), algorithm="ring")


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("size", [2, 3, 5, 8])
def test_the_ring_takes_2p_minus_2_steps_to_the_next_rank_only(size, transport):
    def count(comm):
        sent, comm._mesh.programs = [], None  # a program would not call `send`
        for peer, link in comm._mesh.links.items():

            def send(data, peer=peer, send=link.send):
                sent.append((peer, data.nbytes))
                return send(data)

            link.send = send
        ring(comm, 1000 * size)
        return sent

    for rank, sent in enumerate(on_ranks(size, count, transport)):
        assert sent == [((rank + 1) % size, 4000)] * 2 * (size - 1)


def bytes_received(connection):
    """As the kernel counts them: Linux's tcp_info.tcpi_bytes_received."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
    return int.from_bytes(info[128:], "little")


def test_the_kernel_counts_the_rings_bytes_and_no_more():
    size, length = 5, 5 * 300_001
    join = joiner(size, "tcp")

    def counters():
        return np.array(
            [
                [bytes_received(c._mesh.links[p]._socket) if p != c.rank else 0 for c in comms]
                for p in range(size)
            ]
        )

    with ThreadPoolExecutor(size) as pool, ExitStack() as stack:
        comms = [stack.enter_context(comm) for comm in pool.map(join, range(size))]
        before = counters()
        list(pool.map(ring, comms, [length] * size))
        crossed = counters() - before

    def to_rank_ahead(distance):
        return np.roll(np.eye(size, dtype=int), distance, axis=1)

    agreement = 8 * sum(map(to_rank_ahead, [1, 2, 4]))
    data = to_rank_ahead(1) * (2 * (size - 1) * 4 * length // size)
    np.testing.assert_array_equal(crossed, data + agreement)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_callers_without_the_secret_get_nothing_and_hold_nobody_up(transport, tmp_path):
    join = joiner(2, transport)
    door = join.listeners[0].address
    silence = [b""] * (handshake._MOST_STRANGERS + 10)
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        strangers = []
        for said in [*silence, b"half", bytes(32), pickle.dumps(Trap(tmp_path / "sprung"))]:
            purpose = "local" if transport == "shm" else "data"
            strangers.append(stack.enter_context(handshake._dial(door, purpose, door.host, 60)))
            strangers[-1].sendall(said)
        comms = [stack.enter_context(comm) for comm in pool.map(join, range(2))]
        assert list(pool.map(lambda comm: comm.all_reduce(1), comms)) == [2, 2]
        for stranger in strangers:
            try:
                assert stranger.recv(1) == b""
            except ConnectionResetError:
                continue
        # The doors are shut once all are in. To knock would not tell: the port may be another's.
        assert [socket_.fileno() for socket_ in join.listeners[0].sockets] == [-1, -1]
    assert not (tmp_path / "sprung").exists()


def test_ranks_with_different_secrets_do_not_connect():
    listeners = [Listener("node", "127.0.0.1") for _ in range(2)]
    addresses = [listener.address for listener in listeners]

    def connect(rank):
        with pytest.raises(mr.CollectiveError) as failure:
            shake_hands(listeners[rank], rank, addresses, [(1 - rank, "data")], new_secret(), 0.5)
        listeners[rank].close()
        return failure.value.ranks

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(connect, range(2))) == [(1,), (0,)]


def test_a_listener_that_cannot_prove_the_secret_is_refused():
    real, impostor = (Listener("node", "127.0.0.1") for _ in range(2))
    assert real.sockets[0].getsockname()[0] == "127.0.0.1"
    with ThreadPoolExecutor(1) as pool:
        addresses = [impostor.address, real.address]
        dialling = pool.submit(shake_hands, real, 1, addresses, [(0, "data")], new_secret(), 60)
        with impostor.sockets[0].accept()[0] as caller:
            caller.sendall(caller.recv(32))  # its own proof, sent back
            assert "did not prove the group's secret" in str(dialling.exception())
    real.close()
    impostor.close()


def test_shared_memory_cannot_span_nodes():
    with pytest.raises(mr.UsageError, match="needs one node, but the ranks are on 2"):
        on_ranks(2, lambda comm: None, "shm", nodes="ab")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_segments_are_private_have_no_name_and_go_with_their_group():
    def count(comm):
        comm.barrier()
        mapped = outboxes()
        comm.barrier()
        return comm, mapped

    with os.fdopen(shm.new_segment()) as segment:
        status = os.fstat(segment.fileno())
    assert stat.S_IMODE(status.st_mode) == 0o600 and status.st_nlink == 0
    assert status.st_dev != Path("/dev/shm").stat().st_dev

    def alone(_):
        mapped, descriptors = outboxes(), psutil.Process().num_fds()
        _kept, during = zip(*on_ranks(3, count), strict=True)
        left = outboxes() - mapped, psutil.Process().num_fds() - descriptors
        return [number - mapped for number in during], left

    with processes(1, alone, "auto") as result:  # away from Ray's threads, which open sockets
        assert result(0) == ([9, 9, 9], (0, 0))
