"""Whatever runs a stage's calls: the pool of actors, or this process."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mrframe.runtime.calls import Feed, Outcome, Reduce, Work

Handle = Any  # to one of a call's outputs; only its executor knows what is inside


@dataclass(frozen=True)
class Call:
    feed: Feed
    inputs: Sequence[Handle] = ()


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    outputs: Sequence[Handle]
    retries: int = 0


def disagreements(results: Sequence[Result]) -> list[Any] | None:
    """What the calls found of an exchange's input, if that is not all one and the same."""
    findings = [r.outcome.assumed for r in results if r.outcome.assumed is not None]
    if (revision := results[-1].outcome.revision) is not None:
        return [*findings, revision.finding]
    return None if all(finding == findings[0] for finding in findings) else findings


class Executor(ABC):
    workers: int

    @abstractmethod
    def run(
        self, work: Work, calls: Sequence[Call], *, patient: bool, on_result: Callable[[], None]
    ) -> list[Result]:
        """The calls' results in order, up to and including the first that asks for a revision.

        A call's error is raised at once or, if `patient`, once all before it have succeeded.
        """

    @abstractmethod
    def fetch(self, handles: Sequence[Handle]) -> list[Any]: ...

    def close(self) -> None:  # noqa: B027
        pass


class InProcess(Executor):
    workers = 1

    def run(
        self, work: Work, calls: Sequence[Call], *, patient: bool, on_result: Callable[[], None]
    ) -> list[Result]:
        results = []
        for call in calls:
            # A reducer may use its shards up, and a stage that feeds an exchange may run again.
            reread = isinstance(call.feed, Reduce) and work.exchange is not None
            inputs = copy.deepcopy(call.inputs) if reread else call.inputs
            results.append(Result(*work.perform(call.feed, inputs)))
            on_result()
            if results[-1].outcome.revision is not None:
                break
        return results

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        return list(handles)
