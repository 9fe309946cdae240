"""Whatever runs a stage's calls: the pool of actors, or this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mrframe.runtime.calls import Call, Outcome
from mrframe.runtime.handles import Handle, Held


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    outputs: Sequence[Handle]
    retries: int = 0


@dataclass(frozen=True)
class Terms:
    """How a stage's calls are to be run."""

    budget: int = 0  # bytes of its inputs, and of its outputs, that a call may hold at once
    device: str = "cpu"
    patient: bool = False  # an error waits until all the calls before it have succeeded
    on_result: Callable[[], None] = lambda: None


class Executor(ABC):
    copies = False  # whether `fetch` does

    @abstractmethod
    def workers(self) -> int:
        """How many a job that starts now should plan for."""

    def nodes(self) -> int:
        return 1

    @abstractmethod
    def run(self, calls: Sequence[Call], terms: Terms) -> list[Result]:
        """The calls' results in order, up to and including the first that asks for a revision."""

    @abstractmethod
    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        """Their pieces."""

    def settle(self, handles: Sequence[Handle], *, lineage: bool) -> Sequence[Handle]:
        """Handles to keep for long. Without `lineage`, they forget how they were made."""
        return handles

    def close(self) -> None:  # noqa: B027
        pass


class InProcess(Executor):
    def workers(self) -> int:
        return 1

    def run(self, calls: Sequence[Call], terms: Terms) -> list[Result]:
        results = []
        for call in calls:
            results.append(_performed(call))
            terms.on_result()
            if results[-1].outcome.revision is not None:
                break
        return results

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        return [p for h in handles for p in (h.values if isinstance(h, Held) else h.pieces())]


def _performed(call: Call) -> Result:
    outputs: list[list[Any]] = [[] for _ in range(call.sink.outputs)]
    outcome = call.perform(lambda output, piece: outputs[output].append(piece))
    return Result(outcome, list(map(Held, outputs, outcome.weights)))
