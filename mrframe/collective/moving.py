"""The collectives that move data without combining it: as bytes, or pickled if it is objects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from mrframe.collective import schedules
from mrframe.collective.agreement import CallGuard, Signature
from mrframe.collective.device_array import DeviceArray
from mrframe.collective.executor import SEGMENT_BYTES, execute, plan_of
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import (
    ON_DEVICE,
    Array,
    OperandSpec,
    allocate,
    require_dtype,
    require_place,
    unaliased,
    unpack,
    unpack_out,
    wrap_result,
)
from mrframe.collective.routes import Routes
from mrframe.collective.schedules import Schedule
from mrframe.errors import UsageError


class MoveCollectives:
    """Implements broadcast, scatter, gather, all-gather and all-to-all for one rank."""

    def __init__(self, mesh: Mesh, guard: CallGuard, routes: Routes) -> None:
        self._mesh, self._guard, self._routes = mesh, guard, routes
        self._rank, self._size = mesh.rank, mesh.size

    def broadcast(self, x: Any, root: Any, out: Any) -> Any:
        with self._guard.begin("broadcast"):
            root = self._checked_sender(root, x)
            like = out if x is None else x
            spec, sources = (None, []) if like is None else unpack(like)
            targets = []
            if spec is not None and out is not None:
                targets = unpack_out(out, spec.nest, [source.shape for source in sources])
                for source, target in zip(sources, targets, strict=True):
                    require_place(target, isinstance(source, DeviceArray))
                    require_dtype(target, source.dtype)
                sources = unaliased(sources, targets)

            spec = self._agree("broadcast", spec, root)
            targets = targets or [_target(None, *leaf) for leaf in spec.leaves]
            for leaf, target in enumerate(targets):
                with _contiguous(target) as array:
                    if self._rank == root and sources[leaf] is not array:
                        array[...] = sources[leaf]
                    self._spread(_flat(array), root)
        return spec.build(targets) if out is None else out

    def _spread(self, flat: Array, root: int) -> None:
        # A chain takes longer to fill than a tree, but then every link carries the array once.
        segment = SEGMENT_BYTES * self._routes.scale_for(flat)
        long = flat.nbytes > self._size * segment
        schedule = schedules.chain_broadcast if long else schedules.tree_broadcast
        step = segment // flat.itemsize
        for start in range(0, len(flat), step):
            part = flat[start : start + step]
            self._run(schedule, part, part, root)

    def scatter(self, x: Any, root: Any, out: Any) -> Any:
        with self._guard.begin("scatter"):
            root = self._checked_sender(root, x)
            spec = target = None
            if x is not None:
                spec, source = self._rows("scatter", x)
                target = _target(out, source.shape[1:], *spec.leaves[0][1:])
            elif out is not None:
                ((shape, dtype, kind),) = unpack(out, "out", nested=False)[0].leaves
                spec = OperandSpec(None, (((self._size, *shape), dtype, kind),))
                target = _target(out, shape, dtype, kind)

            ((shape, dtype, kind),) = self._agree("scatter", spec, root).leaves
            target = _target(None, shape[1:], dtype, kind) if target is None else target
            if self._rank == root:
                self._run(schedules.scatter, source, source, root)
                target[...] = source[root, ...]
            else:
                with _contiguous(target) as array:
                    self._run(schedules.scatter, array, array, root)
        return wrap_result(target, kind) if out is None else out

    def gather(self, name: str, x: Any, out: Any, root: Any = None) -> Any:
        """`gather` or `all_gather`."""
        with self._guard.begin(name):
            root = self._mesh.checked_root(root) if name == "gather" else None
            spec, (source,) = unpack(x, nested=False)
            if root not in (None, self._rank):
                self._agree(name, spec, root)
                self._run(schedules.gather, source, source, root)
                return None
            target = _target(out, (self._size, *source.shape), *spec.leaves[0][1:])
            self._agree(name, spec, root)
            with _contiguous(target) as array:
                array[self._rank, ...] = source
                if root is None:
                    self._run(schedules.ring_all_gather, array, array)
                else:
                    self._run(schedules.gather, array, array, root)
        return spec.build([target]) if out is None else out

    def all_to_all(self, x: Any, out: Any) -> Any:
        with self._guard.begin("all_to_all"):
            spec, source = self._rows("all_to_all", x)
            target = _target(out, *spec.leaves[0])
            (source,) = unaliased([source], [target])
            self._agree("all_to_all", spec)
            with _contiguous(target) as array:
                array[self._rank, ...] = source[self._rank, ...]
                self._run(schedules.all_to_all, source, array)
        return spec.build([target]) if out is None else out

    def _agree(self, name: str, spec: OperandSpec | None, root: int | None = None) -> OperandSpec:
        if spec is not None:
            self._routes.admit(spec)
        agreed = self._guard.agree(_signature(name, spec, root))
        assert agreed is not None  # the root always has one
        return agreed

    def _run(
        self, schedule: Callable[..., Schedule], source: Array, target: Array, *root: int
    ) -> None:
        reading = _flat(source)
        writing = reading if target is source else _flat(target)
        place, scale = (self._rank, self._size, *root), self._routes.scale_for(reading)
        plan = plan_of(schedule, place, len(reading), reading.itemsize, scale)
        execute(plan, self._routes.links_for(reading), reading, writing)

    def _checked_sender(self, root: Any, x: Any) -> int:
        sender = self._mesh.checked_root(root)
        if sender == self._rank and x is None:
            raise UsageError(f"rank {sender} is the root, so it must pass x")
        return sender

    def _rows(self, name: str, x: Any) -> tuple[OperandSpec, Array]:
        spec, (array,) = unpack(x, nested=False)
        if array.shape[:1] != (self._size,):
            raise UsageError(
                f"{name} needs a row for each of {self._size} ranks, not shape {array.shape}"
            )
        return spec, array


@lru_cache(maxsize=256)
def _signature(name: str, spec: OperandSpec | None, root: int | None) -> Signature:
    return Signature(name, {} if root is None else {"root": str(root)}, spec)


def _target(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any], kind: str) -> Array:
    if out is None:
        return allocate(shape, dtype, kind in ON_DEVICE)  # type: ignore[no-any-return]
    (target,) = unpack_out(out, None, [shape])
    require_place(target, kind in ON_DEVICE)
    require_dtype(target, dtype)
    return target


def _flat(array: Array) -> Array:
    """A view if `array` is contiguous, and otherwise a copy."""
    return array.ravel() if array.dtype.hasobject else array.ravel().view(np.uint8)


@contextmanager
def _contiguous(target: Array) -> Iterator[Array]:
    """`target`, or a contiguous stand-in that is copied to it afterwards."""
    array = target
    if not target.flags.c_contiguous:
        array = allocate(target.shape, target.dtype, isinstance(target, DeviceArray))
    yield array
    if array is not target:
        target[...] = array
