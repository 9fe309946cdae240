"""The interface of whatever runs a stage's tasks, and an executor for this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mrframe.execution.handles import Handle, LocalHandle
from mrframe.execution.task import Task, TaskResult


@dataclass(frozen=True)
class StageOptions:
    """How a stage's tasks are to be run."""

    budget: int = 0  # bytes of its inputs, and of its outputs, that a task may hold at once
    device: str = "cpu"
    provisional: bool = False  # if so, an error waits until the tasks before it have succeeded
    on_result: Callable[[], None] = lambda: None


class Executor(ABC):
    """Runs tasks, and holds their outputs."""

    fetch_copies = False  # whether `fetch` gives the caller rows of its own

    @abstractmethod
    def workers(self) -> int:
        """How many a job that starts now should plan for."""

    def nodes(self) -> int:
        return 1

    @abstractmethod
    def run(self, tasks: Sequence[Task], options: StageOptions) -> list[TaskResult]:
        """The tasks' results in order, up to and including the first that has a `mismatch`."""

    @abstractmethod
    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        """Their pieces."""

    def persist(self, handles: Sequence[Handle], *, lineage: bool) -> Sequence[Handle]:
        """Handles to keep for long. Without `lineage`, they forget how they were made."""
        return handles


class InProcessExecutor(Executor):
    """Runs tasks one after another on the caller's thread, as `workers=0` asks."""

    def workers(self) -> int:
        return 1

    def run(self, tasks: Sequence[Task], options: StageOptions) -> list[TaskResult]:
        results = []
        for task in tasks:
            results.append(_run(task))
            options.on_result()
            if results[-1].mismatch is not None:
                break
        return results

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        return [
            p for h in handles for p in (h.values if isinstance(h, LocalHandle) else h.pieces())
        ]


def _run(task: Task) -> TaskResult:
    outputs: list[list[Any]] = [[] for _ in range(task.output.count)]
    result = task.run(lambda output, piece: outputs[output].append(piece))
    result.outputs = list(map(LocalHandle, outputs, result.sizes))
    return result
