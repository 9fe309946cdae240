"""What a finished run did, and how far a running one has got."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class StageReport:
    name: str
    calls: int
    workers: int  # the processes that shared the calls
    rows_read: int
    records_shuffled: int
    bytes_shuffled: int  # through Ray's object store, so none in process
    retries: int  # calls run again, after a worker died or a column's type widened
    seconds: float


@dataclass(frozen=True)
class Report:
    """A run's figures, in total and by stage. `print` it for a table."""

    stages: tuple[StageReport, ...]
    seconds: float

    @property
    def rows_read(self) -> int:
        return sum(stage.rows_read for stage in self.stages)

    @property
    def records_shuffled(self) -> int:
        return sum(stage.records_shuffled for stage in self.stages)

    @property
    def bytes_shuffled(self) -> int:
        return sum(stage.bytes_shuffled for stage in self.stages)

    @property
    def retries(self) -> int:
        return sum(stage.retries for stage in self.stages)

    def __str__(self) -> str:
        def figures(part: Report | StageReport) -> str:
            shuffled = f"{part.records_shuffled:,} records ({part.bytes_shuffled:,} bytes) shuffled"
            return f"{part.seconds:.3f} s, {part.rows_read:,} rows read, {shuffled}, {part.retries} retries"

        lines = [
            f"stage {number} ({stage.name}; {stage.calls} calls on {stage.workers} workers): {figures(stage)}"
            for number, stage in enumerate(self.stages, 1)
        ]
        return "\n".join([*lines, f"total: {figures(self)}"])


latest: ContextVar[Report | None] = ContextVar("latest", default=None)
# Called with a stage's name, the calls that have ended, and the calls in all.
progress: ContextVar[Callable[[str, int, int], None]] = ContextVar(
    "progress", default=lambda *_: None
)


def last_report() -> Report | None:
    """The report of the last run that this thread finished."""
    return latest.get()
