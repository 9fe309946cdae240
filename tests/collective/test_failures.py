"""Ranks that die, leave or stall, as real processes."""

import os
import select
import signal
import socket
import threading
import time
from itertools import chain, repeat

import numpy as np
import pytest

import mrframe as mr
from mrframe.collective import watchdog
from tests.collective.ranks import TRANSPORTS, caught, hear_out, on_ranks, outboxes, processes
from tests.support import wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("transport", TRANSPORTS),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
LENGTH = 1_000_000


def reduce_until_it_fails(comm):
    x = np.zeros(LENGTH, np.float32)
    for _ in range(100_000):
        try:
            comm.all_reduce(x, out=x, algorithm="ring")
        except mr.CollectiveError as error:
            return error, caught(comm.barrier)
    raise AssertionError("nothing failed")


def assert_named(result, ranks, text):
    for rank in ranks:
        error, next_error = result(rank)
        assert error.ranks == next_error.ranks == (1,)
        assert str(error) == f"all_reduce failed: {text}"
        assert str(next_error) == f"barrier needs a new group, as {text}"


def signal_itself_soon(comm, number):
    """Rank 1 gets the signal at no particular point of a call."""
    if comm.rank == 1:
        comm.all_reduce(np.zeros(LENGTH, np.float32), algorithm="ring")  # the others are under way
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), number))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
    return reduce_until_it_fails(comm)


def test_a_killed_rank_is_named_to_all_and_not_by_timeout(transport):
    def run(comm):
        return signal_itself_soon(comm, signal.SIGKILL)

    with processes(5, run, transport, timeout=600) as result:
        assert_named(result, [0, 2, 3, 4], "rank 1 died")


def test_a_frozen_rank_is_named_even_by_those_who_wait_for_another(transport):
    def run(comm):
        if comm.rank == 1:
            comm._mesh.watch.timeout = 600
        hear_out(comm, [0, 2, 3, 4])
        return signal_itself_soon(comm, signal.SIGSTOP)

    with processes(5, run, transport, timeout=0.6) as result:
        assert_named(result, [0, 2, 3, 4], "rank 1 did not take part within 0.6 s")


def test_a_death_is_noticed_while_waiting_for_a_busy_rank(transport):
    def run(comm):
        if comm.rank == 1:
            os._exit(1)
        return time.sleep(600) if comm.rank == 2 else reduce_until_it_fails(comm)

    with processes(3, run, transport, timeout=600) as result:
        assert_named(result, [0], "rank 1 died")


def test_a_forked_child_neither_hides_its_parents_death_nor_holds_its_memory(transport, tmp_path):
    def run(comm):
        if comm.rank == 0:
            return reduce_until_it_fails(comm)
        if child := os.fork():
            (tmp_path / "child").write_text(str(child))
        else:
            time.sleep(600)
        os._exit(1)

    with processes(2, run, transport, timeout=600) as result:
        try:
            assert_named(result, [0], "rank 1 died")
            process = (tmp_path / "child").read_text()
            wait_until(lambda: outboxes(process) <= outboxes())
        finally:
            os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)


def test_a_rank_that_never_calls_is_named_and_the_wait_is_spent_asleep(transport):
    def run(comm):
        if comm.rank == 1:
            time.sleep(600)
        hear_out(comm, [0, 2])
        started = time.process_time()
        return caught(comm.barrier), time.process_time() - started

    with processes(3, run, transport, timeout=0.6) as result:
        for error, busy in map(result, [0, 2]):
            assert str(error) == "barrier failed: rank 1 did not take part within 0.6 s"
            assert busy < 0.2  # seconds of CPU, which a loaded machine does not add to


def test_a_slow_rank_may_come_after_the_roll_call(transport, monkeypatch):
    clock = chain([0], repeat(59.9))  # stops between the roll call and the timeout
    monkeypatch.setattr(watchdog, "monotonic", lambda: next(clock))

    def run(comm):
        if comm.rank == 1:
            line, arrived = comm._mesh.watch._controls[0], select.poll()
            arrived.register(line, select.POLLIN)
            assert arrived.poll(60_000) and b"roll_call" in line.recv(99, socket.MSG_PEEK)
        return comm.all_reduce(1)

    assert on_ranks(2, run, transport, timeout=60) == [2, 2]


def test_leaving_troubles_only_the_calls_that_come_after(transport):
    def run(comm):
        if comm.rank == 1:
            return comm.gather(1, root=2)
        comm.gather(1, root=2)
        return str(caught(comm.barrier))

    left = "barrier failed: rank 1 has left the group"
    for _ in range(10):
        assert on_ranks(4, run, transport) == [left, None, left, left]


def test_an_exception_in_the_middle_of_a_call_reaches_the_others(transport):
    def run(comm):
        reciprocals = mr.Monoid(0, lambda a, b: a + b, lift=lambda x: 1 / x)
        if comm.rank == 1:
            with pytest.raises(ZeroDivisionError):
                comm.all_reduce(0, reciprocals)
        return str(caught(comm.all_reduce, 1, reciprocals))

    for text in on_ranks(3, run, transport):
        assert text.endswith("rank 1 raised ZeroDivisionError: division by zero")


def test_a_link_that_loses_data_ends_the_call_at_the_timeout(transport):
    def run(comm):
        comm._mesh.programs = None  # which would not call `send`
        comm._mesh.links[1 - comm.rank].send = lambda data: False
        hear_out(comm, [0, 1])
        return str(caught(comm.all_reduce, 1))

    for text in on_ranks(2, run, transport, timeout=0.3):
        assert "nothing from rank" in text


def test_a_connection_that_closes_is_an_error(transport):
    noticed = threading.Event()

    def run(comm):
        if comm.rank == 1:
            lines = comm._mesh.watch._controls
            link = lines[0] if transport == "shm" else comm._mesh.links[0]._socket
            link.shutdown(socket.SHUT_RDWR)
            assert noticed.wait(60)  # or shared memory might carry the call without the line
        error = caught(comm.all_reduce, 1)
        noticed.set()
        return error

    assert all(isinstance(error, mr.CollectiveError) for error in on_ranks(2, run, transport))
