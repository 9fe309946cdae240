"""Outputs in Ray's object store, and how to make them again if their node is lost.

A `Task` remembers its inputs by the tasks that made them, not by reference. So an output is freed
as soon as its handle is, while the way to rebuild it lasts as long as anything made from it.
"""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from mrframe.errors import WorkerError
from mrframe.runtime import shipping
from mrframe.runtime.calls import Call, Outcome
from mrframe.runtime.handles import Handle
from mrframe.runtime.shipping import Parcel


class Lost(WorkerError):
    """The object with this `reference` is gone."""

    reference = ""


@dataclass(frozen=True, eq=False)
class Arrived(Handle):
    """On a worker: an input that Ray fetched before the call began."""

    parcels: list[Parcel]

    def pieces(self) -> Iterator[Any]:
        return map(shipping.loads, self.parcels)


@dataclass(frozen=True, eq=False)
class Remote(Handle):
    """In any process: an output that is fetched when it is read, and let go after."""

    reference: Any

    def pieces(self) -> Iterator[Any]:
        try:
            return Arrived(ray.get(self.reference)).pieces()
        except RayError as error:
            lost = Lost(f"rows that an earlier stage made were lost: {shipping.gist(error)}")
            lost.reference = self.reference.hex()
            raise lost from error


class Stored(Handle):
    """On the driver. With no `reference` it is lost, and its `task` must run again."""

    def __init__(self, task: "Task | None", index: int, weight: int, job: object) -> None:
        self.task, self.index, self.weight, self._job = task, index, weight, job
        self.reference: Any = None
        self.node: str | None = None
        self.spare: tuple[Any, str] | None = None  # a copy on another node

    def checked(self) -> "Stored":
        if not ray.is_initialized() or self._job != current_job():
            raise WorkerError("these rows were kept on a Ray that has since been shut down")
        return self

    def lose(self) -> None:
        self.reference, self.node = self.spare or (None, None)
        self.spare = None

    def orphaned(self) -> "Stored":
        """The same object, without its lineage."""
        twin = Stored(None, 0, self.weight, self._job)
        twin.reference, twin.node, twin.spare = self.reference, self.node, self.spare
        return twin

    def pieces(self) -> Iterator[Any]:
        return Remote(self._present()).pieces()

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._present(),)

    def _present(self) -> Any:
        if self.checked().reference is None:
            raise WorkerError("these rows were lost with their node")
        return self.reference


class Task:
    """A call, packed."""

    def __init__(self, call: Call, device: str, budget: int) -> None:
        self.device, self.budget, self.outputs = device, budget, call.sink.outputs
        self.label, self._job = str(call.feed), current_job()
        self.parcel, inputs = shipping.dumps_around(call, Stored)
        for handle in {handle._job: handle for handle in inputs}.values():
            handle.checked()
        self._inputs: list[Stored | tuple[Task, int]] = list(inputs)
        self.depth: int = 1 + max((h.task.depth for h in inputs if h.task is not None), default=0)
        self._made: tuple[int, list[int], int] | None = None
        self._handles = weakref.WeakValueDictionary[int, Stored]()

    def inputs(self) -> list[Stored]:
        return [one if isinstance(one, Stored) else one[0]._handle(one[1]) for one in self._inputs]

    def finish(
        self, outcome: Outcome, references: Sequence[Any], node: str, remember: bool
    ) -> list[Stored]:
        """Its outputs' handles. If it has run before, the lost ones are made good."""
        if self._made not in (None, made := (outcome.records, outcome.weights, outcome.digest)):
            raise WorkerError(
                f"cannot rebuild what was lost with a node: {self.label} gave other rows the "
                "second time, so the input has changed, or a function's results vary"
            )
        self._made = made
        self._inputs = [
            (one.task, one.index) if isinstance(one, Stored) and one.task is not None else one
            for one in self._inputs
        ]
        handles = [self._handle(index, remember) for index in range(self.outputs)]
        # Ray sends a small lone output to the driver along with the reply, so no node holds it.
        inlined = self.outputs == 1 and outcome.size < shipping.INLINE_BYTES
        for handle, reference in zip(handles, references, strict=True):
            handle.reference, handle.node = reference, None if inlined else node
        return handles

    def _handle(self, index: int, remember: bool = True) -> Stored:
        assert self._made is not None
        if not remember:
            return Stored(None, index, self._made[1][index], self._job)
        if (handle := self._handles.get(index)) is None:
            handle = self._handles[index] = Stored(self, index, self._made[1][index], self._job)
        return handle


def current_job() -> object:
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()
