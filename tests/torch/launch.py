"""Run the functions of a module under torchrun, with no Ray, and collect each rank's results."""

import importlib
import socket
import sys
import traceback
from pathlib import Path

import torch
from torch import distributed as dist

from tests.support import python

# torch's store looks up the name of every address, even 127.0.0.1. No attempts: no DNS query.
QUIET = {"RES_OPTIONS": "attempts:0", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(size, *arguments, restarts=0):
    place = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={free_port()}"]
    options = [f"--nproc-per-node={size}", f"--max-restarts={restarts}", *place]
    done = python("-m", "torch.distributed.run", *options, *arguments, env=QUIET)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def results_of(module, backend, size, folder):
    """By rank, what each of the module's `CASES` returns, or the traceback of what it raises."""
    torchrun(size, "-m", __name__, module.__name__, backend, folder)
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(size)]


def main(module, backend, folder):
    import mrframe.torch  # noqa: F401

    dist.init_process_group(backend)
    results = {}
    for case in importlib.import_module(module).CASES:
        torch.manual_seed(dist.get_rank())
        try:
            results[case.__name__] = case(dist.get_rank(), dist.get_world_size())
        except Exception:
            results[case.__name__] = RuntimeError(traceback.format_exc())
    assert "ray" not in sys.modules
    torch.save(results, Path(folder, f"{dist.get_rank()}.pt"))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
