"""Training's calls through `torch.distributed`, beside Gloo; and many tensors beside one array.

    python -m benchmarks.training [--rounds N]

Two ranks of one thread each run under torchrun, with a process group of each backend. The
contenders take turns, round after round. Exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
import typer
from torch import distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import mrframe.torch
from benchmarks.all_reduce import KIB, MIB, figure, named, table

RANKS = 2
ROUND_SECONDS = 0.3
WIDTH, BATCH = 1000, 32  # four layers of a million weights
TENSORS = 200

Call = Callable[[], object]


class Race(NamedTuple):
    """Two ways to do one thing, and the least ratio of the other's time to ours."""

    name: str
    ours: Call
    other: Call
    target: float | None = None


def ddp_step(group: Any) -> Call:
    torch.manual_seed(0)
    layers = [part for _ in range(4) for part in (nn.Linear(WIDTH, WIDTH), nn.ReLU())]
    model = DistributedDataParallel(nn.Sequential(*layers), process_group=group)
    optimizer, rows = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(BATCH, WIDTH)

    def step() -> None:
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()

    return step


def against_gloo() -> Iterator[Race]:
    groups = dist.group.WORLD, dist.new_group(backend="gloo")

    def on_both(call: Callable[..., object], *tensors: Any) -> list[Call]:
        return [partial(call, *tensors, group=group) for group in groups]

    for nbytes in (KIB, MIB, 16 * MIB):
        for summed in on_both(dist.all_reduce, x := torch.ones(nbytes // 4)):
            summed()
        assert torch.equal(x, torch.full_like(x, RANKS**2))
        calls = on_both(dist.all_reduce, x.zero_())
        yield Race(f"all_reduce, {named(nbytes)}", *calls, 3.0 if nbytes == 16 * MIB else None)
    whole, part = torch.zeros(4 * MIB), torch.zeros(4 * MIB // RANKS)
    yield Race("all_gather_single, 16 MiB", *on_both(dist.all_gather_single, whole, part))
    yield Race("reduce_scatter_single, 16 MiB", *on_both(dist.reduce_scatter_single, part, whole))
    yield Race("broadcast, 16 MiB", *on_both(partial(dist.broadcast, src=0), whole))
    for nbytes in (KIB, 16 * MIB):
        yield Race(
            f"send and back, {named(nbytes)}", *on_both(there_and_back, whole[: nbytes // 4])
        )
    yield Race("a DDP step, 4 million weights", *map(ddp_step, groups), 1.2)


def there_and_back(x: Any, group: Any) -> None:
    for sender in (0, 1):
        (dist.send if dist.get_rank() == sender else dist.recv)(x, 1 - dist.get_rank(), group)


def against_one_array() -> Iterator[Race]:
    comm = mrframe.torch.communicator()
    for nbytes in (256, KIB, 4 * KIB):
        tensors = [torch.zeros(nbytes // 4) for _ in range(TENSORS)]
        array = np.zeros(TENSORS * nbytes // 4, np.float32)
        calls = (partial(comm.all_reduce, x, out=x) for x in (tensors, array))
        yield Race(f"{TENSORS} tensors of {nbytes} bytes", *calls, 1 / 5)


def seconds(call: Call) -> float:
    """The median time of a round of calls, on the slower rank."""

    def timed(count: int) -> float:
        times = []
        for _ in range(count):
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
        return float(mrframe.torch.communicator().all_reduce(median(times), "max"))

    return timed(int(np.clip(ROUND_SECONDS / timed(3), 5, 3000)))


def on_rank(rounds: int) -> None:
    dist.init_process_group("mrframe")
    lines, missed = [], []
    for other, races in (("Gloo", against_gloo()), ("One array", against_one_array())):
        rows = []
        for name, ours, theirs, target in races:
            times = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
            ratios = [b / a for a, b in times]
            spread = f"{figure(median(ratios))} ({figure(min(ratios), 2)}-{figure(max(ratios), 2)})"
            rows.append(
                [name, *(figure(1e3 * median(t)) for t in zip(*times, strict=True)), spread]
            )
            if target is not None and median(ratios) < target:
                missed.append(f"Missed: {name}: {median(ratios):.2f} < {target:g}")
        lines += [*table(["Call", "mrframe, ms", f"{other}, ms", "Times as fast"], rows), ""]
    if dist.get_rank() == 0:
        print(*lines, *missed or ["Every speed target is met."], sep="\n")
    dist.destroy_process_group()
    if missed:
        Path(os.environ["MISSED"]).touch()


def main(rounds: int = 15) -> None:
    if "RANK" in os.environ:
        return on_rank(rounds)
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    command = [
        *torchrun,
        "--local-addr=127.0.0.1",
        "-m",
        "benchmarks.training",
        f"--rounds={rounds}",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:  # a rank that exits with 1 is a crash to torchrun
        missed = Path(folder, "missed")
        subprocess.run(command, env=environment | {"MISSED": str(missed)}, check=True)
        raise typer.Exit(missed.exists())


if __name__ == "__main__":
    typer.run(main)
