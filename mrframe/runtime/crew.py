"""The pool's actors: so many on each node, as nodes come and go.

A call has an actor to itself. So an abandoned call can be killed without harming another job.
"""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from mrframe.errors import WorkerError
from mrframe.runtime import shipping
from mrframe.runtime.worker import Worker

SURVEY_SECONDS = 1.0  # how soon a node that has come or gone is noticed
GPU_SECONDS = 600.0  # to get a first GPU, which an autoscaler may have to start a machine for


class Member:
    def __init__(self, actor: Any, node: str) -> None:
        self.actor, self.node, self.has_worked = actor, node, False
        self._greeting = actor.node.remote()

    def is_starting(self) -> bool:
        return not ray.wait([self._greeting], timeout=0)[0]


class Crew:
    """`size` actors, or one for each CPU. A `shared` Ray's nodes never get more than their CPUs."""

    def __init__(self, size: int | None, *, shared: bool) -> None:
        self._size, self._shared = size, shared
        # Every worker must iterate a set in the same order. The embedded Ray sees to that itself.
        seeded = {"env_vars": {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}}
        self._class: Any = ray.remote(num_cpus=0, runtime_env=seeded if shared else {})(Worker)
        self.here: str = ray.get_runtime_context().get_node_id()
        self._changed = threading.Condition()
        self._members: list[Member] = []
        self._idle: list[Member] = []
        self._surveyed = -SURVEY_SECONDS
        self._closed = False
        self.cpus: Mapping[str, int] = {}  # of each node that is alive
        self.survey(now=True)

    def __len__(self) -> int:
        return len(self._members)

    def survey(self, *, now: bool = False) -> None:
        """Hire for the nodes that there are, and dismiss whom they have no place for."""
        with self._changed:
            if not now and (not self._shared or time.monotonic() - self._surveyed < SURVEY_SECONDS):
                return
            self._surveyed = time.monotonic()
            alive = [node for node in ray.nodes() if node["Alive"]]
            self.cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in alive}
            self._staff()

    def lease(self, suits: Callable[[str], bool], seconds: float) -> Member | None:
        """An idle member on a node that suits, if there is one within that time."""
        with self._changed:
            self.survey()
            for waited in (False, True):
                if self._closed:
                    raise WorkerError("the workers were shut down while this job was running")
                if (member := next((m for m in self._idle if suits(m.node)), None)) is not None:
                    self._idle.remove(member)
                    member.has_worked = True
                    return member
                if seconds and not waited:
                    self._changed.wait(seconds)
        return None

    def give_back(self, member: Member) -> None:
        with self._changed:
            # The last to have worked is the first to be asked, as its caches are warm.
            self._idle.insert(0 if member.has_worked else len(self._idle), member)
            self._changed.notify_all()

    def replace(self, member: Member) -> Member | None:
        """Kill a leased member. A new one is leased in its place, unless its node has gone."""
        with self._changed:
            self._dismiss(member)
            return (
                self._hire(member.node) if member.node in self.cpus and not self._closed else None
            )

    def elsewhere(self, node: str, turn: int) -> Member | None:
        """A member on another node, whether or not it is busy."""
        with self._changed:
            others = [m for m in self._members if m.node != node and m.node in self.cpus]
            return others[turn % len(others)] if others else None

    def forget(self, member: Member) -> None:
        """One that has died. If a job has leased it, that job will replace it."""
        with self._changed:
            if member in self._idle:
                self._dismiss(member)

    def thin_out(self) -> None:
        """Leave the other nodes, which an autoscaler may then stop. The next job returns."""
        with self._changed:
            for member in [m for m in self._idle if m.node != self.here]:
                self._dismiss(member)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for member in list(self._members):
                self._dismiss(member)
            self._changed.notify_all()

    def _staff(self) -> None:
        if self._closed:
            return
        missing = self._places()
        missing.subtract(member.node for member in self._members)
        for member in reversed(list(self._idle)):
            if missing[member.node] < 0:
                missing[member.node] += 1
                self._dismiss(member)
        for node in missing.elements():
            self.give_back(self._hire(node))

    def _places(self) -> Counter[str]:
        """Every node gets its first before any gets its second."""
        if not self._shared:
            return Counter({self.here: self._size or max(self.cpus[self.here], 1)})
        seats = sorted((seat, node) for node, cpus in self.cpus.items() for seat in range(cpus))
        return Counter([node for _, node in seats[: self._size]] or [self.here])

    def _hire(self, node: str) -> Member:
        strategy = NodeAffinitySchedulingStrategy(node, soft=False)
        self._members.append(
            Member(self._class.options(scheduling_strategy=strategy).remote(), node)
        )
        return self._members[-1]

    def _dismiss(self, member: Member) -> None:
        for members in (self._members, self._idle):
            if member in members:
                members.remove(member)
        if ray.is_initialized():
            ray.kill(member.actor)


class GpuCrew(Crew):
    """Up to `size` actors with a GPU each, wherever Ray has one. Each joins once it has started."""

    def __init__(self, size: int) -> None:
        self._starting: dict[Any, Any] = {}  # actors, by the reference to the name of their node
        self._deadline = time.monotonic() + GPU_SECONDS
        super().__init__(size, shared=True)

    def lease(self, suits: Callable[[str], bool], seconds: float) -> Member | None:
        for answer in ray.wait(list(self._starting), timeout=0)[0]:
            try:
                self._members.append(Member(self._starting.pop(answer), ray.get(answer)))
            except RayError as error:
                raise WorkerError(
                    f"a GPU worker could not start: {shipping.gist(error)}"
                ) from error
            self.give_back(self._members[-1])
        if self._members:
            self._deadline = time.monotonic() + GPU_SECONDS
        elif time.monotonic() > self._deadline:
            raise WorkerError(
                f"none of Ray's GPUs came free in {GPU_SECONDS:.0f} s; is a Group open?"
            )
        return super().lease(suits, seconds)

    def replace(self, member: Member) -> Member | None:
        self._dismiss(member)
        return None

    def close(self) -> None:
        super().close()
        for actor in self._starting.values():
            ray.kill(actor)

    def _staff(self) -> None:
        gpus = max(1, int(ray.cluster_resources().get("GPU", 0)))
        while len(self._members) + len(self._starting) < min(self._size or 1, gpus):
            actor = self._class.options(num_gpus=1).remote()
            self._starting[actor.node.remote()] = actor
