"""Groups of real Ray actors."""

import ctypes
import io
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
import pytest
import ray

import mrframe as mr
from mrframe.runtime.ranks import gang
from tests.collective.ranks import caught, rows, same
from tests.collective.test_family import check_all_reduce, check_the_rest
from tests.support import is_running, wait_until

pytestmark = pytest.mark.usefixtures("ray_session")


@pytest.fixture(scope="module")
def group():
    mr.init(workers=2)
    with mr.Group(4) as group:
        yield group


def assert_all_gone(pids):
    wait_until(lambda: not any(map(is_running, pids)))


def family(comm):
    for length in (0, 7, 300_001):
        check_all_reduce(comm, length)
        check_the_rest(comm, length, root=1)
    return comm.rank, comm.size, comm.transport


def test_four_ranks_run_the_family_beside_a_job(group):
    def count():
        pairs = mr.from_items(range(10_000)).map(lambda n: (n % 2, 1))
        return sorted(pairs.reduce_by_key(lambda a, b: a + b).collect())

    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(count)
        assert group.run(family) == [(rank, 4, "shm") for rank in range(4)]
        assert job.result() == [(0, 5000), (1, 5000)]


def test_arguments_go_in_and_state_lasts(group):
    def add(comm, amount, *, function):
        comm.state["total"] = comm.state.get("total", 0) + comm.all_reduce(function(amount))
        return comm.state["total"]

    assert group.run(add, -1, function=abs) == [4] * 4
    assert group.run(add, 2, function=abs) == [12] * 4


def test_what_ranks_print_arrives_while_they_run(group, tmp_path):
    def talk(comm):
        if comm.rank == 2:
            print("waiting")
            wait_until((tmp_path / "heard").exists)
            print("done", end="")

    with redirect_stdout(io.StringIO()) as heard, ThreadPoolExecutor(1) as pool:
        running = pool.submit(group.run, talk)
        wait_until(heard.getvalue)
        (tmp_path / "heard").touch()
        running.result()
    assert heard.getvalue() == "waiting\ndone"


def test_an_exception_comes_home_and_the_group_runs_again_with_its_state(group):
    def fail(comm):
        comm.state["kept"] = comm.rank
        if comm.rank == 1:
            raise KeyError("no such layer")
        comm.state["heard"] = str(caught(comm.barrier))
        comm.barrier()

    with pytest.raises(mr.TaskError, match=r"no such layer.* on rank 1") as failure:
        group.run(fail)
    assert isinstance(failure.value.__cause__, KeyError)
    kept, heard = group.run(lambda c: (c.all_gather(c.state["kept"]), c.state.get("heard")))[0]
    assert kept.tolist() == [0, 1, 2, 3]
    assert heard == "barrier failed: rank 1 raised KeyError: 'no such layer'"


def test_a_rank_that_returns_without_calling_is_named_at_once(group):
    with pytest.raises(mr.CollectiveError, match="rank 1 returned without making") as failure:
        group.run(lambda comm: comm.rank == 1 or comm.all_reduce(1))
    assert failure.value.ranks == (1,)

    def late(comm):  # the others wait, and must not take the last run's farewell for this one's
        time.sleep(0.02 * (comm.rank == 1))
        return comm.all_reduce(1)

    for _ in range(3):
        assert group.run(late) == [4] * 4


def test_a_disagreement_reaches_the_driver_and_the_group_goes_on(group):
    with pytest.raises(mr.CollectiveError, match=r"\(4,\).*rank 3 .*\(5,\)"):
        group.run(lambda comm: comm.all_reduce(np.ones(4 + (comm.rank == 3))))
    variances = group.run(lambda comm: comm.all_reduce(float(comm.rank), mr.Var()))
    assert variances == [pytest.approx(5 / 3)] * 4


def test_what_cannot_travel_is_a_clear_error(group):
    with pytest.raises(mr.UsageError, match="cannot leave the process"):
        group.run(lambda comm: comm)
    with pytest.raises(mr.UsageError, match="cannot send"):
        group.run(lambda comm, lock: None, threading.Lock())


