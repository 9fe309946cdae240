"""Data-parallel training: a small neural network, its gradients averaged by all-reduce.

    python jobs/gradient_all_reduce.py [DATA.parquet --label COLUMN] [--ranks 4] [--steps 300]
                                       [--device cuda]

Each rank reads its own shard of the rows and takes the gradient over it. The mean of those,
weighted by the shards' sizes, is the gradient over all the rows, so the weights are those that one
process would reach. If a rank dies, a new group carries on from the last checkpoint.

With `--device cuda` the rows, the weights and the gradients stay on the GPUs between checkpoints.
"""

import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import mrframe as mr

Array = NDArray[np.float64]
Model = dict[str, Array]

HIDDEN = 16
RATE = 0.5
CHECKPOINT_STEPS = 50
ATTEMPTS = 3


def new_model(features: int) -> Model:
    normal = np.random.default_rng(0).standard_normal
    first = {"w1": normal((features, HIDDEN)) / features**0.5, "b1": np.zeros(HIDDEN)}
    return first | {"w2": normal(HIDDEN) / HIDDEN**0.5, "b2": np.zeros(1)}


def gradients(model: Model, x: Array, y: Array, xp: Any = np) -> Model:
    """Of the mean logistic loss over these rows, and that loss. `xp` is NumPy or CuPy."""
    hidden = xp.tanh(x @ model["w1"] + model["b1"])
    logit = hidden @ model["w2"] + model["b2"]
    rows = max(len(y), 1)
    error = ((1 + xp.tanh(logit / 2)) / 2 - y) / rows
    back = xp.outer(error, model["w2"]) * (1 - hidden**2)
    return {
        "w1": x.T @ back,
        "b1": back.sum(0),
        "w2": hidden.T @ error,
        "b2": error.sum(keepdims=True),
        "loss": (xp.logaddexp(0, logit) - y * logit).sum(keepdims=True) / rows,
    }


def train(
    comm: mr.Communicator, shards: list[Any], label: str, steps: int, checkpoint: Path, device: str
) -> Model:
    xp = import_module("cupy") if device == "cuda" else np
    columns = shards[comm.rank].to_numpy()
    y = xp.asarray(columns.pop(label).astype(float))
    x = xp.asarray(np.column_stack(list(columns.values())).astype(float))

    # Only rank 0 touches the checkpoint, so no other needs to see its disk.
    model = comm.broadcast(load(checkpoint, x.shape[1]) if comm.rank == 0 else None)
    done = int(model.pop("step"))
    model = {name: xp.asarray(weights) for name, weights in model.items()}
    for step in range(done + 1, steps + 1):
        mean = gradients(model, x, y, xp)
        comm.all_reduce(mean, "mean", out=mean, weight=len(y))
        for name in model:
            model[name] -= RATE * mean[name]
        if comm.rank == 0 and (step % CHECKPOINT_STEPS == 0 or step == steps):
            save(checkpoint, on_host(model), step)
            print(f"step {step}: loss {mean['loss'].item():.4f}")
    return on_host(model)


def on_host(model: dict[str, Any]) -> Model:
    return {name: w if isinstance(w, np.ndarray) else w.get() for name, w in model.items()}


def load(checkpoint: Path, features: int) -> Model:
    if not checkpoint.exists():
        return new_model(features) | {"step": np.array(0)}
    with np.load(checkpoint) as saved:
        print(f"resuming after step {saved['step']}")
        return dict(saved)


def save(checkpoint: Path, model: Model, step: int) -> None:
    draft = checkpoint.with_name(f"{checkpoint.name}.draft.npz")
    np.savez(draft, step=step, **model)
    draft.replace(checkpoint)  # so that a kill leaves the old one or the new, never half of one


def fit(
    frame: mr.Frame, label: str, ranks: int, steps: int, checkpoint: Path, device: str = "cpu"
) -> Model:
    shards = frame.shards(ranks)
    for _ in range(ATTEMPTS):
        try:
            with mr.Group(ranks, device=device) as group:
                return group.run(train, shards, label, steps, checkpoint, device)[0]
        except mr.CollectiveError as error:
            print(error)
    raise SystemExit(f"gave up after {ATTEMPTS} attempts")


def circle(rows: int = 10_001) -> dict[str, Array]:
    """Points in the plane, labelled 1 inside a circle: no straight line tells them apart."""
    a, b = np.random.default_rng(1).standard_normal((2, rows))
    return {"a": a, "b": b, "label": (np.hypot(a, b) < 1.2).astype(float)}


def main(
    data: Annotated[
        str | None, typer.Argument(help="Parquet, all numbers. Default: a toy.")
    ] = None,
    label: Annotated[str, typer.Option(help="The column of 0s and 1s to predict.")] = "label",
    ranks: int = 4,
    steps: int = 300,
    checkpoint: Annotated[Path | None, typer.Option(help="Resume from, and save to.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
) -> None:
    frame = mr.read_parquet(data) if data else mr.from_numpy(circle())
    with tempfile.TemporaryDirectory() as scratch:
        fit(frame, label, ranks, steps, checkpoint or Path(scratch, "model.npz"), device)


if __name__ == "__main__":
    typer.run(main)
