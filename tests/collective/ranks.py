"""Ranks without Ray: threads or processes, over real sockets and real shared memory."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mrframe.collective.communicator import Communicator
from mrframe.collective.handshake import Listener, new_secret
from mrframe.collective.mesh import Mesh
from mrframe.errors import Error

TRANSPORTS = ["shm", "tcp"]
ALGORITHMS = ["auto", "ring", "halving_doubling", "recursive_doubling", "tree", "hierarchical"]


def joiner(size, transport="auto", *, nodes=None, timeout=60):
    """A function from a rank to its communicator. `nodes` has a letter for each rank."""
    listeners = [Listener(node, "127.0.0.1") for node in nodes or "a" * size]
    addresses, secret = [listener.address for listener in listeners], new_secret()

    def join(rank):
        options = {"timeout": timeout, "transport": transport}
        return Communicator(Mesh(listeners[rank], rank, addresses, secret, **options))

    join.listeners = listeners
    return join


def on_ranks(size, function, transport="auto", **options):
    """`function(comm)` on a thread for each rank; the results by rank."""
    join = joiner(size, transport, **options)

    def rank_main(rank):
        with join(rank) as comm:
            comm._mesh.watch.spin_seconds = 0  # threads that stay awake only fight over the GIL
            return function(comm)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(rank_main, rank) for rank in range(size)]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise next((error for error in errors if not isinstance(error, Error)), errors[0])
    return [future.result() for future in futures]


@contextmanager
def processes(size, function, transport, **options):
    """`function(comm)` in a process for each rank. Yields a function from rank to result.

    None begins until all have joined. `comm.barrier()` would not do: a rank that dies as soon as it
    is through fails those that are still inside.
    """
    on_ranks(2, lambda comm: comm.barrier())  # so that the children inherit compiled kernels
    gc.collect()  # and no outbox of an earlier test
    join, context = joiner(size, transport, **options), multiprocessing.get_context("fork")
    pipes = [context.Pipe(duplex=False) for _ in range(size)]
    joined = context.Barrier(size)

    def rank_main(rank):
        gc.disable()  # walking the whole of pytest's heap would stall the rank
        with join(rank) as comm:
            joined.wait()
            pipes[rank][1].send(function(comm))

    started = [context.Process(target=rank_main, args=(rank,)) for rank in range(size)]
    for process in started:
        process.start()
    for listener in join.listeners:
        listener.close()

    def result(rank):
        assert pipes[rank][0].poll(120), f"rank {rank} hangs"
        return pipes[rank][0].recv()

    try:
        yield result
    finally:
        for process in started:
            process.kill()
            process.join()


def hear_out(comm, ranks):
    """Let no timeout end a call until these ranks have left, or given two roll calls one answer.

    However slow they are, they are then not taken for stalled.
    """
    watch, last = comm._mesh.watch, {}
    give_up = watch._raise_timeout

    def or_call_the_roll_again():
        nonlocal last
        before, last = last, dict(watch._waiting_for)
        if before == last and set(ranks) <= {*last, *watch._departures}:
            give_up()

    watch._raise_timeout = or_call_the_roll_again


def outboxes(process="self"):
    """How many outboxes a process has mapped."""
    return Path(f"/proc/{process}/maps").read_text().count("memfd:mrframe-outbox (deleted)")


def caught(call, *args, **kwargs):
    """The mrframe error that a call must raise."""
    try:
        call(*args, **kwargs)
    except Error as error:
        return error
    raise AssertionError(f"{call} raised nothing")


def rows(size, shape, dtype=np.int64, seed=0):
    """A row for each rank, of whole numbers, so that sums are exact in any order."""
    return (
        np.random.default_rng(seed).integers(-999, 999, (size, *np.atleast_1d(shape))).astype(dtype)
    )


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
