"""Reductions on a GPU beside CuPy's, and all-reduce between GPU ranks.

python -m benchmarks.gpu [--log2 28] [--ranks 2] [--repeats 10]

The ranks are a `Group` where Ray is installed, and otherwise plain processes.
"""

import argparse
import multiprocessing
import pickle
import time
import traceback
from importlib.util import find_spec

import numpy as np
from numba import cloudpickle

import mrframe as mr
from mrframe.collective.communicator import Communicator
from mrframe.collective.handshake import Listener, new_secret
from mrframe.collective.mesh import Mesh
from mrframe.kernels.cuda.device import cupy, require_gpu, synchronize

RANK_SECONDS = 600
TRANSPORTS = ["auto", "tcp"]  # the best that there is, and the last resort


def best_times(repeats, *functions):
    """They take turns of `repeats` calls, timed until the GPU is idle. The first only warms up."""
    times = np.empty((min(repeats, 3) + 1, len(functions)))
    for row in times:
        for i, function in enumerate(functions):
            synchronize()
            started = time.perf_counter()
            for _ in range(repeats):
                function()
            synchronize()
            row[i] = (time.perf_counter() - started) / repeats
    return times[1:].min(axis=0)


def beside_cupy(size, repeats):
    cp, reduce, rng = cupy(), mr.arrays.reduce, np.random.default_rng(0)
    x = cp.asarray(rng.random(size, np.float32))
    keys, spare = cp.asarray(rng.integers(0, 1000, size, np.int32)), x.copy()
    moments, bins = mr.compose(mr.Mean(), mr.Var(ddof=0)), {"bins": 100, "range": (0, 1)}
    histogram, position = mr.Histogram(**bins), mr.ArgMax()
    pairs = {
        "sum, `cupy.sum`": (lambda: reduce(x), x.sum),
        "compensated sum, `cupy.sum`": (lambda: reduce(x, method="kahan"), x.sum),
        "exact sum, `cupy.sum`": (lambda: reduce(x, method="exact"), x.sum),
        "mean-variance, `cupy.mean` and `cupy.var`": (
            lambda: reduce(x, moments),
            lambda: (x.mean(), x.var()),
        ),
        "argmax, `cupy.argmax`": (lambda: reduce(x, position), x.argmax),
        "histogram, `cupy.histogram`": (
            lambda: reduce(x, histogram).counts,
            lambda: cp.histogram(x, **bins)[0],
        ),
        "scan, `cupy.cumsum`": (lambda: mr.arrays.scan(x)[-1], lambda: x.cumsum()[-1]),
        "sum by 1,000 keys, `cupy.bincount`": (
            lambda: mr.arrays.reduce_by_key(keys, x)[1].sum(),
            lambda: cp.bincount(keys, x).sum(),
        ),
    }
    (copying,) = best_times(repeats, lambda: spare.__setitem__(..., x))
    bandwidth = 2 * x.nbytes / copying
    print(f"{size:,} float32. A copy reads and writes {bandwidth / 1e9:,.0f} GB/s.\n")
    print("| | mrframe, ms | Input read, of that rate | CuPy, ms | CuPy's time over ours |")
    print("|---" * 5 + "|")
    for name, (ours, theirs) in pairs.items():
        np.testing.assert_allclose(on_host(ours()), on_host(theirs()), rtol=1e-2)
        mine, cupys = best_times(repeats, ours, theirs)
        share = x.nbytes / mine / bandwidth
        print(
            f"| {name} | {mine * 1e3:.3f} | {share:.0%} | {cupys * 1e3:.3f} | {cupys / mine:.2f} |"
        )


def on_host(result):
    return [part.get() for part in result] if isinstance(result, tuple) else result.get()


def time_all_reduce(comm, lengths, repeats):
    cp, medians = cupy(), []
    for length in lengths:
        x, out = cp.full(length, comm.rank + 1, np.float32), cp.empty(length, np.float32)
        times = []
        for _ in range(repeats + 1):
            comm.barrier()
            started = time.perf_counter()
            comm.all_reduce(x, out=out)
            times.append(time.perf_counter() - started)
        assert (out.get() == comm.size * (comm.size + 1) / 2).all()
        medians.append(np.median(times[1:]))
    return comm.transport, medians


def all_reduce(size, ranks, repeats):
    lengths = [length for length in (2**8, 2**18, 2**22, 2**24) if length <= max(size, 2**8)]
    header = " | ".join(f"{length * 4 / 2**10:,.0f} KiB" for length in lengths)
    print(f"\n| All-reduce on {ranks} ranks, median ms | {header} |")
    print("|---" * (len(lengths) + 1) + "|")
    for transport in TRANSPORTS:
        if find_spec("ray"):
            with mr.Group(ranks, device="cuda", transport=transport) as group:
                results = group.run(time_all_reduce, lengths, repeats)
        else:
            results = on_processes(ranks, transport, time_all_reduce, lengths, repeats)
        slowest = np.max([medians for _, medians in results], axis=0)
        print(f"| {results[0][0]} | {' | '.join(f'{s * 1e3:.3f}' for s in slowest)} |")


def on_processes(size, transport, function, *arguments, nodes=None, gpus=None, timeout=60):
    """`function(comm, *arguments)` in a new process for each rank.

    `nodes` has a letter for each rank, and `gpus` a number; by default they take the GPUs in turn.
    """
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    job, secret, pipes, processes = cloudpickle.dumps((function, arguments)), new_secret(), [], []

    def from_all():
        if not all(pipe.poll(RANK_SECONDS) for pipe in pipes):
            raise TimeoutError("a rank hangs")
        answers = [pipe.recv() for pipe in pipes]
        if failures := [answer for answer in answers if isinstance(answer, ChildProcessError)]:
            raise ChildProcessError("\n".join(map(str, failures)))
        return answers

    try:
        for rank, node in enumerate(nodes or "a" * size):
            ours, theirs = context.Pipe()
            terms = (
                theirs,
                rank,
                node,
                gpus[rank] if gpus else rank,
                secret,
                transport,
                timeout,
                job,
            )
            processes.append(context.Process(target=_rank, args=terms))
            processes[-1].start()
            theirs.close()
            pipes.append(ours)
        addresses = from_all()
        for pipe in pipes:
            pipe.send(addresses)
        return from_all()
    finally:
        for process in processes:
            process.kill()
            process.join()


def _rank(pipe, rank, node, gpu, secret, transport, timeout, job):
    try:
        function, arguments = pickle.loads(job)
        cuda, listener = cupy().cuda, Listener(node, "127.0.0.1")
        pipe.send(listener.address)
        mesh = Mesh(listener, rank, pipe.recv(), secret, timeout=timeout, transport=transport)
        with cuda.Device(gpu % cuda.runtime.getDeviceCount()), Communicator(mesh) as comm:
            comm._connect_gpus(transport)
            result = function(comm, *arguments)
        pipe.send(result)
    except Exception:
        pipe.send(ChildProcessError(f"on rank {rank}: {traceback.format_exc()}"))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--log2", type=int, default=28, help="of the number of float32")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args(arguments)
    try:
        require_gpu()
    except mr.Error as error:
        raise SystemExit(str(error)) from None
    runtime = cupy().cuda.runtime
    print(f"{runtime.getDeviceCount()} x {runtime.getDeviceProperties(0)['name'].decode()}")
    beside_cupy(2**options.log2, options.repeats)
    all_reduce(2**options.log2, options.ranks, options.repeats)


if __name__ == "__main__":
    main()
