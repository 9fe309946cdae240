"""`send`, `recv` and `split`."""

import os
import signal
import threading

import numpy as np
import pytest

import mrframe as mr
from mrframe.collective import mailbox
from tests.collective.ranks import TRANSPORTS, caught, on_ranks, processes, rows, same
from tests.support import wait_until

transports = pytest.mark.parametrize("transport", TRANSPORTS)


@transports
def test_what_is_sent_arrives_as_it_was_and_in_order(transport):
    frozen = np.arange(5.0)
    frozen.flags.writeable = False
    arrays = [rows(3, 400_001), rows(4, 5).T, rows(4, 6)[::2, ::3], np.empty((0, 2)), frozen]
    values = [b"ab\0\0", "x", 3, None, 2**80, {"step": (1, 2.5)}]

    def talk(comm):
        if comm.rank == 0:
            for x in (*arrays, *values):
                comm.send(x, 2)
        if comm.rank == 2:
            for array in arrays:
                same(received := comm.recv(0), array)
                assert received.flags.writeable
            for value in values:
                assert (received := comm.recv(0)) == value and type(received) is type(value)

    on_ranks(3, talk, transport)


@transports
def test_every_rank_may_send_first_and_collectives_may_come_between(transport):
    data = rows(3, 2_000_000)

    def shift(comm):
        mine = data[comm.rank].copy()
        comm.send(mine, (comm.rank + 1) % 3, tag=7)
        mine[:] = 0
        comm.send(comm.rank, (comm.rank + 1) % 3)
        assert comm.all_reduce(1) == 3
        assert comm.recv((comm.rank - 1) % 3) == (comm.rank - 1) % 3
        same(comm.recv((comm.rank - 1) % 3, tag=7), data[comm.rank - 1])

    on_ranks(3, shift, transport)


def test_a_sender_that_runs_far_ahead_waits_for_its_receiver(monkeypatch):
    monkeypatch.setattr(mailbox, "MOST_UNRECEIVED_BYTES", 2**20)
    sent = []

    def flood(comm):
        if comm.rank == 0:
            for step in range(8):
                comm.send(np.full(2**20, step), 1)
                sent.append(step)
            return None
        wait_until(lambda: sent and comm._mesh.mailbox._peers[0].held)
        threading.Event().wait(0.2)
        return len(sent), [comm.recv(0)[-1] for _ in range(8)]

    assert on_ranks(2, flood)[1] == (1, list(range(8)))


@transports
def test_a_receive_names_a_sender_that_died_after_giving_its_last_message(transport):
    def talk(comm):
        if comm.rank == 1:
            comm.send("last", 0)
            os.kill(os.getpid(), signal.SIGKILL)
        error = caught(comm.recv, 1, tag=1)
        return str(error), error.ranks, comm.recv(1), str(caught(comm.send, 0, 1))

    with processes(2, talk, transport, timeout=600) as result:
        assert result(0) == ("recv failed: rank 1 died", (1,), "last", "send failed: rank 1 died")


def test_ranks_that_wait_for_each_other_are_named_at_the_timeout():
    both_failed = threading.Barrier(2)

    def wait(comm):
        error = caught(comm.recv, 1 - comm.rank)
        both_failed.wait(60)
        comm._mesh.watch.timeout = 60
        comm.send(comm.rank, 1 - comm.rank)
        return str(error), comm.recv(1 - comm.rank)

    assert on_ranks(2, wait, timeout=0.2)[0] == ("recv failed: rank 1 sent nothing within 0.2 s", 1)


def test_a_send_that_times_out_is_never_taken_for_a_whole_message(monkeypatch):
    monkeypatch.setattr(mailbox, "MOST_UNRECEIVED_BYTES", 0)
    gave_up = threading.Event()

    def talk(comm):
        if comm.rank == 1:
            gave_up.wait(60)
            comm._mesh.watch.timeout = 60
            return caught(comm.recv, 0)
        error = caught(comm.send, np.ones(2**23), 1)
        gave_up.set()
        return str(error), str(caught(comm.send, 1, 1))

    (first, second), received = on_ranks(2, talk, timeout=0.2)
    assert first == "send failed: rank 1 took no message within 0.2 s"
    assert second == "send needs a new group, as a message to rank 1 was cut short"
    assert received.ranks == (0,)


def test_a_receive_from_a_rank_that_has_left_fails_at_once():
    errors = on_ranks(2, lambda comm: comm.rank or str(caught(comm.recv, 1)), timeout=600)
    assert errors[0] == "recv failed: rank 1 has left the group"


def test_bad_arguments():
    def check(comm):
        other = 1 - comm.rank
        assert "from 0 to 1, not 2" in str(caught(comm.send, 1, 2))
        assert "with itself" in str(caught(comm.recv, comm.rank))
        assert "tag must be an integer" in str(caught(comm.recv, other, tag="a"))
        assert "cannot be pickled" in str(caught(comm.send, threading.Lock(), other))
        error = caught(comm.split, 0, key="first" if comm.rank else 0)
        assert "key must be a number" in str(error)

    on_ranks(2, check)


@pytest.mark.parametrize("nodes", ["aaaaa", "aabba"])
def test_split_groups_ranks_by_colour_and_orders_them_by_key(nodes):
    def check(comm):
        part = comm.split(
            ["even", "odd"][comm.rank % 2] if comm.rank != 3 else None, key=-comm.rank
        )
        if part is None:
            return comm.all_reduce(1)
        members = part.all_gather(comm.rank).tolist()
        assert members[part.rank] == comm.rank and part.size == len(members)
        inner = part.split(part.rank > 0)
        return members, part.transport, inner.all_gather(comm.rank).tolist(), comm.all_reduce(1)

    transport = "shm" if nodes == "aaaaa" else "shm+tcp"
    assert on_ranks(5, check, nodes=nodes) == [
        ([4, 2, 0], transport, [2, 0], 5),
        ([1], "shm", [1], 5),
        ([4, 2, 0], transport, [2, 0], 5),
        5,
        ([4, 2, 0], transport, [4], 5),
    ]


def test_a_subgroup_names_a_culprit_in_both_numberings_and_closes_with_its_group():
    def check(comm):
        part = comm.split(comm.rank > 0).split(0)
        error = caught(part.all_reduce, np.ones(1 + comm.rank // 3)) if comm.rank else None
        return part, error

    part, error = on_ranks(4, check)[1]
    assert str(error).endswith("(this subgroup's rank 2: rank 3 of the whole group)")
    assert error.ranks == (2,)
    assert isinstance(caught(part.barrier), mr.CollectiveError)
