"""A mismatch, a stall or a death is named, and nothing hangs."""

import subprocess
import sys
from datetime import timedelta

import pytest
from torch import distributed as dist

import mrframe as mr
import mrframe.torch
from tests.support import environment, python, script
from tests.torch import promises
from tests.torch.launch import QUIET, free_port, results_of, torchrun


@pytest.fixture(scope="module")
def by_rank(tmp_path_factory):
    return results_of(promises, "mrframe", 3, tmp_path_factory.mktemp("results"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("shapes_differ", "(4,)); rank 2 called all_reduce(x: float32 (5,))"),
        ("calls_differ", "rank 0 called barrier(); ranks 1, 2 called broadcast("),
        (
            "one_rank_errs",
            "item 1 of the list is torch.float32 (3,), but the tensor is torch.float32",
        ),
        ("splits_differ", "but the result has"),
        ("mean_of_integers", "ReduceOp.AVG takes floats"),
        ("booleans_among_integers", "op 'sum' does not apply to bool"),
        ("backends_are_mixed", "cannot hand cpu tensors to gloo"),
        ("ddp_is_out_of_step", "rank 1 called barrier()"),
    ],
)
def test_every_rank_is_told_of_a_mismatch(by_rank, name, text):
    for results in by_rank:
        assert isinstance(results[name], str) and text in results[name]


def test_a_message_of_another_size_is_refused(by_rank):
    assert by_rank[0]["message_differs"] == (
        "ranks disagree: rank 2 sent torch.float32 (3,), but recv was given torch.float32 (2,)"
    )


def test_a_subgroup_names_a_rank_as_torch_numbers_it(by_rank):
    assert by_rank[0]["a_rank_of_a_subgroup_stalls"] == (
        "all_reduce failed: rank 1 did not take part within 0.5 s "
        "(this subgroup's rank 1: rank 2 of the whole group)"
    )


def test_a_call_may_have_a_timeout_of_its_own(by_rank):
    assert "did not take part within 0.3 s" in by_rank[0]["a_call_has_its_own_timeout"]


def test_a_checkpoint_is_saved_in_the_background(by_rank):
    assert [one["a_checkpoint_is_saved_in_the_background"] for one in by_rank] == [[0, 1, 2]] * 3


def test_an_accumulator_is_merged_over_the_process_group(by_rank):
    assert [results["metrics"] for results in by_rank] == [{"n": 3, "most": 2.0}] * 3


DYING = """
    import os, signal, sys, torch
    from torch import distributed as dist
    import mrframe.torch
    from mrframe.torch import rendezvous

    if sys.argv[1] == "tcp":
        rendezvous._node = lambda: os.environ["RANK"]
    dist.init_process_group("mrframe")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    print(mrframe.torch.communicator().transport)
    for step in range(3):
        loss = model(torch.ones(2)).sum()
        if step == 2 and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()
"""


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_ddp_names_a_dead_rank_long_before_torchs_timeout(transport, tmp_path):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    place |= QUIET | {"MRFRAME_HOST": "127.0.0.1"}
    path = script(tmp_path, DYING)
    with subprocess.Popen(
        [sys.executable, path, transport], env=environment(place | {"RANK": "1"})
    ):
        survivor = python(path, transport, env=place | {"RANK": "0"})
    assert survivor.stdout == f"{transport}\n"
    assert "all_reduce failed: rank 1 died" in survivor.stderr


def test_ranks_meet_again_after_a_restart_and_after_destroying_their_group(tmp_path):
    program = """
        import os, torch
        from torch import distributed as dist

        for _ in range(2):
            dist.init_process_group("mrframe")  # which torch knows of without the import
            dist.all_reduce(x := torch.ones(1))
            dist.destroy_process_group()
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            os._exit(1)
        os.write(1, f"{x.item()}\\n".encode())
    """
    assert torchrun(2, script(tmp_path, program), restarts=1) == "2.0\n2.0\n"


def test_a_rank_that_never_joins_is_named(monkeypatch):
    monkeypatch.setattr("mrframe.torch.rendezvous.LEAST_TIME_TO_CONNECT", 0)
    place = {"store": dist.HashStore(), "rank": 1, "world_size": 3}
    with pytest.raises(mr.CollectiveError, match=r"ranks 0, 2 did not join within 0\.1 s"):
        dist.init_process_group("mrframe", timeout=timedelta(seconds=0.1), **place)


def test_neither_library_loads_the_other_until_it_is_used():
    ours = "import mrframe as mr, sys; mr.Group, mr.Accumulator; print('torch' in sys.modules)"
    theirs = "import torch, sys; print('numba' in sys.modules, 'pyarrow' in sys.modules)"
    assert python("-c", ours).stdout == "False\n"
    assert python("-c", theirs).stdout == "False False\n"
