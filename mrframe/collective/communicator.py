"""The collectives, as one rank calls them."""

import contextvars
import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache, partial
from numbers import Integral
from typing import Any, Self

import numpy as np

from mrframe.algebra.monoid import Monoid
from mrframe.collective import calls, cost, movement, schedules, watch
from mrframe.collective.agreement import Signature, Turn
from mrframe.collective.buckets import Reducer
from mrframe.collective.executor import chunk_bounds, execute, make_plan
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import (
    Array,
    Form,
    require_dtype,
    require_writable,
    unaliased,
    unpack,
    unpack_out,
    wrap,
)
from mrframe.collective.reductions import WeightedMean, Weights
from mrframe.errors import UsageError

Op = str | Monoid

_REMEMBERED_CALLS = 256
_BARRIER = Signature("barrier", {})


class Communicator:
    """One rank's handle on its group. `Group.run` passes one in, and `join_group` returns one.

    Every rank must make the same calls in the same order. If they do not, each gets a
    `CollectiveError` that says how they differ, and may go on to the next call.

    `x` is an array, a CPU tensor or a scalar, and the result is of the same kind. The calls that
    keep the shape also take lists and dicts of them. `x` is never changed unless it is `out`.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.state: dict[Any, Any] = {}
        """Whatever this rank wants to keep from one `Group.run` to the next."""
        self._mesh = mesh
        self._turn = Turn(mesh)
        self._reducer = Reducer(mesh)
        self._prepare = lru_cache(_REMEMBERED_CALLS)(partial(calls.prepare, mesh.rank, mesh.layout))
        # Which rank overflows is an accident of the schedule, so none of them warns.
        self._quietly = contextvars.copy_context().run
        self._quietly(np.seterr, all="ignore")
        self._background = ThreadPoolExecutor(1, "mrframe-collective")
        self._background_thread: int | None = None
        self._pending: Future[Any] | None = None

    @property
    def rank(self) -> int:
        return self._mesh.rank

    @property
    def size(self) -> int:
        return self._mesh.size

    @property
    def transport(self) -> str:
        """What joins the ranks: "shm", "tcp" or "shm+tcp"."""
        layout = self._mesh.layout
        if len(layout.nodes) == 1 or layout.local == cost.TCP:
            return "tcp" if layout.local == cost.TCP else "shm"
        return "tcp" if len(layout.nodes) == self.size else "shm+tcp"

    # Reducing

    def all_reduce(
        self,
        x: Any,
        op: Op = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        algorithm: str = "auto",
    ) -> Any:
        """Combine `x` across the ranks, element by element. Every rank gets the same bits.

        `op` is "sum", "prod", "min", "max", "mean" or a `Monoid`. `weight` is this rank's in a
        mean, such as the size of its batch. `algorithm` is "auto", "ring", "halving_doubling",
        "recursive_doubling", "tree" or "hierarchical".
        """
        return self._reduce("all_reduce", x, op, out, weight, algorithm, None)

    def all_reduce_async(
        self,
        x: Any,
        op: Op = "sum",
        *,
        out: Any = None,
        weight: float | None = None,
        algorithm: str = "auto",
    ) -> Future[Any]:
        """Start an `all_reduce` and return at once. Leave `x` and `out` alone until it is done.

        Calls run in the order in which they were made, blocking ones included.
        """
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # cancelling would put this rank out of step

        def run() -> None:
            self._background_thread = threading.get_ident()
            try:
                result = self._reduce("all_reduce", x, op, out, weight, algorithm, None)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)

        self._pending = future
        self._background.submit(run)
        return future

    def reduce(
        self, x: Any, op: Op = "sum", *, root: int = 0, out: Any = None, weight: float | None = None
    ) -> Any:
        """As `all_reduce`, but only `root` gets the result. The others get None."""
        return self._reduce("reduce", x, op, out, weight, None, root)

    def scan(self, x: Any, op: Op = "sum", *, out: Any = None) -> Any:
        """Rank r gets the reduction over ranks 0 to r."""
        return self._reduce("scan", x, op, out, None, None, None)

    def exscan(self, x: Any, op: Op = "sum", *, out: Any = None) -> Any:
        """Rank r gets the reduction over the ranks before it; rank 0, that of nothing."""
        return self._reduce("exscan", x, op, out, None, None, None)

    def reduce_scatter(
        self, x: Any, op: Op = "sum", *, out: Any = None, weight: float | None = None
    ) -> Any:
        """Rank r gets `numpy.array_split(all_reduce(x), size)[r]`."""
        with self._begin("reduce_scatter"):
            form, (source,) = unpack(x, nested=False)
            if not source.ndim:
                raise UsageError("reduce_scatter splits the first axis of x, and a scalar has none")
            call = self._call("reduce_scatter", form, op, weight, None, None)
            (reduction,) = call.reductions
            rows = chunk_bounds(len(source), self.size)
            shape = (rows[self.rank + 1] - rows[self.rank], *source.shape[1:])
            if out is None:
                target = np.empty(shape, reduction.result)
            else:
                (target,) = unpack_out(out, None, [shape])
                reduction.check_out(target)
                (source,) = unaliased([source], [target])
            self._turn.agree(call.signature)
            if weight is not None:
                reduction = WeightedMean(reduction, self._weigh(weight))
            ring, ordered = schedules.ring_reduce_scatter, schedules.ordered_reduce_scatter
            schedule = (ring if call.commutative else ordered)(self.rank, self.size)
            self._quietly(self._reducer.reduce_scatter, schedule, reduction, source, target)
        return call.present([target]) if out is None else out

    # Moving

    def broadcast(self, x: Any = None, *, root: int = 0, out: Any = None) -> Any:
        """Every rank gets `root`'s `x`. The others pass one like it, or None."""
        with self._begin("broadcast"):
            root = self._checked_root(root, x)
            like = out if x is None else x
            form, sources = (None, []) if like is None else unpack(like)
            targets = None
            if form is not None and out is not None:
                targets = unpack_out(out, form.nest, [source.shape for source in sources])
                for source, target in zip(sources, targets, strict=True):
                    require_dtype(target, source.dtype)
                sources = unaliased(sources, targets) if self.rank == root else []
            form = self._turn.agree(_signature("broadcast", form, root))
            assert form is not None
            targets = targets or [np.empty(shape, dtype) for shape, dtype, _ in form.leaves]
            for leaf, target in enumerate(targets):
                movement.broadcast(
                    self._mesh, root, sources[leaf] if self.rank == root else None, target
                )
        return form.build(targets) if out is None else out

    def scatter(self, x: Any = None, *, root: int = 0, out: Any = None) -> Any:
        """Rank r gets `x[r]` of `root`'s `x`. The others pass one like it, or None."""
        with self._begin("scatter"):
            root = self._checked_root(root, x)
            form, source = None, None
            if x is not None:
                form, source = self._rows("scatter", x)
            elif out is not None:
                ((shape, dtype, kind),) = unpack(out, "out", nested=False)[0].leaves
                form = Form(None, (((self.size, *shape), dtype, kind),))
            target = None if form is None else _target(out, form, lambda shape: shape[1:])
            form = self._turn.agree(_signature("scatter", form, root))
            assert form is not None
            if target is None:
                target = _target(None, form, lambda shape: shape[1:])
            movement.scatter(self._mesh, root, source, target)
        kind = form.leaves[0][2]
        return wrap(target, "scalar" if kind == "array" else kind) if out is None else out

    def gather(self, x: Any, *, root: int = 0, out: Any = None) -> Any:
        """`root` gets every rank's `x`, stacked on a new first axis. The others get None."""
        with self._begin("gather"):
            root = self._checked_root(root)
            form, (source,) = unpack(x, nested=False)
            target = _target(out, form, self._stacked) if self.rank == root else None
            self._turn.agree(_signature("gather", form, root))
            movement.gather(self._mesh, root, source, target)
        return None if target is None else form.build([target]) if out is None else out

    def all_gather(self, x: Any, *, out: Any = None) -> Any:
        """Every rank gets every rank's `x`, stacked on a new first axis."""
        with self._begin("all_gather"):
            form, (source,) = unpack(x, nested=False)
            target = _target(out, form, self._stacked)
            self._turn.agree(_signature("all_gather", form, None))
            movement.all_gather(self._mesh, source, target)
        return form.build([target]) if out is None else out

    def all_to_all(self, x: Any, *, out: Any = None) -> Any:
        """Row j of rank r's result is row r of rank j's `x`."""
        with self._begin("all_to_all"):
            form, source = self._rows("all_to_all", x)
            target = _target(out, form, lambda shape: shape)
            (source,) = unaliased([source], [target])
            self._turn.agree(_signature("all_to_all", form, None))
            movement.all_to_all(self._mesh, source, target)
        return form.build([target]) if out is None else out

    def barrier(self) -> None:
        """Return once every rank has called this."""
        with self._begin("barrier"):
            self._turn.agree(_BARRIER)

    # Leaving

    def close(self) -> None:
        """Finish the calls that were started, and leave the group."""
        self._finish_pending()
        self._mesh.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Communicator: rank {self.rank} of {self.size}, {self.transport}>"

    def __reduce__(self) -> Any:
        raise UsageError("a Communicator cannot leave the process that joined its group")

    def _end_run(self, reason: str) -> watch.Watch:
        """Tell any rank that waits for another call why none will come."""
        self._finish_pending()
        self._mesh.watch.end_run(reason)
        return self._mesh.watch

    # The way of a call

    def _begin(self, name: str) -> Turn:
        if self._pending is not None:
            background = threading.get_ident() == self._background_thread
            if not background:
                self._finish_pending()
            # In the background, staying awake would take the core from the work it overlaps.
            self._mesh.watch.patience = 0.0 if background else watch.PATIENCE
        return self._turn.of(name)

    def _finish_pending(self) -> None:
        if self._pending is not None:
            wait([self._pending])
            self._pending = None
            self._mesh.watch.patience = watch.PATIENCE

    def _reduce(
        self, name: str, x: Any, op: Op, out: Any, weight: Any, algorithm: str | None, root: Any
    ) -> Any:
        with self._begin(name):
            form, sources = unpack(x)
            if name == "reduce":
                root = self._checked_root(root)
                out = out if self.rank == root else None
            call = self._call(name, form, op, weight, algorithm, root)
            if out is None:
                targets = call.allocate() if call.has_result else None
            else:
                if out is x:
                    require_writable(form, targets := sources)
                else:
                    targets = unpack_out(out, form.nest, [source.shape for source in sources])
                call.check_out(targets)
                sources = unaliased(sources, targets)
            self._turn.agree(call.signature)
            weights = None if weight is None else self._weigh(weight)
            self._quietly(
                self._reducer.reduce,
                call.buckets,
                sources,
                targets if call.has_result else None,
                weights,
                call.spreads,
            )
        if not call.has_result:
            if name == "reduce":
                return None
            targets = call.of_nothing(targets)
        return call.present(targets) if out is None else out

    def _call(
        self, name: str, form: Form, op: Op, weight: Any, algorithm: str | None, root: int | None
    ) -> calls.Call:
        if weight is not None:
            _checked_weight(weight)
        try:
            return self._prepare(name, form, op, weight is not None, algorithm, root)
        except TypeError:  # an argument that cannot be hashed, and so not a valid one
            return self._prepare.__wrapped__(name, form, op, weight is not None, algorithm, root)

    def _weigh(self, weight: float) -> Weights:
        total = np.array([float(weight)])
        plan = make_plan(schedules.recursive_doubling(self.rank, self.size), (0, 1), total.itemsize)
        self._quietly(execute, plan, self._mesh.links, total, total, np.add)
        if not 0 < total[0] < math.inf:
            raise self._turn.unanimous(UsageError(f"the ranks' weights add up to {total[0]:g}"))
        return Weights(float(weight), float(total[0]))

    def _checked_root(self, root: Any, x: Any = ...) -> int:
        if not isinstance(root, Integral) or not 0 <= int(root) < self.size:
            raise UsageError(f"root must be a rank from 0 to {self.size - 1}, not {root!r}")
        if root == self.rank and x is None:
            raise UsageError(f"rank {root} is the root, so it must pass x")
        return int(root)

    def _rows(self, name: str, x: Any) -> tuple[Form, Array]:
        form, (array,) = unpack(x, nested=False)
        if array.shape[:1] != (self.size,):
            raise UsageError(
                f"{name} needs a row for each of {self.size} ranks, not shape {array.shape}"
            )
        return form, array

    def _stacked(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (self.size, *shape)


@lru_cache(_REMEMBERED_CALLS)
def _signature(name: str, form: Form | None, root: int | None) -> Signature:
    return Signature(name, {} if root is None else {"root": str(root)}, form)


def _target(out: Any, form: Form, reshaped: Any) -> Array:
    ((shape, dtype, _),) = form.leaves
    if out is None:
        return np.empty(reshaped(shape), dtype)
    (target,) = unpack_out(out, None, [reshaped(shape)])
    require_dtype(target, dtype)
    return target


def _checked_weight(weight: Any) -> None:
    try:
        valid = not isinstance(weight, str) and 0 <= float(weight) < math.inf
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        raise UsageError(f"weight must be a finite number that is not negative, not {weight!r}")
