"""Replay a repeated all-reduce as one compiled program, from the agreement to the last copy.

Training makes the same few calls again and again. The first of each takes the general path, which
checks it, and is recorded under the layout of its arrays. A later one only reads their addresses.
Both paths send the same messages, so the ranks need not take the same one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mrframe.collective import tickets
from mrframe.collective.agreement import CallGuard
from mrframe.collective.buckets import SHARED_BUCKET_BYTES, instructions
from mrframe.collective.layouts import UNUSABLE
from mrframe.collective.mesh import Mesh
from mrframe.collective.prepared import REMEMBERED_CALLS, PreparedCall
from mrframe.collective.programs import (
    CHECK,
    COPY,
    FIRST_BUFFER,
    MOST_BUFFERS,
    Instruction,
    Place,
    Program,
)
from mrframe.kernels.atomics import WORD

# In the table of addresses: the memory of shared buckets, the sources, and any other targets.
_STAGE, _FIRST_ARRAY = FIRST_BUFFER, FIRST_BUFFER + 1
_MOST_ARRAYS = (MOST_BUFFERS - 1) // 2

_NEW, _IN_PLACE = "new", "in place"  # where the results go, unless to arrays of their own
Form = type | tuple[Any, ...] | None  # list or tuple, a dict's keys, or None for one array


class Replay:
    """The program of one recorded call."""

    def __init__(self, call: PreparedCall, program: Program, sizes: list[int]) -> None:
        self.call, self.program = call, program
        self.may_overlap = len(sizes) > 1
        self._sizes = np.array(sizes, np.int64)  # in bytes, of the arrays that must not overlap
        self._known_apart = b""

    def overlaps(self, table: Any) -> bool:
        addresses = table[_FIRST_ARRAY : _FIRST_ARRAY + len(self._sizes)].tobytes()
        if addresses == self._known_apart:
            return False
        starts = np.frombuffer(addresses, np.int64)
        if (np.sort(starts)[1:] < np.sort(starts + self._sizes)[:-1]).any():
            return True
        self._known_apart = addresses
        return False


class Replays:
    """One rank's recorded all-reduces of arrays or tensors, and flat lists and dicts of them."""

    def __init__(self, mesh: Mesh, guard: CallGuard) -> None:
        self._mesh, self._guard, self._read = mesh, guard, mesh.layouts.read
        self._recorded: dict[object, Replay | None] = {}
        self._missed: tuple[Any, ...] | None = None
        self._stage = np.empty(SHARED_BUCKET_BYTES, np.uint8)
        self._stage_address: int = self._stage.ctypes.data
        self._divisor = float(mesh.size)

    def run(self, x: Any, op: object, out: Any, algorithm: object, label: str | None) -> Any:
        """The call's result, or None if it must take the general path."""
        self._missed = None
        if (runner := self._mesh.programs) is None:
            return None
        form, arrays = (None, [x]) if type(x) is np.ndarray else _opened(x)
        count = len(arrays)
        destination: object = _IN_PLACE if out is x else _NEW
        if out is not x and out is not None:
            destination, targets = _opened(out)
            arrays += targets
        first = runner.table_address + WORD * _FIRST_ARRAY
        if (layout := self._read(arrays, first, _MOST_ARRAYS)) == UNUSABLE:
            self._mesh.layouts.admit_tensors()
            return None
        key = form, destination, layout, count, op, algorithm
        if (replay := self._recorded.get(key)) is None:
            self._missed = None if key in self._recorded else key
            return None

        call = replay.call
        if replay.may_overlap and replay.overlaps(runner.table):
            return None
        if out is None:
            self._read(targets := call.allocate(), first + WORD * count, count)
        runner.table[_STAGE] = self._stage_address
        signature = call.signature if label is None else call.signature.labelled(label)
        self._guard.agree_and_run(signature, replay.program, self._divisor)
        return call.spec.build(targets) if out is None else out

    def record(self, call: PreparedCall) -> None:
        """Keep the call that `run` has just not known, now that it has been checked."""
        if (key := self._missed) is None:
            return
        if len(self._recorded) >= 4 * REMEMBERED_CALLS:
            self._recorded.clear()
        compiled = all(how.direct and how.loops for how in call.reductions)
        self._recorded[key] = self._compile(call, *key[:2]) if compiled else None

    def _compile(self, call: PreparedCall, form: Form, destination: Any) -> Replay:
        count = len(call.spec.leaves)
        sources = targets = _positions(form, count)
        if destination is not _IN_PLACE:
            targets = [count + position for position in _positions(destination, count)]
        sizes = {
            position: int(np.prod(shape)) * dtype.itemsize
            for positions in (sources, targets)
            for position, (shape, dtype, _) in zip(positions, call.spec.leaves, strict=True)
        }
        program = Program(self._instructions(call, sources, targets))
        return Replay(call, program, [] if destination is _NEW else [sizes[p] for p in sorted(sizes)])

    def _instructions(
        self, call: PreparedCall, sources: list[int], targets: list[int]
    ) -> Iterator[Instruction]:
        for to, source in self._guard.rounds:
            yield Instruction(tickets.SEND_SIGNAL, to)
            yield Instruction(tickets.RECEIVE_SIGNAL, source)
        yield Instruction(CHECK)
        for spans, reduction, plan, direct, _ in call.buckets:
            itemsize, staged = reduction.state.itemsize, 0
            copies = []
            for leaf, start, stop in spans:
                read = Place(_FIRST_ARRAY + sources[leaf], start * itemsize)
                written = Place(_FIRST_ARRAY + targets[leaf], start * itemsize)
                copies.append((read, Place(_STAGE, staged), written, (stop - start) * itemsize))
                staged += (stop - start) * itemsize
            if direct:
                yield from instructions(plan, reduction, True, read, written)
                continue
            yield from (Instruction(COPY, 0, *a, *stage, size) for a, stage, _, size in copies)
            yield from instructions(plan, reduction, True, Place(_STAGE), Place(_STAGE))
            yield from (Instruction(COPY, 0, *stage, *b, size) for _, stage, b, size in copies)


def _opened(x: Any) -> tuple[Form, list[Any]]:
    if type(x) is list or type(x) is tuple:
        return type(x), list(x)
    return (tuple(x), list(x.values())) if isinstance(x, dict) else (None, [x])


def _positions(form: Any, count: int) -> list[int]:
    """Where each of the call's arrays is among those given. A call sorts a dict's keys."""
    if isinstance(form, tuple):
        return sorted(range(count), key=lambda position: repr(form[position]))
    return list(range(count))
