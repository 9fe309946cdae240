"""The collectives that combine data: all-reduce, reduce, reduce-scatter and the scans."""

import contextvars
import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from mrframe.collective import schedules
from mrframe.collective.agreement import CallGuard
from mrframe.collective.buckets import BucketRunner
from mrframe.collective.executor import chunk_bounds, execute, plan_of
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import (
    OperandSpec,
    allocate,
    require_writable,
    unaliased,
    unpack,
    unpack_out,
)
from mrframe.collective.prepared import REMEMBERED_CALLS, Op, PreparedCall, prepare
from mrframe.collective.reductions import Weights
from mrframe.collective.replay import ReplayCache
from mrframe.collective.routes import Routes
from mrframe.errors import UsageError


class ReduceCollectives:
    """Implements the reducing collectives for one rank."""

    def __init__(self, mesh: Mesh, guard: CallGuard, routes: Routes) -> None:
        self._mesh, self._guard, self._routes = mesh, guard, routes
        self._runner = BucketRunner(mesh, routes)
        self._prepare = lru_cache(REMEMBERED_CALLS)(partial(prepare, mesh.rank, mesh.topology))
        # Which rank overflows is an accident of the schedule, so none of them warns.
        self._quietly = contextvars.copy_context().run
        self._quietly(np.seterr, all="ignore")
        self.replays = ReplayCache(mesh, guard, self._quietly)

    def elementwise(
        self,
        name: str,
        x: Any,
        op: Op,
        out: Any,
        weight: Any = None,
        algorithm: str | None = None,
        label: str | None = None,
        *,
        root: Any = None,
    ) -> Any:
        """`all_reduce`, `reduce`, `scan` or `exscan`: those whose result has the shape of `x`."""
        with self._guard.begin(name):
            spec, sources = unpack(x)
            if name == "reduce":
                root = self._mesh.checked_rank(root)
                out = out if root == self._mesh.rank else None
            call = self._call(name, spec, op, weight, algorithm, root)
            if out is None:
                targets = call.allocate() if call.has_result else None
            else:
                if out is x:
                    require_writable(spec, targets := sources)
                else:
                    targets = unpack_out(out, spec.nest, [source.shape for source in sources])
                call.check_out(targets)
                sources = unaliased(sources, targets)

            if type(op) is type(algorithm) is str and weight is None:
                self.replays.record(call, x, op, out, algorithm)
            self._guard.agree(call.signature if label is None else call.signature.labelled(label))
            weights = None if weight is None else self._share_weights(weight)
            filled = targets if call.has_result else None
            self._quietly(self._runner.reduce, call.buckets, sources, filled, weights, call.spreads)

        if not call.has_result:
            if name == "reduce":
                return None
            targets = call.of_nothing(targets)
        return call.present(targets) if out is None else out

    def reduce_scatter(self, x: Any, op: Op, out: Any, weight: Any) -> Any:
        with self._guard.begin("reduce_scatter"):
            spec, (source,) = unpack(x, nested=False)
            if not source.ndim:
                raise UsageError("reduce_scatter splits the first axis of x, and a scalar has none")
            call = self._call("reduce_scatter", spec, op, weight, None, None)
            (reduction,) = call.reductions
            rank, rows = self._mesh.rank, chunk_bounds(len(source), self._mesh.size)
            shape = (rows[rank + 1] - rows[rank], *source.shape[1:])
            if out is None:
                target = allocate(shape, reduction.result, reduction.on_device)
            else:
                (target,) = unpack_out(out, None, [shape])
                call.check_out([target])
                (source,) = unaliased([source], [target])

            self._guard.agree(call.signature)
            if weight is not None:
                reduction = reduction.weighted(self._share_weights(weight))
            ring, ordered = schedules.ring_reduce_scatter, schedules.ordered_reduce_scatter
            schedule = ring if call.commutative else ordered
            self._quietly(self._runner.reduce_scatter, schedule, reduction, source, target)
        return call.present([target]) if out is None else out

    def _call(
        self, name: str, spec: OperandSpec, op: Op, weight: Any, algorithm: Any, root: int | None
    ) -> PreparedCall:
        if weight is not None:
            _check_weight(weight)
        key = self._routes.admit(spec), name, spec, op, weight is not None, algorithm, root
        try:
            return self._prepare(*key)
        except TypeError:  # an argument that cannot be hashed, which `prepare` has better words for
            return self._prepare.__wrapped__(*key)

    def _share_weights(self, weight: float) -> Weights:
        mesh, total = self._mesh, np.array([float(weight)])
        plan = plan_of(schedules.recursive_doubling, (mesh.rank, mesh.size), 1, total.itemsize)
        self._quietly(execute, plan, mesh.links, total, total, np.add)
        if not 0 < (summed := total.item()) < math.inf:
            raise self._guard.unanimous(UsageError(f"the ranks' weights add up to {summed:g}"))
        return Weights(float(weight), summed)


def _check_weight(weight: Any) -> None:
    try:
        valid = not isinstance(weight, str) and 0 <= float(weight) < math.inf
    except (TypeError, ValueError, OverflowError, RuntimeError):
        valid = False
    if not valid:
        raise UsageError(f"weight must be a finite number that is not negative, not {weight!r}")
