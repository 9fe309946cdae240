"""One warm pool of Ray actors, which play every role of every job.

A call has an actor to itself, and starts only when its inputs exist. So jobs from several threads
cannot deadlock, and an abandoned call can be killed without harming another job.
"""

import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, OutOfMemoryError, RayActorError, RayError

from mrframe.errors import WorkerError
from mrframe.runtime import shipping
from mrframe.runtime.calls import Work
from mrframe.runtime.executor import Call, Executor, Handle, Result
from mrframe.runtime.failure import Failure
from mrframe.runtime.reservation import Reservation
from mrframe.runtime.worker import Reply, Worker

ATTEMPTS = 3  # a call that has killed this many workers will kill the next too
GRACE_SECONDS = 0.5  # for an abandoned call to end, before its worker is replaced
POLL_SECONDS = 0.02  # how soon a job notices an actor that another job has freed
INLINE_BYTES = 100_000  # Ray would copy a larger argument into its store anew for every call

Actor = Any


class Pool(Executor):
    """`shared`: whether others use this Ray too, and should see that its CPUs are busy."""

    def __init__(self, workers: int | None, *, shared: bool) -> None:
        self.workers = workers or max(1, int(ray.cluster_resources().get("CPU", 1)))
        self._actor_class: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Worker)
        self._reservation = Reservation(self.workers) if shared else None
        self._freed = threading.Condition()
        self._closed = False
        self._actors: list[Actor] = [self._actor_class.remote() for _ in range(self.workers)]
        self._idle = deque(self._actors)

    def run(
        self, work: Work, calls: Sequence[Call], *, patient: bool, on_result: Callable[[], None]
    ) -> list[Result]:
        stage = _Stage(self, work, calls, patient, on_result)
        with self._reservation or nullcontext():
            try:
                return stage.run()
            finally:
                stage.abandon()

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        return fetch(handles)

    def close(self) -> None:
        with self._freed:
            self._closed = True
            self._freed.notify_all()
            for actor in self._actors:
                ray.kill(actor)
        if self._reservation is not None:
            self._reservation.release()

    def lease(self, *, wait: bool) -> Actor | None:
        with self._freed:
            self._freed.wait_for(lambda: self._idle or self._closed or not wait)
            if self._closed:
                raise WorkerError("the workers were shut down while this job was running")
            return self._idle.popleft() if self._idle else None

    def give_back(self, actor: Actor, *, replace: bool = False) -> None:
        with self._freed:
            if replace and not self._closed:
                ray.kill(actor)
                self._actors = [other for other in self._actors if other is not actor]
                self._actors.append(actor := self._actor_class.remote())
            self._idle.append(actor)
            self._freed.notify()


def fetch(handles: Sequence[Handle]) -> list[Any]:
    try:
        return [shipping.loads(parcel) for parcel in ray.get(list(handles))]
    except RayError as error:
        raise WorkerError(f"part of the result was lost: {_gist(error)}") from error


class _Stage:
    """One run of a stage's calls."""

    def __init__(
        self,
        pool: Pool,
        work: Work,
        calls: Sequence[Call],
        patient: bool,
        on_result: Callable[[], None],
    ) -> None:
        self._pool, self._calls, self._patient, self._on_result = pool, calls, patient, on_result
        self._outputs, parcel = work.partitions, shipping.dumps(work)
        self._work = ray.put(parcel) if parcel.size > INLINE_BYTES else parcel
        self._waiting = deque(range(len(calls)))
        self._leased: dict[int, Actor] = {}
        self._running: dict[Any, tuple[int, list[Handle]]] = {}  # by the reference to its reply
        self._ended: dict[int, Result | Failure] = {}
        self._deaths = Counter[int]()
        self._wanted = len(calls)  # no call after one that fails, or asks for a revision, matters

    def run(self) -> list[Result]:
        while self._waiting or self._running:
            while self._waiting and (actor := self._pool.lease(wait=not self._running)):
                self._start(self._waiting.popleft(), actor)
            timeout = POLL_SECONDS if self._waiting else None
            for reply in ray.wait(list(self._running), timeout=timeout)[0]:
                self._finish(reply)
            last = self._ended.get(self._wanted - 1)
            if isinstance(last, Failure) and not (
                self._patient
                and any(index < self._wanted for index in (*self._leased, *self._waiting))
            ):
                raise last.exception()
        return [r for _, r in sorted(self._ended.items())[: self._wanted] if isinstance(r, Result)]

    def abandon(self) -> None:
        unfinished = set(self._leased)
        try:
            if self._running and ray.is_initialized():
                replies = list(self._running)
                done, _ = ray.wait(replies, num_returns=len(replies), timeout=GRACE_SECONDS)
                unfinished -= {self._running[reply][0] for reply in done}
        finally:
            for index, actor in self._leased.items():
                self._pool.give_back(actor, replace=index in unfinished)

    def _start(self, index: int, actor: Actor) -> None:
        self._leased[index], call = actor, self._calls[index]
        try:
            feed = shipping.dumps(call.feed)
        except Exception:
            self._pool.give_back(self._leased.pop(index))
            raise
        method = actor.call.options(num_returns=1 + self._outputs)
        reply, *outputs = method.remote(self._outputs, self._work, feed, *call.inputs)
        self._running[reply] = index, outputs

    def _finish(self, reference: Any) -> None:
        index, outputs = self._running.pop(reference)
        try:
            reply: Reply = ray.get(reference)
        except (RayActorError, ActorUnavailableError, OutOfMemoryError) as death:
            self._pool.give_back(self._leased.pop(index), replace=True)
            self._retry(index, death)
            return
        except RayError as error:
            feed = self._calls[index].feed
            raise WorkerError(f"Ray could not run the call on {feed}: {_gist(error)}") from error
        self._pool.give_back(self._leased.pop(index))
        for text, stream in ((reply.stdout, sys.stdout), (reply.stderr, sys.stderr)):
            if text:
                stream.write(text)
        outcome = reply.outcome
        if isinstance(outcome, Failure):
            self._ended[index] = outcome
        else:
            self._ended[index] = Result(outcome, outputs, self._deaths[index])
            self._on_result()
        if isinstance(outcome, Failure) or outcome.revision is not None:
            self._wanted = min(self._wanted, index + 1)
            self._waiting = deque(other for other in self._waiting if other < self._wanted)

    def _retry(self, index: int, death: RayError) -> None:
        self._deaths[index] += 1
        if self._deaths[index] >= ATTEMPTS:
            feed = self._calls[index].feed
            raise WorkerError(
                f"{ATTEMPTS} workers died working on {feed}: {_gist(death)}"
            ) from death
        if index < self._wanted:
            self._waiting.appendleft(index)


def _gist(error: RayError) -> str:
    """Ray's last line says the most; the whole message stays in the error's cause."""
    return str(error).strip().splitlines()[-1][:300]