def test_tcp_and_then_a_killed_rank(capsys):
    def die(comm):
        if comm.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        print(caught(comm.all_reduce, 1))

    with mr.Group(3, transport="tcp", timeout=600) as group:
        assert group.run(family) == [(rank, 3, "tcp") for rank in range(3)]
        hosts = group.run(lambda comm: comm._mesh.links[(comm.rank + 1) % 3]._socket.getsockname())
        assert {host for host, _ in hosts} == {"127.0.0.1"}
        pids = group.run(lambda comm: os.getpid())
        with pytest.raises(mr.CollectiveError, match="rank 1 died"):
            group.run(die)
        assert capsys.readouterr().out == "all_reduce failed: rank 1 died\n" * 2
        with pytest.raises(mr.UsageError, match=r"closed \(rank 1 died\)"):
            group.run(family)
        assert_all_gone(pids)


def test_a_stalled_rank_is_named_and_stopped():
    with mr.Group(2, timeout=0.5) as group:
        pids = group.run(lambda comm: os.getpid())
        with pytest.raises(mr.CollectiveError, match=r"rank 1 did not take part within 0\.5 s"):
            group.run(lambda comm: time.sleep(600) if comm.rank else comm.barrier())
        assert_all_gone(pids)


def test_a_rank_that_crashes_leaves_its_prints_and_its_stack(capsys):
    def read_nowhere(comm):
        if comm.rank == 1:
            print("early")
            time.sleep(0.3)
            print("last words", end="")
            ctypes.string_at(0)

    with mr.Group(2) as group:
        group.run(lambda comm: comm.rank and print("an earlier run"))
        with pytest.raises(mr.CollectiveError, match="rank 1 died"):
            group.run(read_nowhere)
    printed = capsys.readouterr()
    assert printed.out == "an earlier run\nearly\nlast words"
    assert "Segmentation fault" in printed.err and "in read_nowhere" in printed.err


@pytest.mark.parametrize(("grace", "saved"), [(0, False), (60, True)])
def test_grace_is_how_long_the_others_have_after_a_failure(grace, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("mrframe.runtime.ranks.group.GRACE_SECONDS", 60 - grace)

    def train(comm):
        if comm.rank == 1:
            raise ValueError("a bad batch")
        caught(comm.barrier)
        time.sleep(1 if saved else 30)
        (tmp_path / "checkpoint").touch()

    with mr.Group(2, grace=grace) as group, pytest.raises(mr.TaskError, match="a bad batch"):
        group.run(train)
    assert (tmp_path / "checkpoint").exists() == saved


def test_messages_and_subgroups_end_with_the_run(group):
    def first(comm):
        comm.state["pair"] = pair = comm.split(comm.rank % 2)
        if comm.rank == 0:
            comm.send("never received", 1)
        comm.barrier()
        if comm.rank == 1:
            return str(caught(comm.recv, 3)), str(caught(pair.barrier))
        return None

    def second(comm):
        if comm.rank == 0:
            comm.send("of this run", 1)
        total = comm.state["pair"].all_reduce(comm.rank) if comm.rank % 2 == 0 else None
        return comm.recv(0) if comm.rank == 1 else total

    assert group.run(first)[1] == (
        "recv failed: rank 3 returned without making this call",
        "barrier failed: rank 1 returned without making this call "
        "(this subgroup's rank 1: rank 3 of the whole group)",
    )
    assert group.run(second) == [2, "of this run", 2, None]


def test_ring_all_reduce():
    stacked = rows(3, (2, 5), np.float32)
    same(mr.ring_all_reduce(stacked), stacked.sum(0))


def test_a_group_that_cannot_be_placed_is_refused_with_the_reason(monkeypatch):
    cpus = ray.cluster_resources()["CPU"]
    with pytest.raises(mr.WorkerError, match=f"Ray has {cpus:g} CPUs .* room for 1$"):
        mr.Group(2, cpus_per_rank=cpus)
    with pytest.raises(mr.WorkerError, match=r"cannot place 100000 ranks, .* MiB of memory"):
        mr.Group(100_000)

    monkeypatch.setattr(gang, "PLACEMENT_SECONDS", 0.5)
    hog = ray.util.placement_group([{"CPU": cpus}])
    try:
        assert hog.wait(120)
        with pytest.raises(mr.WorkerError, match="other work holds all but"):
            mr.Group(1, cpus_per_rank=1)
    finally:
        ray.util.remove_placement_group(hog)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: mr.Group(0), "positive integer, not 0"),
        (lambda: mr.Group(2, timeout=0), "timeout must be"),
        (lambda: mr.Group(2, transport="rdma"), "auto, shm, tcp, not 'rdma'"),
        (lambda: mr.Group(2, device="tpu"), "not 'tpu'"),
        (lambda: mr.Group(2, cpus_per_rank=-1), "cpus_per_rank must be"),
        (lambda: mr.Group(2, grace=-1), "grace must be"),
        (lambda: mr.join_group("g", 2, 2), "from 0 to 1, not 2"),
        (lambda: mr.join_group(None, 0, 2), "name must be a string"),
        (lambda: mr.ring_all_reduce(np.ones((0, 3))), "a row for each rank"),
        (lambda: mr.ring_all_reduce(["a", "b"]), "does not apply"),
    ],
)
def test_bad_arguments(mistake, text):
    with pytest.raises(mr.UsageError, match=text):
        mistake()


