"""Train a classifier with torch's DistributedDataParallel, on a Group that is fed by a Frame.

    python jobs/ddp_training.py [DATA.parquet --label COLUMN] [--ranks 2] [--epochs 5]

Each rank reads its own shard, in a new order every epoch. The epoch's loss and confusion matrix are
merged across the ranks. If a rank dies, a new group carries on from the last epoch's checkpoint,
and ends with the weights that an undisturbed run would have. It needs `pip install mrframe[torch]`.
"""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import mrframe as mr
import mrframe.torch

HIDDEN = 32
BATCH_ROWS = 128
ATTEMPTS = 3


def train(
    comm: mr.Communicator,
    shards: list[mr.Shard],
    features: list[str],
    epochs: int,
    checkpoint: Path,
) -> dict[str, Any]:
    mrframe.torch.init_process_group(comm)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(len(features), HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 2))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)

    # Only rank 0 touches the checkpoint, so no other needs to see its disk.
    saved = [torch.load(checkpoint) if comm.rank == 0 and checkpoint.exists() else {"epoch": 0}]
    torch.distributed.broadcast_object_list(saved)
    if done := saved[0]["epoch"]:
        network.load_state_dict(saved[0]["network"])
        optimizer.load_state_dict(saved[0]["optimizer"])
        report(comm, f"resuming after epoch {done}")

    model = DistributedDataParallel(network)
    for epoch in range(done + 1, epochs + 1):
        seen = mr.Accumulator(["label", "guess"], rows=mr.Count(), loss=mr.Sum("loss"))
        for batch in shards[comm.rank].batches(BATCH_ROWS, format="torch", shuffle=epoch):
            scores = model(torch.column_stack([batch[name] for name in features]).float())
            losses = nn.functional.cross_entropy(scores, batch["label"], reduction="none")
            optimizer.zero_grad()
            (losses.sum() / BATCH_ROWS).backward()  # a mean of an empty last batch would be NaN
            optimizer.step()
            seen.update({"label": batch["label"], "guess": scores.argmax(1), "loss": losses})

        confusion = comm.all_reduce(seen).result().to_pylist()
        rows, loss = (sum(cell[name] for cell in confusion) for name in ("rows", "loss"))
        right = sum(cell["rows"] for cell in confusion if cell["label"] == cell["guess"])
        if comm.rank == 0:
            states = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
            save({"epoch": epoch, **states}, checkpoint)
        report(comm, f"epoch {epoch}: loss {loss / rows:.4f}, {right:,} of {rows:,} right")
    return network.state_dict()


def report(comm: mr.Communicator, text: str) -> None:
    if comm.rank == 0:
        print(text)


def save(state: dict[str, Any], checkpoint: Path) -> None:
    torch.save(state, draft := checkpoint.with_name(f"{checkpoint.name}.draft"))
    draft.replace(checkpoint)  # so that a kill leaves the old one or the new, never half of one


def fit(frame: mr.Frame, label: str, ranks: int, epochs: int, checkpoint: Path) -> dict[str, Any]:
    features = [name for name in frame.schema.names if name != label]
    rows = frame.rename({label: "label"}).with_columns(label=mr.c.label.cast("int64"))
    shards = rows.shards(ranks)
    for _ in range(ATTEMPTS):
        try:
            with mr.Group(ranks) as group:
                return group.run(train, shards, features, epochs, checkpoint)[0]
        except mr.CollectiveError as error:
            print(error)
    raise SystemExit(f"gave up after {ATTEMPTS} attempts")


def circle(rows: int = 10_001) -> dict[str, Any]:
    """Points in the plane, labelled 1 inside a circle: no straight line tells them apart."""
    a, b = np.random.default_rng(1).standard_normal((2, rows))
    return {"a": a, "b": b, "label": np.hypot(a, b) < 1.2}


def main(
    data: Annotated[
        str | None, typer.Argument(help="Parquet, all numbers. Default: a toy.")
    ] = None,
    label: Annotated[str, typer.Option(help="The column of 0s and 1s to predict.")] = "label",
    ranks: int = 2,
    epochs: int = 5,
    checkpoint: Annotated[Path | None, typer.Option(help="Resume from, and save to.")] = None,
) -> None:
    frame = mr.read_parquet(data) if data else mr.from_numpy(circle())
    with tempfile.TemporaryDirectory() as scratch:
        fit(frame, label, ranks, epochs, checkpoint or Path(scratch, "model.pt"))


if __name__ == "__main__":
    typer.run(main)
