"""The collectives that move data without combining it: as bytes, or pickled if it is objects."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from mrframe.collective import schedules
from mrframe.collective.agreement import CallGuard, Signature
from mrframe.collective.device_array import DeviceArray
from mrframe.collective.executor import SEGMENT_BYTES, exchange, execute, plan_of
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import (
    ON_DEVICE,
    Array,
    Mergeable,
    OperandSpec,
    allocate,
    boxed,
    require_dtype,
    require_place,
    sent_dtype,
    unaliased,
    unpack,
    unpack_out,
    wrap_result,
)
from mrframe.collective.routes import Routes
from mrframe.collective.schedules import Schedule
from mrframe.collective.strings import as_text, store_text, takes_text, unpack_with_text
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
            spec, sources = (None, []) if like is None else unpack_with_text(like)
            targets = []
            if spec is not None and out is not None:
                targets = unpack_out(out, spec.nest, [source.shape for source in sources])
                for source, target in zip(sources, targets, strict=True):
                    require_place(target, isinstance(source, DeviceArray))
                    if not takes_text(target, source):
                        require_dtype(target, source.dtype)
                sources = unaliased(sources, targets)

            spec = self._agree("broadcast", spec, root)
            targets = targets or [_target(None, *leaf) for leaf in spec.leaves]
            for leaf, target in enumerate(targets):
                with _contiguous(target, sent_dtype(*spec.leaves[leaf][1:])) as array:
                    if self._rank == root and sources[leaf] is not array:
                        array[...] = sources[leaf]
                    self._spread(_flat(array), root)
        if out is not None:
            return out
        for leaf, (_, _, kind) in enumerate(spec.leaves):
            targets[leaf] = boxed(targets[leaf].item()) if kind == "number" else targets[leaf]
        return spec.build(targets)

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
            root = self._mesh.checked_rank(root) if name == "gather" else None
            spec, (source,) = unpack_with_text(x, nested=False)
            if root not in (None, self._rank):
                self._agree(name, spec, root)
                self._run(schedules.gather, source, source, root)
                return None
            ((shape, dtype, kind),) = spec.leaves
            dtype = out.dtype if takes_text(out, source) else dtype
            target = _target(out, (self._size, *shape), dtype, kind)
            self._agree(name, spec, root)
            with _contiguous(target, source.dtype) as array:
                array[self._rank, ...] = source
                if root is None:
                    self._run(schedules.ring_all_gather, array, array)
                else:
                    self._run(schedules.gather, array, array, root)
        if out is not None:
            return out
        return spec.build([as_text(target) if isinstance(x, str | bytes) else target])

    def merge(
        self, name: str, x: Mergeable, out: Any, default_op: bool, label: Any, root: Any
    ) -> Any:
        """`reduce` or `all_reduce` of an accumulator. A rank with a result merges all states."""
        with self._guard.begin(name):
            if not default_op or (out is not None and out is not x):
                raise UsageError("an Accumulator takes no op or weight, and no out but itself")
            root = self._mesh.checked_rank(root) if name == "reduce" else None
            signature = Signature(name, {"root": str(root), **x._definition()})
            try:
                states = np.full(self._size, boxed(x._packed()))
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise UsageError(f"the states cannot be pickled: {error}") from None
            self._guard.agree(signature if label is None else signature.labelled(label))
            if root is None:
                self._run(schedules.ring_all_gather, states, states)
            else:
                own = states if root == self._rank else states[:1]
                self._run(schedules.gather, own, own, root)
        return x._merged(states.tolist(), in_place=out is x) if root in (None, self._rank) else None

    def concatenate(self, name: str, x: Any, out: Any, root: Any = None) -> Any:
        """`gather` or `all_gather` of arrays whose lengths may differ."""
        rank, size = self._rank, self._size
        with self._guard.begin(name):
            root = self._mesh.checked_rank(root) if name == "gather" else None
            spec, (source,) = self._ragged(name, [x], ["x"])
            self._agree(name, spec, root, "concatenate")
            lengths = np.full(size, len(source), np.int64)
            self._run(schedules.ring_all_gather, lengths, lengths)

        # Only now can `out` be checked, so the ranks agree again.
        with self._guard.begin(name):
            if root not in (None, rank):
                self._agree(name, spec, root, "concatenate")
                self._run(schedules.gather, source, source, root)
                return None
            rows = [0, *accumulate(lengths.tolist())]
            target = _target(out, (rows[-1], *source.shape[1:]), *spec.leaves[0][1:])
            self._agree(name, spec, root, "concatenate")
            with _contiguous(target) as array:
                array[rows[rank] : rows[rank + 1]] = source
                width = len(_flat(array)) // max(rows[-1], 1)
                bounds = tuple(row * width for row in rows)
                if root is None:
                    self._run(schedules.ring_all_gather, array, array, bounds=bounds)
                else:
                    self._run(schedules.gather, array, array, root, bounds=bounds)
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

    def uneven_all_to_all(self, parts: Any, out: Any) -> Any:
        rank, size, name = self._rank, self._size, "all_to_all"
        with self._guard.begin(name):
            for given in (parts, *([] if out is None else [out])):
                if not isinstance(given, list | tuple) or len(given) != size:
                    raise UsageError(
                        f"uneven=True takes a list of {size} arrays, one for each rank"
                    )
            spec, sources = self._ragged(name, parts, [f"x[{peer}]" for peer in range(size)])
            self._agree(name, spec, None, "uneven")
            lengths = np.array([len(source) for source in sources], np.int64)
            self._run(schedules.all_to_all, lengths.copy(), lengths)

        with self._guard.begin(name):
            (_, *row), dtype, kind = spec.leaves[0]
            shapes = [(length, *row) for length in lengths.tolist()]
            targets = [_target(None, shape, dtype, kind) for shape in shapes if out is None]
            if out is not None:
                targets = unpack_out(out, (list, tuple(range(size)), (None,) * size), shapes)
                for target in targets:
                    require_place(target, kind in ON_DEVICE)
                    require_dtype(target, dtype)
                sources = unaliased(sources, targets)
            self._agree(name, spec, None, "uneven")
            targets[rank][...] = sources[rank]
            for peer in (send.peer for send, _ in schedules.all_to_all(rank, size).steps if send):
                with _contiguous(targets[peer]) as array:
                    links, scale = self._routes.links_for(array), self._routes.scale_for(array)
                    exchange(links, peer, _flat(sources[peer]), peer, _flat(array), scale)
        return [spec.build([target]) for target in targets] if out is None else out

    def _ragged(
        self, name: str, parts: Sequence[Any], paths: Sequence[str]
    ) -> tuple[OperandSpec, list[Array]]:
        """The parts' arrays, and the spec that they share, in which -1 stands for any length."""
        specs, arrays = [], []
        for part, path in zip(parts, paths, strict=True):
            spec, (array,) = unpack(part, path, nested=False)
            if not array.ndim:
                raise UsageError(f"{name} joins arrays on their first axis, and {path} has none")
            specs.append(OperandSpec(None, (((-1, *array.shape[1:]), *spec.leaves[0][1:]),)))
            arrays.append(array)
            if (theirs := specs[-1].facts()["x"]) != (first := specs[0].facts()["x"]):
                raise UsageError(
                    f"parts may differ only in length, but {path} is {theirs}, and x[0] is {first}"
                )
        return specs[0], arrays

    def _agree(
        self, name: str, spec: OperandSpec | None, root: int | None = None, flag: str = ""
    ) -> OperandSpec:
        if spec is not None:
            self._routes.admit(spec)
        agreed = self._guard.agree(_signature(name, spec, root, flag))
        assert agreed is not None  # the root always has one
        return agreed

    def _run(
        self,
        schedule: Callable[..., Schedule],
        source: Array,
        target: Array,
        *root: int,
        bounds: tuple[int, ...] | None = None,
    ) -> None:
        reading = _flat(source)
        writing = reading if target is source else _flat(target)
        place, scale = (self._rank, self._size, *root), self._routes.scale_for(reading)
        plan = plan_of(schedule, place, bounds or len(reading), reading.itemsize, scale)
        execute(plan, self._routes.links_for(reading), reading, writing)

    def _checked_sender(self, root: Any, x: Any) -> int:
        sender = self._mesh.checked_rank(root)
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
def _signature(name: str, spec: OperandSpec | None, root: int | None, flag: str) -> Signature:
    options = ({} if root is None else {"root": str(root)}) | ({flag: "True"} if flag else {})
    return Signature(name, options, spec)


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
def _contiguous(target: Array, sent: np.dtype[Any] | None = None) -> Iterator[Array]:
    """`target`, or a contiguous stand-in of the dtype that is sent, which is then copied to it."""
    array, dtype = target, target.dtype if sent is None else sent
    if not target.flags.c_contiguous or dtype != target.dtype:
        array = allocate(target.shape, dtype, isinstance(target, DeviceArray))
    yield array
    if dtype != target.dtype:
        store_text(target, array)
    elif array is not target:
        target[...] = array
