"""The collectives that combine data: all-reduce, reduce, reduce-scatter and the scans."""

import contextvars
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from mrframe.algebra.monoid import Monoid
from mrframe.collective import cost, schedules
from mrframe.collective.agreement import CallGuard, Signature
from mrframe.collective.buckets import Bucket, BucketRunner, fill_buckets
from mrframe.collective.executor import Combine, Plan, chunk_bounds, execute, plan_of
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import (
    ON_DEVICE,
    Array,
    OperandSpec,
    allocate,
    require_place,
    require_writable,
    unaliased,
    unpack,
    unpack_out,
)
from mrframe.collective.reductions import NAMES, Arithmetic, Reduction, Weights
from mrframe.collective.routes import Routes
from mrframe.collective.schedules import Schedule
from mrframe.errors import UsageError

_REMEMBERED_CALLS = 256

Op = str | Monoid
Shortcut = tuple[Signature, Plan, Combine, Callable[[Array], object] | None]


@dataclass(frozen=True, slots=True)
class PreparedCall:
    """A reducing call's signature, reductions and buckets, cached for calls with like arguments."""

    spec: OperandSpec
    signature: Signature
    reductions: list[Reduction]  # one for each array
    buckets: list[Bucket]
    commutative: bool
    has_result: bool  # on this rank
    spreads: bool  # whether the schedule passes complete states on

    def shortcut(self) -> Shortcut | None:
        """All that an all-reduce needs, if it is one bucket that needs no staging."""
        if len(self.buckets) != 1 or not self.buckets[0].direct:
            return None
        _, reduction, plan, _ = self.buckets[0]
        return self.signature, plan, reduction.combine, reduction.finish

    def allocate(self) -> list[Array]:
        pairs = zip(self.spec.leaves, self.reductions, strict=True)
        return [allocate(leaf[0], how.result, how.on_device) for leaf, how in pairs]

    def check_out(self, targets: list[Array]) -> None:
        for leaf, reduction in enumerate(self.reductions):
            require_place(targets[leaf], reduction.on_device)
            if targets[leaf].dtype != reduction.result:
                reduction.check_out(targets[leaf])

    def of_nothing(self, targets: list[Array] | None) -> list[Array]:
        return [
            reduction.of_nothing(self.spec.leaves[leaf][0], targets[leaf] if targets else None)
            for leaf, reduction in enumerate(self.reductions)
        ]

    def present(self, targets: list[Array] | None) -> Any:
        pairs = zip(self.reductions, targets or (), strict=True)
        return self.spec.build([reduction.present(target) for reduction, target in pairs])


def prepare(
    rank: int,
    topology: cost.Topology,
    scale: int,
    name: str,
    spec: OperandSpec,
    op: Op,
    weighted: bool,
    algorithm: str | None,
    root: int | None,
) -> PreparedCall:
    if not (isinstance(op, Monoid) or (isinstance(op, str) and op in NAMES)):
        raise UsageError(f"op must be one of {', '.join(NAMES)} or a Monoid, not {op!r}")
    if weighted and op != "mean":
        raise UsageError(f"weight= goes with op='mean', not with {op!r}")
    size = topology.size
    count = {"scan": rank + 1, "exscan": rank}.get(name, size)  # of ranks in this rank's result
    op_name, commutative, reduction_for = _resolve_op(op, count)
    options = {"op": op_name, "weight": "given" if weighted else "none"}
    if name == "all_reduce":
        cost.check_algorithm(algorithm, str(op), commutative=commutative)
        options["algorithm"] = str(algorithm)
    if root is not None:
        options["root"] = str(root)

    def schedule_for(nbytes: int) -> Schedule:
        chosen = algorithm
        if chosen == "auto":
            chosen = cost.choose(nbytes, topology, commutative=commutative)
        if chosen == "hierarchical":
            return schedules.hierarchical(rank, topology.nodes)
        if chosen is not None:
            return cost.FLAT[chosen](rank, size)
        if root is not None:
            return schedules.tree_reduce(rank, size, root)
        return schedules.scan(rank, size) if name == "scan" else schedules.exscan(rank, size)

    @cache
    def reduction_of(dtype: np.dtype[Any], on_device: bool) -> Reduction:
        if not on_device:
            return reduction_for(dtype)
        from mrframe.collective.cuda.reductions import device_reduction

        return device_reduction(op, count, scale, dtype)

    reductions = [reduction_of(dtype, kind in ON_DEVICE) for _, dtype, kind in spec.leaves]
    lengths = [math.prod(shape) for shape, _, _ in spec.leaves]
    buckets = [] if name == "reduce_scatter" else fill_buckets(lengths, reductions, schedule_for)
    return PreparedCall(
        spec,
        Signature(name, options, spec),
        reductions,
        buckets,
        commutative,
        has_result=count > 0 and root in (None, rank),
        spreads=name == "all_reduce" and size > 1,
    )


def _resolve_op(op: Op, count: int) -> tuple[str, bool, Callable[[np.dtype[Any]], Reduction]]:
    if isinstance(op, str):
        return op, True, lambda dtype: Arithmetic(op, dtype, count)
    from mrframe.collective import monoids  # which costs a rank the loading of Arrow

    return monoids.describe_monoid(op), op.commutative, lambda d: monoids.monoid_reduction(op, d)


class ReduceCollectives:
    """Implements the reducing collectives for one rank."""

    def __init__(self, mesh: Mesh, guard: CallGuard, routes: Routes) -> None:
        self._mesh, self._guard, self._routes = mesh, guard, routes
        self._runner = BucketRunner(mesh, routes)
        self._prepare = lru_cache(_REMEMBERED_CALLS)(partial(prepare, mesh.rank, mesh.topology))
        self._shortcuts: dict[object, Shortcut | None] = {}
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
        with self._guard.begin(name):
            spec, sources = unpack(x)
            if name == "reduce":
                root = self._mesh.checked_root(root)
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

            self._guard.agree(call.signature)
            weights = None if weight is None else self._share_weights(weight)
            filled = targets if call.has_result else None
            self._quietly(self._runner.reduce, call.buckets, sources, filled, weights, call.spreads)

        if not call.has_result:
            if name == "reduce":
                return None
            targets = call.of_nothing(targets)
        return call.present(targets) if out is None else out

    def all_reduce_array(self, x: Array, op: Op, out: Array | None, algorithm: str) -> Any:
        """The fast path for one NumPy array: a repeated call only agrees and runs a cached plan."""
        key = x.shape, x.dtype, op, algorithm
        if (shortcut := self._shortcuts.get(key)) is None or not x.flags.carray:
            result = self.elementwise("all_reduce", x, op, out, algorithm=algorithm)
            if key not in self._shortcuts and len(self._shortcuts) < _REMEMBERED_CALLS:
                call = self._call("all_reduce", unpack(x)[0], op, None, algorithm, None)
                self._shortcuts[key] = call.shortcut()
            return result
        signature, plan, combine, finish = shortcut
        with self._guard.begin("all_reduce"):
            source = target = x.ravel()
            if out is None:
                target = (out := np.empty(x.shape, x.dtype)).ravel()
            self._guard.agree(signature)
            self._quietly(execute, plan, self._mesh.links, source, target, combine, finish)
        return out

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
