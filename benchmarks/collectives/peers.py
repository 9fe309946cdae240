"""MPICH and Gloo, as processes that sleep until they are asked for a measurement.

Run as a module, this is one of their ranks.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Client, Listener
from pathlib import Path

from benchmarks.collectives.timing import Binder, measure

# MPICH allocates a buffer as large as the array in every call, and glibc gives a large one back to
# the kernel each time. These keep it, on huge pages, and turn on single-copy transfers.
TUNING = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**32 - 1),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MPIR_CVAR_CH4_CMA_ENABLE": "1",
}


@contextmanager
def peer(library: str, size: int, *, tuned: bool = False) -> Iterator[Callable[[int], list[float]]]:
    """Start the ranks of "mpich" or "gloo". Yields a function from bytes to each rank's time."""
    module = {"mpich": "mpi4py", "gloo": "torch"}[library]
    if find_spec(module) is None:
        raise SystemExit(f"{library} needs {module}: pip install 'mrframe[bench]'")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        door = stack.enter_context(Listener(f"{folder}/door", backlog=size))
        rank = [sys.executable, "-m", __name__, library, folder]
        commands = [[*rank, str(number), str(size)] for number in range(size)]
        if library == "mpich":
            binding = ["-bind-to", "core"] if size <= len(os.sched_getaffinity(0)) else []
            commands = [
                [str(Path(sys.executable).with_name("mpiexec")), *binding, "-n", str(size), *rank]
            ]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        environment |= TUNING if tuned else {}
        for command in commands:
            process = subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2])
            stack.callback(process.wait)  # it ends when its connection closes
        ranks = [stack.enter_context(door.accept()) for _ in range(size)]
        for connection in ranks:
            connection.recv()  # it is ready, and from now on asleep

        def ask(nbytes: int) -> list[float]:
            for connection in ranks:
                connection.send(nbytes)
            return [connection.recv() for connection in ranks]

        yield ask


def _mpich() -> tuple[Binder, int, int]:
    from mpi4py import MPI

    world, in_place = MPI.COMM_WORLD, MPI.IN_PLACE
    return (lambda x: lambda: world.Allreduce(in_place, x)), world.rank, world.size


def _gloo(folder: str, rank: int, size: int) -> tuple[Binder, int, int]:
    import torch
    from torch import distributed

    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    return (lambda x: partial(distributed.all_reduce, torch.from_numpy(x))), rank, size


def _serve(library: str, folder: str, *place: str) -> None:
    with Client(f"{folder}/door") as driver, suppress(EOFError):
        bind, rank, size = _mpich() if library == "mpich" else _gloo(folder, *map(int, place))
        driver.send(None)
        while True:
            driver.send(measure(bind, rank, size, driver.recv()))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
