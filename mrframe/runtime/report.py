"""What a finished run did, and how far a running one has got."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from mrframe.runtime.calls import Work
from mrframe.runtime.executor import Result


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
            return (
                f"{part.seconds:.3f} s, {part.rows_read:,} rows read, {part.records_shuffled:,} "
                f"records ({part.bytes_shuffled:,} bytes) shuffled, {part.retries} retries"
            )

        lines = [
            f"stage {n} ({s.name}; calls: {s.calls}, workers: {s.workers}): {figures(s)}"
            for n, s in enumerate(self.stages, 1)
        ]
        return "\n".join([*lines, f"total: {figures(self)}"])


_latest: ContextVar[Report | None] = ContextVar("latest", default=None)
# Called with a stage's name, the calls that have ended, and the calls in all.
progress: ContextVar[Callable[[str, int, int], None]] = ContextVar(
    "progress", default=lambda *_: None
)


def of_stage(
    name: str, work: Work, results: Sequence[Result], repeated: int, seconds: float
) -> StageReport:
    outcomes = [result.outcome for result in results]
    shuffled = outcomes if work.exchange is not None and work.then is None else []
    return StageReport(
        name,
        calls=len(outcomes),
        workers=len({outcome.worker for outcome in outcomes}),
        rows_read=sum(outcome.tally.rows for outcome in outcomes),
        records_shuffled=sum(outcome.records for outcome in shuffled),
        bytes_shuffled=sum(outcome.size for outcome in shuffled),
        retries=repeated + sum(result.retries for result in results),
        seconds=seconds,
    )


def finish(stages: Sequence[StageReport], seconds: float) -> None:
    _latest.set(Report(tuple(stages), seconds))


def last_report() -> Report | None:
    """The report of the last run that this thread finished."""
    return _latest.get()
