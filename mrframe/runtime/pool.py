"""One warm pool of Ray actors, which play every role of every job.

A call starts only when its inputs exist, so jobs from several threads cannot deadlock.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, groupby
from typing import Any, TypeVar, cast

import ray
from ray.exceptions import ObjectLostError, RayActorError, RayError

from mrframe.errors import WorkerError
from mrframe.runtime import shipping
from mrframe.runtime.calls import Call
from mrframe.runtime.crew import Crew, GpuCrew
from mrframe.runtime.dispatch import MAX_SETBACKS, Dispatch, lose_absent
from mrframe.runtime.executor import Executor, Result, Terms
from mrframe.runtime.handles import Handle
from mrframe.runtime.lineage import Arrived, Stored, Task
from mrframe.runtime.reservation import Linger, Reservation

T = TypeVar("T")

MAX_LINEAGE = 16  # stages behind a cache; beyond that, a copy is cheaper than the way to rebuild it
IDLE_SECONDS = 60.0  # before the other nodes' actors go


class Pool(Executor):
    """`shared`: whether it is anything but the embedded Ray, which is one node and all ours."""

    copies = True

    def __init__(self, workers: int | None, *, shared: bool) -> None:
        self._size, self._shared = workers, shared
        self._crew = Crew(workers, shared=shared)
        self._reservation = Reservation()
        self._idleness = Linger(IDLE_SECONDS, self._crew.thin_out)

    def workers(self) -> int:
        self._crew.survey()
        return self._size or max(1, sum(self._crew.cpus.values()))

    def nodes(self) -> int:
        return sum(map(bool, self._crew.cpus.values()))

    def run(self, calls: Sequence[Call], terms: Terms) -> list[Result]:
        def task(number: int) -> Task:
            return Task(calls[number], terms.device, terms.budget)

        return self._dispatch(task, [call.group for call in calls], terms)

    def fetch(self, handles: Sequence[Handle]) -> list[Any]:
        stored = [handle.checked() for handle in handles if isinstance(handle, Stored)]
        fetched = iter(self._persist(stored, lambda: ray.get([h.reference for h in stored])))
        local = (Arrived(next(fetched)) if isinstance(h, Stored) else h for h in handles)
        return list(chain.from_iterable(handle.pieces() for handle in local))

    def settle(self, handles: Sequence[Handle], *, lineage: bool) -> Sequence[Handle]:
        tasks = [h.task for h in handles if isinstance(h, Stored) and h.task is not None]
        if not tasks or (lineage and max(task.depth for task in tasks) <= MAX_LINEAGE):
            return handles
        stored = cast(Sequence[Stored], handles)
        return self._persist(stored, lambda: self._with_spares(stored))

    def close(self) -> None:
        self._crew.close()
        self._reservation.release()

    def _dispatch(
        self, task: Callable[[int], Task], groups: Sequence[int | None], terms: Terms
    ) -> list[Result]:
        rebuild = self._rebuild if self._shared else None
        with self._engaged(terms.device, len(groups)) as (crew, backlog):
            return Dispatch(crew, task, groups, terms, rebuild, backlog).run()

    @contextmanager
    def _engaged(self, device: str, calls: int) -> Iterator[tuple[Crew, Callable[[int], None]]]:
        """Who runs a stage, and whom to tell how many of its calls are left."""
        if device != "cpu":  # held for one stage only, as a Group may want the GPUs next
            with closing(GpuCrew(calls)) as crew:
                yield crew, lambda _: None
        elif not self._shared:
            yield self._crew, lambda _: None
        else:
            with self._idleness, self._reservation.held(self._crew, self._size) as backlog:
                yield self._crew, backlog

    def _rebuild(self, handles: Sequence[Stored]) -> int:
        lost = [handle.task for handle in handles if handle.reference is None]
        if None in lost:
            raise WorkerError(
                "cached rows were lost, and their copy too, after their lineage had been cut"
            )
        calls = 0
        for device, some in groupby(dict.fromkeys(cast(list[Task], lost)), lambda t: t.device):
            tasks = list(some)
            results = self._dispatch(tasks.__getitem__, [None] * len(tasks), Terms(device=device))
            calls += sum(1 + result.retries for result in results)
        return calls

    def _persist(self, handles: Sequence[Stored], action: Callable[[], T]) -> T:
        """Do something with these handles, and again if some of them turn out to be lost."""
        for _ in range(MAX_SETBACKS):
            if lose_absent(handles, self._crew):
                self._rebuild(handles)
            try:
                return action()
            except RayError as error:
                failure, cause = error, getattr(error, "cause", error)
            if not self._shared:
                break
            self._crew.survey(now=True)
            missing = cause.object_ref_hex if isinstance(cause, ObjectLostError) else None
            for handle in handles:
                if handle.reference.hex() == missing:
                    handle.lose()
        raise WorkerError(f"part of the result was lost: {shipping.gist(failure)}") from failure

    def _with_spares(self, handles: Sequence[Stored]) -> list[Stored]:
        """Without their lineage, but with a copy on a second node if there is one."""
        orphans, receipts = [handle.orphaned() for handle in handles], {}
        for turn, orphan in enumerate(orphans):
            if orphan.node and (member := self._crew.elsewhere(orphan.node, turn)):
                receipt, copy = member.actor.copy.options(num_returns=2).remote(orphan.reference)
                orphan.spare = copy, member.node
                receipts[receipt] = member
        for receipt, member in receipts.items():
            try:
                ray.get(receipt)
            except RayActorError:
                self._crew.forget(member)
                raise
        return orphans
