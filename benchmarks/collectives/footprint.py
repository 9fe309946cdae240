"""What a rank of mrframe needs beyond its array, as Linux counts it, and how soon it is missed."""

import os
import re
import signal
import threading
import time
from pathlib import Path

import numpy as np

import mrframe as mr

ARRAY_BYTES = 256 * 2**20
CALLS = 100_000


def resident(field: str = "VmRSS") -> int:
    """Bytes, those of shared memory included. `VmHWM` is their peak."""
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) * 1024


def footprint(comm: mr.Communicator) -> dict[str, float]:
    """In MB, but for the last. The rank must not have reduced anything yet."""
    x = np.ones(ARRAY_BYTES // 4, np.float32)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = resident()
    comm.all_reduce(x, out=x)
    figures = {"float32 sum, MB": (resident("VmHWM") - before) / 1e6}
    comm.all_reduce(halves := x.view(np.float16), "mean", out=halves, weight=1)
    figures["then float16 weighted mean, MB"] = (resident("VmHWM") - before) / 1e6

    small = np.zeros(256, np.float32)
    for calls in (1000, CALLS):
        before = resident()
        for _ in range(calls):
            comm.all_reduce(small, out=small)
    figures[f"growth over {CALLS:,} calls, MB"] = (resident() - before) / 1e6

    before_waiting = time.process_time()
    time.sleep(2 * (comm.rank == 0))
    comm.barrier()
    figures["CPU in a wait of 2 s, ms"] = (time.process_time() - before_waiting) * 1e3
    return figures


def time_to_name_a_death(group: mr.Group) -> float:
    """Milliseconds from `kill -9` in the middle of a call until every rank has raised."""

    def reduce_until_killed(comm: mr.Communicator, when: float) -> None:
        x = np.zeros(2**24, np.float32)
        if comm.rank == 1:
            threading.Timer(when - time.time(), os.kill, [os.getpid(), signal.SIGKILL]).start()
        while time.time() < when + 60:
            comm.all_reduce(x, out=x)

    try:
        group.run(reduce_until_killed, when := time.time() + 0.5)
    except mr.CollectiveError as error:
        if error.ranks == (1,):
            return (time.time() - when) * 1e3
    raise AssertionError("the rank that was killed was not named")
