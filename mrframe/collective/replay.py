"""Replay a repeated all-reduce as one compiled program, from the agreement to the last copy.

Training makes the same few calls again and again. The first of each takes the general path, which
checks it, and is recorded under the layout of its arrays. A later one only reads their addresses.
Both paths send the same messages, so the ranks need not take the same one.

Programs need shared memory. Over other links, a call is replayed if it is one plan on one array.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from mrframe.collective import tickets
from mrframe.collective.agreement import CallGuard
from mrframe.collective.buckets import SHARED_BUCKET_BYTES, instructions
from mrframe.collective.executor import execute
from mrframe.collective.layouts import UNUSABLE
from mrframe.collective.mesh import Mesh
from mrframe.collective.prepared import PreparedCall
from mrframe.collective.programs import (
    CHECK,
    COPY,
    FIRST_BUFFER,
    MOST_BUFFERS,
    Place,
    ShmInstruction,
    ShmProgram,
    set_divisor,
)
from mrframe.kernels.atomics import WORD
from mrframe.kernels.cuda.device import is_tensor

_MOST_RECORDED = 1024

# In the table, after the two buffers of a bucket's own program: the memory of shared buckets, the
# call's sources, and its targets if they are other arrays.
_STAGE, _FIRST_ARRAY = FIRST_BUFFER + 2, FIRST_BUFFER + 3
_MOST_ARRAYS = (MOST_BUFFERS - 3) // 2

Container = type | tuple[Any, ...] | None  # list or tuple, a dict's keys, or None for one array
_NEW, _IN_PLACE = "new", "in place"
# The container of x, how many arrays it has, and that of out or where else the results go.
Form = tuple[Container, int, Container | str]
_ONE_IN_PLACE: Form = (None, 1, _IN_PLACE)


class HazardCheck:
    """Tells whether these arrays are unsafe to replay, for a reason that their layout hides.

    Arrays that are written to may overlap. And a tensor may hold the negative of its value, though
    torch's public functions make such a view contiguous only if it has one element.
    """

    def __init__(self, table: Any, arrays: list[Any], *, written: bool) -> None:
        sizes = [array.nbytes for array in arrays] if written and len(arrays) > 1 else []
        self._addresses = table[_FIRST_ARRAY : _FIRST_ARRAY + len(sizes)]
        self._sizes, self._known_apart = np.array(sizes, np.int64), b""
        self._singles = [at for at, x in enumerate(arrays) if is_tensor(x) and x.numel() == 1]
        self.needed = bool(sizes or self._singles)

    def __call__(self, arrays: list[Any]) -> bool:
        if self._singles and any(arrays[at].is_neg() for at in self._singles):
            return True
        if (addresses := self._addresses.tobytes()) == self._known_apart:
            return False
        starts = np.frombuffer(addresses, np.int64)
        if (np.sort(starts)[1:] < np.sort(starts + self._sizes)[:-1]).any():
            return True
        self._known_apart = addresses
        return False


@dataclass(frozen=True, slots=True)
class Replay:
    """A recorded call."""

    call: PreparedCall
    program: ShmProgram | None = None
    hazards: HazardCheck | None = None


class ReplayCache:
    """One rank's recorded all-reduces of arrays or tensors, and flat lists and dicts of them."""

    def __init__(self, mesh: Mesh, guard: CallGuard, quietly: Callable[..., Any]) -> None:
        self._mesh, self._guard, self._quietly = mesh, guard, quietly
        self._recorded: dict[object, Replay | None] = {}
        self._addresses = mesh.table.address + WORD * _FIRST_ARRAY
        self._read = partial(mesh.layouts.read, self._addresses, _MOST_ARRAYS)
        self._stage = np.empty(SHARED_BUCKET_BYTES, np.uint8)
        mesh.table.words[_STAGE] = self._stage.ctypes.data

    def run(self, x: Any, op: object, out: Any, algorithm: object, label: str | None) -> Any:
        """Replay a recorded all-reduce and return its result; or None if there is none to fit."""
        guard = self._guard.begin("all_reduce")
        try:
            # `arrays` keeps them alive, whatever another thread does to the caller's list.
            form, arrays = (
                (_ONE_IN_PLACE, [x])
                if out is x and type(x) is ndarray
                else _form_and_arrays(x, out)
            )
            replay = self._recorded.get((self._read(id(arrays)), form, op, algorithm))
            if replay is None or (replay.hazards and replay.hazards(arrays)):
                guard.release()
                return None
            call = replay.call
            signature = call.signature if label is None else call.signature.labelled(label)
            if out is None:
                targets, count = call.allocate(), len(arrays)
                self._mesh.layouts.read(self._addresses + WORD * count, count, id(targets))
                out = call.spec.build(targets)
        except BaseException as error:
            guard.__exit__(None, error, None)
            raise

        if replay.program is not None:
            guard.replay(signature, replay.program)
            return out
        _, how, plan, _, _ = call.buckets[0]
        with guard:
            guard.agree(signature)
            source = x.ravel()
            target = source if out is x else out.ravel()
            self._quietly(execute, plan, self._mesh.links, source, target, how.combine, how.finish)
        return out

    def record(self, call: PreparedCall, x: Any, op: object, out: Any, algorithm: object) -> None:
        """Keep a call whose arguments the general path has checked."""
        self._mesh.layouts.admit_tensors()
        form, arrays = _form_and_arrays(x, out)
        key = (layout := self._read(id(arrays))), form, op, algorithm
        if layout == UNUSABLE or key in self._recorded:
            return
        if len(self._recorded) >= _MOST_RECORDED:
            self._recorded.clear()
        self._recorded[key] = self._replay_of(call, form, arrays)

    def _replay_of(self, call: PreparedCall, form: Form, arrays: list[Any]) -> Replay | None:
        container, count, destination = form
        sources = targets = _positions(container, count)
        if destination is not _IN_PLACE:
            targets = [count + position for position in _positions(destination, count)]
        check = HazardCheck(self._mesh.table.words, arrays, written=destination is not _NEW)
        hazards = check if check.needed else None

        if self._mesh.programs and all(how.direct and how.loops for how in call.reductions):
            return Replay(call, ShmProgram(self._instructions(call, sources, targets)), hazards)
        # The layout does not tell apart dtypes that differ only in a unit, so numbers alone.
        numbers = all(type(array) is ndarray and array.dtype.kind in "biufc" for array in arrays)
        one_plan = len(call.buckets) == 1 and call.buckets[0].direct
        return Replay(call, None, hazards) if numbers and one_plan and container is None else None

    def _instructions(
        self, call: PreparedCall, sources: list[int], targets: list[int]
    ) -> Iterator[ShmInstruction]:
        yield set_divisor(self._mesh.size)
        for to, source in self._guard.rounds:
            yield ShmInstruction(tickets.SEND_SIGNAL, to)
            yield ShmInstruction(tickets.RECEIVE_SIGNAL, source)
        yield ShmInstruction(CHECK)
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
            yield from (ShmInstruction(COPY, 0, *a, *stage, size) for a, stage, _, size in copies)
            yield from instructions(plan, reduction, True, Place(_STAGE), Place(_STAGE))
            yield from (ShmInstruction(COPY, 0, *stage, *b, size) for _, stage, b, size in copies)


def _form_and_arrays(x: Any, out: Any) -> tuple[Form, list[Any]]:
    """A call's form, and the items of `x` followed by those of another `out`."""
    container, arrays = _items(x)
    if out is x or out is None:
        return (container, len(arrays), _NEW if out is None else _IN_PLACE), arrays
    destination, targets = _items(out)
    return (container, len(arrays), destination), arrays + targets


def _items(x: Any) -> tuple[Container, list[Any]]:
    if type(x) is list or type(x) is tuple:
        return type(x), list(x)
    return (tuple(x), list(x.values())) if isinstance(x, dict) else (None, [x])


def _positions(container: object, count: int) -> list[int]:
    """Where each of the call's arrays is among those given. A call sorts a dict's keys."""
    if isinstance(container, tuple):
        return sorted(range(count), key=lambda position: repr(container[position]))
    return list(range(count))
