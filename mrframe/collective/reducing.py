"""The collectives that combine, from their arguments to their results."""

import contextvars
import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mrframe.collective import calls, schedules
from mrframe.collective.agreement import Turn
from mrframe.collective.buckets import BucketRunner
from mrframe.collective.calls import Call, Op
from mrframe.collective.executor import chunk_bounds, execute, plan_of
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import (
    Array,
    Form,
    allocate,
    require_place,
    require_writable,
    unaliased,
    unpack,
    unpack_out,
)
from mrframe.collective.reductions import Weights
from mrframe.collective.routes import Routes
from mrframe.errors import UsageError

_REMEMBERED_CALLS = 256


class Reducing:
    def __init__(self, mesh: Mesh, turn: Turn, routes: Routes) -> None:
        self._mesh, self._turn, self._routes = mesh, turn, routes
        self._runner = BucketRunner(mesh, routes)
        prepare = partial(calls.prepare, mesh.rank, mesh.topology)
        self._prepare = lru_cache(_REMEMBERED_CALLS)(prepare)
        self._shortcuts: dict[object, calls.Shortcut | None] = {}
        # Which rank overflows is an accident of the schedule, so none of them warns.
        self._quietly = contextvars.copy_context().run
        self._quietly(np.seterr, all="ignore")

    def elementwise(
        self,
        name: str,
        x: Any,
        op: Op,
        out: Any,
        weight: Any = None,
        *,
        algorithm: str | None = None,
        root: Any = None,
    ) -> Any:
        """`all_reduce`, `reduce`, `scan` or `exscan`: those whose result has the shape of `x`."""
        with self._turn.of(name):
            form, sources = unpack(x)
            if name == "reduce":
                root = self._mesh.checked_root(root)
                out = out if root == self._mesh.rank else None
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
            filled = targets if call.has_result else None
            self._quietly(self._runner.reduce, call.buckets, sources, filled, weights, call.spreads)

        if not call.has_result:
            if name == "reduce":
                return None
            targets = call.of_nothing(targets)
        return call.present(targets) if out is None else out

    def all_reduce_array(self, x: Array, op: Op, out: Array | None, algorithm: str) -> Any:
        """The commonest call. Once it has worked, it needs only the agreement and the plan."""
        key = x.shape, x.dtype, op, algorithm
        if (shortcut := self._shortcuts.get(key)) is None or not x.flags.carray:
            result = self.elementwise("all_reduce", x, op, out, algorithm=algorithm)
            if key not in self._shortcuts and len(self._shortcuts) < _REMEMBERED_CALLS:
                call = self._call("all_reduce", unpack(x)[0], op, None, algorithm, None)
                self._shortcuts[key] = call.shortcut()
            return result
        signature, plan, combine, finish = shortcut
        with self._turn.of("all_reduce"):
            source = target = x.ravel()
            if out is None:
                target = (out := np.empty(x.shape, x.dtype)).ravel()
            self._turn.agree(signature)
            self._quietly(execute, plan, self._mesh.links, source, target, combine, finish)
        return out

    def reduce_scatter(self, x: Any, op: Op, out: Any, weight: Any) -> Any:
        with self._turn.of("reduce_scatter"):
            form, (source,) = unpack(x, nested=False)
            if not source.ndim:
                raise UsageError("reduce_scatter splits the first axis of x, and a scalar has none")
            call = self._call("reduce_scatter", form, op, weight, None, None)
            (reduction,) = call.reductions
            rank, rows = self._mesh.rank, chunk_bounds(len(source), self._mesh.size)
            shape = (rows[rank + 1] - rows[rank], *source.shape[1:])
            if out is None:
                target = allocate(shape, reduction.result, reduction.on_device)
            else:
                (target,) = unpack_out(out, None, [shape])
                require_place(target, reduction.on_device)
                reduction.check_out(target)
                (source,) = unaliased([source], [target])

            self._turn.agree(call.signature)
            if weight is not None:
                reduction = reduction.weighted(self._weigh(weight))
            ring, ordered = schedules.ring_reduce_scatter, schedules.ordered_reduce_scatter
            schedule = ring if call.commutative else ordered
            self._quietly(self._runner.reduce_scatter, schedule, reduction, source, target)
        return call.present([target]) if out is None else out

    def _call(
        self, name: str, form: Form, op: Op, weight: Any, algorithm: str | None, root: int | None
    ) -> Call:
        if weight is not None:
            _check_weight(weight)
        terms = self._routes.admit(form), name, form, op, weight is not None, algorithm, root
        try:
            return self._prepare(*terms)
        except TypeError:  # an argument that cannot be hashed, which `prepare` has better words for
            return self._prepare.__wrapped__(*terms)

    def _weigh(self, weight: float) -> Weights:
        mesh, total = self._mesh, np.array([float(weight)])
        plan = plan_of(schedules.recursive_doubling, (mesh.rank, mesh.size), 1, total.itemsize)
        self._quietly(execute, plan, mesh.links, total, total, np.add)
        if not 0 < total.item() < math.inf:
            raise self._turn.unanimous(UsageError(f"the ranks' weights add up to {total.item():g}"))
        return Weights(float(weight), total.item())


def _check_weight(weight: Any) -> None:
    try:
        valid = not isinstance(weight, str) and 0 <= float(weight) < math.inf
    except (TypeError, ValueError, OverflowError, RuntimeError):
        valid = False
    if not valid:
        raise UsageError(f"weight must be a finite number that is not negative, not {weight!r}")
