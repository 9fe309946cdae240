"""The collectives that only move data. Any dtype will do: bytes travel, or else pickles."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from mrframe.collective import schedules
from mrframe.collective.executor import SEGMENT_BYTES, Plan, chunk_bounds, execute, make_plan
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import Array
from mrframe.collective.schedules import Schedule


def broadcast(mesh: Mesh, root: int, source: Array | None, target: Array) -> None:
    with _contiguous(target, source) as array:
        flat = _flat(array)
        # A chain takes longer to fill than a tree, but then every link carries the array once.
        long = flat.nbytes > mesh.size * SEGMENT_BYTES
        schedule = schedules.chain_broadcast if long else schedules.tree_broadcast
        step = SEGMENT_BYTES // flat.itemsize
        for start in range(0, len(flat), step):
            part = flat[start : start + step]
            _run(mesh, schedule, part, part, root)


def all_gather(mesh: Mesh, source: Array, target: Array) -> None:
    with _contiguous(target) as array:
        array[mesh.rank, ...] = source
        _run(mesh, schedules.ring_all_gather, array, array)


def gather(mesh: Mesh, root: int, source: Array, target: Array | None) -> None:
    if target is None:
        _run(mesh, schedules.gather, source, source, root)
        return
    with _contiguous(target) as array:
        array[root, ...] = source
        _run(mesh, schedules.gather, array, array, root)


def scatter(mesh: Mesh, root: int, source: Array | None, target: Array) -> None:
    if mesh.rank == root and source is not None:
        _run(mesh, schedules.scatter, source, source, root)
        target[...] = source[root, ...]
        return
    with _contiguous(target) as array:
        _run(mesh, schedules.scatter, array, array, root)


def all_to_all(mesh: Mesh, source: Array, target: Array) -> None:
    with _contiguous(target) as array:
        array[mesh.rank, ...] = source[mesh.rank, ...]
        _run(mesh, schedules.all_to_all, source, array)


def _run(
    mesh: Mesh, schedule: Callable[..., Schedule], source: Array, target: Array, *root: int
) -> None:
    reading = _flat(source)
    writing = reading if target is source else _flat(target)
    plan = _plan(schedule, (mesh.rank, mesh.size, *root), len(reading), reading.itemsize)
    execute(plan, mesh.object_links if reading.dtype.hasobject else mesh.links, reading, writing)


@lru_cache(maxsize=64)
def _plan(
    schedule_of: Callable[..., Schedule], place: tuple[int, ...], length: int, itemsize: int
) -> Plan:
    schedule = schedule_of(*place)
    return make_plan(schedule, chunk_bounds(length, schedule.chunks), itemsize)


def _flat(array: Array) -> Array:
    """A view if `array` is contiguous, and otherwise a copy."""
    return array.ravel() if array.dtype.hasobject else array.ravel().view(np.uint8)


@contextmanager
def _contiguous(target: Array, initial: Array | None = None) -> Iterator[Array]:
    """`target`, or a contiguous stand-in that is copied to it afterwards."""
    array = target if target.flags.c_contiguous else np.empty(target.shape, target.dtype)
    if initial is not None and initial is not array:
        array[...] = initial
    yield array
    if array is not target:
        target[...] = array
