"""Get some tasks done, whatever befalls the workers.

a worker dies          its task runs again on a new one, a few times at most
an input is lost       the task waits until the others are done, and the input has been rebuilt
a call straggles       an idle worker runs it too, and the first to finish is taken
"""

import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions

from mrframe.errors import WorkerError
from mrframe.runtime import shipping, waiting
from mrframe.runtime.calls import LESS_MEMORY
from mrframe.runtime.crew import Crew, Member
from mrframe.runtime.executor import Result, Terms
from mrframe.runtime.failure import Failure
from mrframe.runtime.layout import MAX_ARGUMENTS
from mrframe.runtime.lineage import Lost, Remote, Stored, Task
from mrframe.runtime.worker import Reply

ATTEMPTS = 3  # a call that has killed this many workers will kill the next too
MAX_SETBACKS = 12  # of any kind, for one call, before the cluster is given up on
GRACE_SECONDS = 0.5  # for an abandoned call to end, before its worker is replaced
POLL_SECONDS = 0.02  # how soon a job notices an actor that another job has freed
WATCH_SECONDS = 0.25
STRAGGLER_SECONDS = 5.0  # at least, as a worker may have loops to compile
STARTING_SECONDS = 30.0  # that a new worker may take to start, before its call's time counts
STRAGGLER_FACTOR = 3  # times the median call

_DEATHS = (
    exceptions.RayActorError,
    exceptions.ActorUnschedulableError,
    exceptions.OutOfMemoryError,
    exceptions.NodeDiedError,
)


@dataclass(frozen=True, eq=False)
class _Attempt:
    number: int
    member: Member
    given: Sequence[Any]  # the references that its inputs had
    outputs: Sequence[Any]
    weight: int  # of its inputs
    is_double: bool
    started: float


