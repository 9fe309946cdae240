import os
import signal

import numpy as np
import pytest

import mrframe as mr
from jobs import gradient_all_reduce as job

DATA = job.circle(1001)  # which three ranks cannot share equally
X, Y = np.column_stack([DATA["a"], DATA["b"]]), DATA["label"]


def test_the_gradients_are_the_slopes_of_the_loss():
    model = job.new_model(2)
    for name, weights in model.items():
        nudge = 1e-6 * np.random.default_rng(0).standard_normal(weights.shape)
        up, down = (
            job.gradients(model | {name: weights + d}, X, Y)["loss"] for d in (nudge, -nudge)
        )
        slope = np.sum(job.gradients(model, X, Y)[name] * nudge)
        assert (up - down)[0] / 2 == pytest.approx(slope, rel=1e-5)


def test_training_survives_a_kill_and_matches_one_process(
    ray_session, tmp_path, monkeypatch, capsys
):
    train, steps = job.train, 200

    def train_and_die_once(comm, *arguments):
        all_reduce, calls = comm.all_reduce, iter(range(steps))

        def doomed(*args, **kwargs):
            if comm.rank == 1 and next(calls) == 70 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return all_reduce(*args, **kwargs)

        comm.all_reduce = doomed
        return train(comm, *arguments)

    monkeypatch.setattr(job, "train", train_and_die_once)
    trained = job.fit(mr.from_numpy(DATA), "label", 3, steps, tmp_path / "model.npz")

    output = capsys.readouterr().out.splitlines()
    assert output[1:3] == ["rank 1 died", "resuming after step 50"]
    assert [line.split(":")[0] for line in output if "loss" in line] == [
        f"step {step}" for step in (50, 100, 150, 200)
    ]
    alone = job.new_model(2)
    for _ in range(steps):
        slopes = job.gradients(alone, X, Y)
        alone = {name: weights - job.RATE * slopes[name] for name, weights in alone.items()}
    for name in alone:
        np.testing.assert_allclose(trained[name], alone[name], rtol=1e-9, atol=1e-12)
    assert slopes["loss"] < 0.25  # a coin would score 0.69
