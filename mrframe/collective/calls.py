"""All that follows from a reducing call's arguments but for the values, worked out once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from mrframe.algebra.monoid import Monoid
from mrframe.collective import cost, schedules
from mrframe.collective.agreement import Signature
from mrframe.collective.buckets import Bucket, fill_buckets
from mrframe.collective.executor import Combine, Plan
from mrframe.collective.operands import ON_DEVICE, Array, Form, allocate, require_place
from mrframe.collective.reductions import NAMES, Arithmetic, Reduction
from mrframe.collective.schedules import Schedule
from mrframe.errors import UsageError

Op = str | Monoid
Shortcut = tuple[Signature, Plan, Combine, Callable[[Array], object] | None]


@dataclass(frozen=True, slots=True)
class Call:
    form: Form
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
        pairs = zip(self.form.leaves, self.reductions, strict=True)
        return [allocate(leaf[0], how.result, how.on_device) for leaf, how in pairs]

    def check_out(self, targets: list[Array]) -> None:
        for leaf, reduction in enumerate(self.reductions):
            require_place(targets[leaf], reduction.on_device)
            if targets[leaf].dtype != reduction.result:
                reduction.check_out(targets[leaf])

    def of_nothing(self, targets: list[Array] | None) -> list[Array]:
        return [
            reduction.of_nothing(self.form.leaves[leaf][0], targets[leaf] if targets else None)
            for leaf, reduction in enumerate(self.reductions)
        ]

    def present(self, targets: list[Array] | None) -> Any:
        pairs = zip(self.reductions, targets or (), strict=True)
        return self.form.build([reduction.present(target) for reduction, target in pairs])


def check_op(op: object) -> None:
    if not (isinstance(op, Monoid) or (isinstance(op, str) and op in NAMES)):
        raise UsageError(f"op must be one of {', '.join(NAMES)} or a Monoid, not {op!r}")


def prepare(
    rank: int,
    topology: cost.Topology,
    scale: int,
    name: str,
    form: Form,
    op: Op,
    weighted: bool,
    algorithm: str | None,
    root: int | None,
) -> Call:
    check_op(op)
    if weighted and op != "mean":
        raise UsageError(f"weight= goes with op='mean', not with {op!r}")
    size = topology.size
    count = {"scan": rank + 1, "exscan": rank}.get(name, size)  # of ranks in this rank's result
    op_name, commutative, reduction_for = _meaning(op, count)
    options = {"op": op_name, "weight": "given" if weighted else "none"}
    if name == "all_reduce":
        cost.check_algorithm(algorithm, str(op), commutative=commutative)
        options["algorithm"] = str(algorithm)
    if root is not None:
        options["root"] = str(root)

    def schedule_for(nbytes: int) -> Schedule:
        if algorithm == "auto":
            chosen = cost.choose(nbytes, topology, commutative=commutative)
            return cost.all_reduce_schedule(chosen, rank, topology)
        if algorithm is not None:
            return cost.all_reduce_schedule(algorithm, rank, topology)
        if root is not None:
            return schedules.tree_reduce(rank, size, root)
        return schedules.scan(rank, size) if name == "scan" else schedules.exscan(rank, size)

    @cache
    def reduction_of(dtype: np.dtype[Any], on_device: bool) -> Reduction:
        if not on_device:
            return reduction_for(dtype)
        from mrframe.collective.cuda.reductions import device_reduction

        return device_reduction(op, count, scale, dtype)

    reductions = [reduction_of(dtype, kind in ON_DEVICE) for _, dtype, kind in form.leaves]
    lengths = [prod(shape) for shape, _, _ in form.leaves]
    buckets = [] if name == "reduce_scatter" else fill_buckets(lengths, reductions, schedule_for)
    return Call(
        form,
        Signature(name, options, form),
        reductions,
        buckets,
        commutative,
        has_result=count > 0 and root in (None, rank),
        spreads=name == "all_reduce" and size > 1,
    )


def _meaning(op: Op, count: int) -> tuple[str, bool, Callable[[np.dtype[Any]], Reduction]]:
    if isinstance(op, str):
        return op, True, lambda dtype: Arithmetic(op, dtype, count)
    from mrframe.collective import monoids  # which costs a rank the loading of Arrow

    return monoids.describe_monoid(op), op.commutative, lambda d: monoids.monoid_reduction(op, d)
