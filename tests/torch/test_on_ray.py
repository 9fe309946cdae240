"""The backend inside a Group and under Ray Train, and the training job."""

import os
import signal

import pytest
import ray.train.torch
import torch
from torch import distributed as dist

import mrframe as mr
import mrframe.torch
from jobs import ddp_training
from mrframe.runtime import session
from tests.collective.ranks import caught

pytestmark = pytest.mark.usefixtures("ray_session")


def total(comm):
    mrframe.torch.init_process_group(comm)
    assert mrframe.torch.communicator() is comm and dist.get_backend() == "mrframe"
    x = torch.tensor([comm.rank + 1.0])
    for group in (None, dist.new_group([0, 1]), dist.new_group([0, 1], backend="gloo")):
        dist.all_reduce(x, group=group)
    return x.item()


def test_a_group_is_a_process_group_from_run_to_run_and_after_a_failure():
    def leave_early(comm):
        mrframe.torch.init_process_group(comm)
        pair = dist.new_group([0, 1])
        if comm.rank == 0:
            dist.barrier(pair)

    def break_the_links(comm):
        comm.rank or dist.barrier()

    def destroy(comm):
        dist.destroy_process_group()
        assert "no such process group" in str(caught(mrframe.torch.communicator))
        return comm.all_reduce(1)

    with mr.Group(2) as group:
        assert group.run(total) == group.run(total) == [12, 12]
        for mistake in (leave_early, break_the_links):
            with pytest.raises(mr.CollectiveError, match="rank 1 returned without making"):
                group.run(mistake)
            assert group.run(total) == [12, 12]
        assert group.run(destroy) == [2, 2]
        assert group.run(total) == [12, 12]


def test_ray_train_needs_only_the_backends_name(tmp_path):
    def train():
        model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1, bias=False))
        model(torch.tensor([dist.get_rank() + 1.0])).backward()
        outcome = dist.get_backend(), next(model.parameters()).grad.item()
        (tmp_path / f"rank-{dist.get_rank()}").write_text(repr(outcome))

    session.ensure_ray()  # so that Ray is mrframe's quiet one
    ray.train.torch.TorchTrainer(
        train,
        torch_config=ray.train.torch.TorchConfig(backend="mrframe"),
        scaling_config=ray.train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.01}),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path)),
    ).fit()
    assert [path.read_text() for path in tmp_path.glob("rank-*")] == ["('mrframe', 1.5)"] * 2


def test_the_job_resumes_after_a_kill_and_ends_with_the_same_weights(tmp_path, monkeypatch, capsys):
    frame = mr.from_numpy(ddp_training.circle(2 * 128 * 10 + 1))
    undisturbed = ddp_training.fit(frame, "label", 2, 4, tmp_path / "undisturbed.pt")
    epochs = capsys.readouterr().out.splitlines()
    right, rows = (int(n.replace(",", "")) for n in epochs[-1].split()[-4:-1:2])
    assert rows == 2561 and right > 0.85 * rows

    class Fatal:
        """A shard that kills the rank that reads it, once, in the middle of the third epoch."""

        def __init__(self, shard):
            self.shard = shard

        def batches(self, rows, **options):
            for step, batch in enumerate(self.shard.batches(rows, **options)):
                if (options["shuffle"], step) == (3, 5) and not (tmp_path / "killed").exists():
                    (tmp_path / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                yield batch

    shards = mr.Frame.shards
    monkeypatch.setattr(mr.Frame, "shards", lambda *args: [(s := shards(*args))[0], Fatal(s[1])])
    resumed = ddp_training.fit(frame, "label", 2, 4, tmp_path / "resumed.pt")
    interruption = ["rank 1 died", "resuming after epoch 2"]
    assert capsys.readouterr().out.splitlines() == epochs[:2] + interruption + epochs[2:]
    torch.testing.assert_close(resumed, undisturbed, rtol=0, atol=0)
