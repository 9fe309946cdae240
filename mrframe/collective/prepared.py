"""Prepare a reducing call: check its options, and choose its reductions, schedules and buckets."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mrframe.algebra.monoid import Monoid
from mrframe.collective import cost, schedules
from mrframe.collective.agreement import Signature
from mrframe.collective.buckets import Bucket, fill_buckets
from mrframe.collective.operands import ON_DEVICE, Array, OperandSpec, allocate, require_place
from mrframe.collective.reductions import NAMES, Arithmetic, Reduction
from mrframe.collective.schedules import Schedule
from mrframe.errors import UsageError

REMEMBERED_CALLS = 256

Op = str | Monoid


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

    reductions = []
    for leaf, (shape, dtype, kind) in enumerate(spec.leaves):
        try:
            reductions.append(reduction_of(dtype, kind in ON_DEVICE))
            reductions[-1].check_operand(shape, dtype)
        except UsageError as error:
            if kind == "none":
                raise UsageError(f"{spec.path(leaf)} is None, which cannot be reduced") from None
            error.args = (f"{spec.path(leaf)}: {error}",) if spec.nest else error.args
            raise
    lengths = [math.prod(shape) for shape, _, _ in spec.leaves]
    spreads, scatters = name == "all_reduce" and size > 1, name == "reduce_scatter"
    buckets = [] if scatters else fill_buckets(lengths, reductions, schedule_for, spreads)
    return PreparedCall(
        spec,
        Signature(name, options, spec),
        reductions,
        buckets,
        commutative,
        has_result=count > 0 and root in (None, rank),
        spreads=spreads,
    )


def _resolve_op(op: Op, count: int) -> tuple[str, bool, Callable[[np.dtype[Any]], Reduction]]:
    if isinstance(op, str):
        return op, True, lambda dtype: Arithmetic(op, dtype, count)
    from mrframe.collective import monoids  # which costs a rank the loading of Arrow

    return monoids.describe_monoid(op), op.commutative, lambda d: monoids.monoid_reduction(op, d)