class Dispatch:
    """`rebuild` makes lost handles good, and returns how many calls that took."""

    def __init__(
        self,
        crew: Crew,
        task: Callable[[int], Task],
        groups: Sequence[int | None],
        terms: Terms,
        rebuild: Callable[[Sequence[Stored]], int] | None,
        backlog: Callable[[int], None],
    ) -> None:
        self._crew, self._make, self._terms = crew, task, terms
        self._rebuild, self._backlog = rebuild, backlog
        self._tasks: dict[int, Task] = {}
        self._inputs: dict[int, list[Stored]] = {}  # held until the task ends
        self._waiting = waiting.Waiting()
        self._blocked: list[int] = []  # by the loss of an input
        self._leased: set[Member] = set()
        self._called: set[Member] = set()  # those of them that may be at work, or dead
        self._running: dict[Any, _Attempt] = {}  # by the reference to its reply
        self._ended: dict[int, Result | Failure] = {}
        self._deaths, self._retries = Counter[int](), Counter[int]()
        self._rebuilt = 0
        self._doubled: set[int] = set()
        self._began: dict[Member, float] = {}  # when new members were last seen starting
        self._done: list[tuple[float, int]] = []  # the seconds and the input's weight of each
        self._wanted = len(groups)  # no call after one that fails, or asks for a revision, matters
        for number, group in enumerate(groups):
            self._enqueue(number, group)

    def run(self) -> list[Result]:
        try:
            while self._waiting or self._running or self._blocked:
                self._step()
        finally:
            self._abandon()
        results = [
            r for _, r in sorted(self._ended.items())[: self._wanted] if isinstance(r, Result)
        ]
        first = results[0]
        return [Result(first.outcome, first.outputs, first.retries + self._rebuilt), *results[1:]]

    def _step(self) -> None:
        if not (self._waiting or self._running):
            self._unblock()
        while self._waiting and (member := self._lease(self._suits, not self._running)):
            self._start(self._waiting.take(member.node), member)
        self._backlog(len(self._waiting) + len(self._running))
        if self._running:
            if not self._waiting:
                self._double_stragglers()
            timeout = POLL_SECONDS if self._waiting else WATCH_SECONDS
            for reply in ray.wait(list(self._running), timeout=timeout)[0]:
                self._finish(reply)
        last = self._ended.get(self._wanted - 1)
        if isinstance(last, Failure) and (
            not self._terms.patient or all(n in self._ended for n in range(self._wanted))
        ):
            raise last.exception()

    def _task(self, number: int) -> Task:
        if number not in self._tasks:
            self._tasks[number] = task = self._make(number)
            self._inputs[number] = task.inputs()
        return self._tasks[number]

    def _enqueue(self, number: int, group: int | None = None) -> None:
        home = None
        if len(self._crew.cpus) > 1:
            self._task(number)
            home = waiting.home((handle.node, handle.weight) for handle in self._inputs[number])
        self._waiting.add(number, group, home)

    def _suits(self, node: str) -> bool:
        return self._waiting.offers(node, time.monotonic())

    def _lease(self, suits: Callable[[str], bool], wait: bool) -> Member | None:
        if (member := self._crew.lease(suits, POLL_SECONDS * wait)) is not None:
            self._leased.add(member)
        return member

    def _release(self, member: Member, *, dead: bool = False) -> None:
        self._leased.remove(member)
        self._called.discard(member)
        if (idle := self._crew.replace(member) if dead else member) is not None:
            self._crew.give_back(idle)

    def _start(self, number: int, member: Member) -> None:
        task, inputs = self._task(number), self._inputs[number]
        if lose_absent(inputs, self._crew):
            self._blocked.append(number)
            self._release(member)
            return
        given = [handle.reference for handle in inputs]
        # Ray fetches a call's arguments together and holds them to the end, which is quickest.
        weight, doubles = sum(handle.weight for handle in inputs), self._attempts_at(number)
        fits = len(given) <= MAX_ARGUMENTS and weight <= 2 * task.budget
        arguments = given if fits else [[Remote(reference) for reference in given]]
        method = member.actor.call.options(num_returns=1 + task.outputs)
        self._called.add(member)  # first, as Ctrl-C may land before the call is noted
        reply, *outputs = method.remote(task.outputs, task.budget, task.parcel, fits, *arguments)
        self._running[reply] = _Attempt(
            number, member, given, outputs, weight, bool(doubles), time.monotonic()
        )

    def _double_stragglers(self) -> None:
        now = time.monotonic()
        for attempt in list(self._running.values()):
            if (age := now - attempt.started) < WATCH_SECONDS or attempt.number in self._doubled:
                continue
            if attempt.member.is_starting() and age < STARTING_SECONDS:
                self._began[attempt.member] = now
            elif self._is_late(attempt, min(age, now - self._began.get(attempt.member, 0))):
                away = attempt.member.node.__ne__
                if member := self._lease(away, False) or self._lease(bool, False):
                    self._doubled.add(attempt.number)
                    self._retries[attempt.number] += 1
                    self._start(attempt.number, member)

    def _is_late(self, attempt: _Attempt, age: float) -> bool:
        """A call that has more to read than the others is not late for taking longer."""
        if age < STRAGGLER_SECONDS or not self._done:
            return False
        seconds, weight = map(statistics.median, zip(*self._done, strict=True))
        return bool(age > STRAGGLER_FACTOR * seconds * max(1, attempt.weight / (weight + 1)))

    def _finish(self, reference: Any) -> None:
        attempt = self._running[reference]
        reply = _reply(reference, attempt)
        del self._running[reference]
        if isinstance(reply, _DEATHS):
            self._died(attempt, reply)
            return
        self._release(attempt.member)
        failed = isinstance(reply, exceptions.RayError) or isinstance(reply.outcome, Failure)
        if failed and attempt.is_double and self._attempts_at(attempt.number):
            return  # running twice at once may be what made it fail
        if isinstance(reply, exceptions.RayError):
            self._failed(attempt, reply)
        elif isinstance(reply.outcome, Failure) and isinstance(reply.outcome.error, Lost):
            self._lost(attempt, reply.outcome.error.reference, reply.outcome.error)
        else:
            self._end(attempt, reply)

    def _end(self, attempt: _Attempt, reply: Reply) -> None:
        number, outcome = attempt.number, reply.outcome
        for reference in self._attempts_at(number):
            self._release(self._running.pop(reference).member, dead=True)
        self._done.append((time.monotonic() - attempt.started, attempt.weight))
        for text, stream in ((reply.stdout, sys.stdout), (reply.stderr, sys.stderr)):
            if text:
                stream.write(text)
        task, _ = self._tasks.pop(number), self._inputs.pop(number)
        if isinstance(outcome, Failure):
            self._ended[number] = outcome
        else:
            outcome.metrics.verify_files()
            remember = self._rebuild is not None
            handles = task.finish(outcome, attempt.outputs, attempt.member.node, remember)
            self._ended[number] = Result(outcome, handles, self._retries[number])
            self._terms.on_result()
        if isinstance(outcome, Failure) or outcome.revision is not None:
            self._wanted = min(self._wanted, number + 1)
            self._waiting.keep(lambda other: other < self._wanted)

    def _attempts_at(self, number: int) -> list[Any]:
        return [reply for reply, attempt in self._running.items() if attempt.number == number]

    def _died(self, attempt: _Attempt, death: exceptions.RayError) -> None:
        """The retry goes to a new actor, since an idle one may have died unnoticed as well."""
        number, crew = attempt.number, self._crew
        crew.survey(now=True)
        if self._attempts_at(number) or number >= self._wanted:
            self._release(attempt.member, dead=True)
            return
        placed = not isinstance(death, exceptions.ActorUnschedulableError)
        self._deaths[number] += placed and attempt.member.node in crew.cpus
        if self._deaths[number] >= ATTEMPTS:
            died = f"{ATTEMPTS} workers died working on {self._task(number).label}"
            raise WorkerError(f"{died}: {_cause_of(death)}") from death
        self._set_back(number, death)
        if placed:
            self._leased.remove(attempt.member)
            if (member := crew.replace(attempt.member)) is not None:
                self._leased.add(member)
                self._start(number, member)
                return
        else:
            self._release(attempt.member, dead=True)
        self._enqueue(number)

    def _failed(self, attempt: _Attempt, error: exceptions.RayError) -> None:
        cause, label = getattr(error, "cause", error), self._task(attempt.number).label
        if isinstance(cause, exceptions.ObjectLostError):
            self._lost(attempt, cause.object_ref_hex, error)
        elif isinstance(cause, exceptions.OutOfDiskError | exceptions.ObjectStoreFullError):
            raise WorkerError(
                f"no room for the output of the call on {label}: Ray's object store is full, and "
                "so is the disk that it spills to; free some, or set RAY_object_spilling_directory"
            ) from error
        else:
            gist = shipping.gist(error)
            raise WorkerError(f"Ray could not run the call on {label}: {gist}") from error

    def _lost(self, attempt: _Attempt, missing: str, error: Exception) -> None:
        self._set_back(attempt.number, error)
        self._crew.survey(now=True)
        for handle, given in zip(self._inputs[attempt.number], attempt.given, strict=True):
            if handle.reference is given and given.hex() == missing:
                handle.lose()
        if not self._attempts_at(attempt.number):
            self._blocked.append(attempt.number)

    def _set_back(self, number: int, error: Exception) -> None:
        self._retries[number] += 1
        if self._retries[number] > MAX_SETBACKS:
            label, gist = self._task(number).label, shipping.gist(error)
            raise WorkerError(f"gave up on {label}, as its nodes keep failing: {gist}") from error

    def _unblock(self) -> None:
        blocked = sorted({n for n in self._blocked if n < self._wanted and n not in self._ended})
        handles = [handle for number in blocked for handle in self._inputs[number]]
        if lose_absent(handles, self._crew):
            if self._rebuild is None:
                raise WorkerError("an earlier stage's rows were lost from Ray's object store")
            self._rebuilt += self._rebuild(handles)
        self._blocked = []
        for number in blocked:
            self._enqueue(number)

    def _abandon(self) -> None:
        try:
            if self._running and ray.is_initialized():
                replies = list(self._running)
                done, _ = ray.wait(replies, num_returns=len(replies), timeout=GRACE_SECONDS)
                for reference in done:
                    attempt = self._running[reference]
                    if not isinstance(_reply(reference, attempt), _DEATHS):
                        self._called.discard(attempt.member)
        finally:
            for member in list(self._leased):
                self._release(member, dead=member in self._called)


def _reply(reference: Any, attempt: _Attempt) -> Reply | exceptions.RayError:
    try:
        return ray.get(reference)  # type: ignore[no-any-return]
    except exceptions.RayError as error:
        with suppress(exceptions.RayError):  # Ray would print the error of each that is never read
            ray.get(list(attempt.outputs), timeout=GRACE_SECONDS)
        return error


def _cause_of(death: exceptions.RayError) -> str:
    if isinstance(death, exceptions.OutOfMemoryError):
        return f"their machine ran out of memory; {LESS_MEMORY}"
    if isinstance(getattr(death, "cause", None), exceptions.RayTaskError):
        return f"they could not start: {shipping.gist(death)}"
    return "it crashes them or makes them exit, or they were killed, as for using too much memory"


def lose_absent(handles: Sequence[Stored], crew: Crew) -> bool:
    """Take note of those whose nodes have gone. Returns whether any is lost."""
    for handle in handles:
        while handle.node is not None and handle.node not in crew.cpus:
            handle.lose()
    return any(handle.reference is None for handle in handles)
