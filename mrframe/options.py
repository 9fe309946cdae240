"""What `with_options` sets, for a Frame or Records and all that is made from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from mrframe.dataflow import Source, checked_reducers
from mrframe.errors import UsageError
from mrframe.kernels.cuda.device import check_device
from mrframe.mapreduce.aggregation import Partitioning
from mrframe.mapreduce.plan import Plan

DEFAULT_MAX_ERRORS = 1000

KEEP: Any = object()  # an option that is not named keeps its value


@dataclass(frozen=True)
class Options:
    partitions: int | None = None
    partitioner: Partitioning | None = None
    device: str = "cpu"
    on_error: str = "raise"
    max_errors: int = DEFAULT_MAX_ERRORS

    def __post_init__(self) -> None:
        checked_reducers(self.partitions)
        if not (self.partitioner is None or callable(self.partitioner)):
            raise UsageError(f"a partitioner must be a function, not {self.partitioner!r}")
        check_device(self.device)
        if self.on_error not in ("raise", "skip"):
            raise UsageError(f"on_error must be 'raise' or 'skip', not {self.on_error!r}")
        if not hasattr(self.max_errors, "__index__") or self.max_errors < 0:
            raise UsageError(f"max_errors must be a number of records, not {self.max_errors!r}")

    @property
    def allowed_errors(self) -> int:
        return int(self.max_errors) if self.on_error == "skip" else 0

    def noted(self, plan: Plan) -> Plan:
        """So that a step from before skipping was set can say why it did not skip."""
        skips = self.allowed_errors > 0
        return plan if plan.skips == skips else replace(plan, skips=skips)

    def applied(self, plan: Plan, **changes: Any) -> tuple[Plan, Options]:
        """Skipping reaches back to the files that this stage reads, as a reader has no options."""
        options = replace(self, **{name: new for name, new in changes.items() if new is not KEEP})
        changed = options.allowed_errors != self.allowed_errors
        if (
            changed
            and isinstance(plan.origin, Source)
            and (options.allowed_errors or not plan.steps)
        ):
            plan = replace(plan, origin=plan.origin.skipping(options.allowed_errors))
        return plan, options