def test_joining_from_ones_own_actors():
    @ray.remote(num_cpus=0)
    class Trainer:
        def total(self, name, rank, size, timeout=60):
            try:
                with mr.join_group(name, rank, size, timeout=timeout) as comm:
                    return comm.all_reduce(rank + 1)
            except mr.CollectiveError as error:
                return str(error)

    trainers = [Trainer.remote() for _ in range(2)]

    def totals(*calls):
        return ray.get([t.total.remote(*call) for t, call in zip(trainers, calls, strict=False)])

    assert totals(("g", 0, 2), ("g", 1, 2)) == [3, 3]
    assert totals(("g", 1, 2), ("g", 0, 2)) == [3, 3]  # the name is free again
    assert all("both claim to be rank 0" in text for text in totals(("g", 0, 2), ("g", 0, 2)))
    assert all("size 2" in text and "size 3" in text for text in totals(("g", 0, 2), ("g", 1, 3)))
    assert totals(("alone", 0, 3, 0.2)) == [
        "cannot join group 'alone': ranks 1, 2 did not join in time"
    ]

    ray.kill(desk := ray.get_actor("mrframe-rendezvous"))  # as when the rank that made it dies
    with pytest.raises(ray.exceptions.RayActorError):
        while ray.get(desk.__ray_ready__.remote()):
            time.sleep(0.02)
    assert totals(("g", 0, 2), ("g", 1, 2)) == [3, 3]
    for trainer in trainers:
        ray.kill(trainer)


@pytest.mark.parametrize("first_to_retry", [0, 1])
def test_a_rank_that_is_killed_while_it_joins_does_not_spoil_the_retry(first_to_retry):
    @ray.remote(num_cpus=0)
    class Trainer:
        def total(self, name, rank, size):
            with mr.join_group(name, rank, size) as comm:
                return comm.all_reduce(rank + 1)

        def pid(self):
            return os.getpid()

    def has_arrived(rank):
        def look(desk):
            return "retried" in desk._pending and rank in desk._pending["retried"].present

        return ray.get(ray.get_actor("mrframe-rendezvous").__ray_call__.remote(look))

    victim, *trainers = (Trainer.remote() for _ in range(3))
    assert ray.get(trainers[0].total.remote("to own the rendezvous", 0, 1)) == 1
    pid = ray.get(victim.pid.remote())
    victim.total.remote("retried", 1, 2)
    wait_until(lambda: has_arrived(1))
    os.kill(pid, signal.SIGKILL)
    assert_all_gone([pid])
    totals = [trainers[0].total.remote("retried", first_to_retry, 2)]
    wait_until(lambda: has_arrived(first_to_retry))
    totals.append(trainers[1].total.remote("retried", 1 - first_to_retry, 2))
    assert ray.get(totals) == [3, 3]
    for trainer in trainers:
        ray.kill(trainer)
