"""The rendezvous for `join_group`: ranks exchange addresses through one named Ray actor."""

import asyncio
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ray

from mrframe.collective.errors import CollectiveError, name_ranks
from mrframe.collective.handshake import Address, new_secret

START_SECONDS = 60  # for Ray to start the actor, beyond the time that the ranks are given
_RETRY_SECONDS = 0.05
_PROBE_SECONDS = 1
_LONGEST_WAIT = 86_400

Membership = tuple[list[Address], bytes]  # everyone's address, by rank, and the secret

# The actor lives as long as its creator's handle. Were that dropped once a group had formed, the
# actor could go away between answering one rank of the next group and answering another.
_actors: set[Any] = set()


@dataclass
class _PendingGroup:
    """A group that is still waiting for some of its ranks."""

    settings: str
    present: dict[int, Address] = field(default_factory=dict)
    answer: asyncio.Future[Membership | CollectiveError] = field(default_factory=asyncio.Future)


class Rendezvous:
    """The actor that collects a group's ranks and answers all at once, which frees its name."""

    def __init__(self) -> None:
        self._pending: dict[str, _PendingGroup] = {}

    async def arrive(
        self, name: str, rank: int, size: int, settings: str, address: Address, seconds: float
    ) -> Membership | CollectiveError:
        group = self._pending.setdefault(name, _PendingGroup(settings))
        present = group.present
        if settings != group.settings or rank in present or len(present) + 1 == size:
            # Before deciding anything, forget the ranks that were killed while they waited.
            for member in _gone(present):
                del present[member]
            group.settings = group.settings if present else settings

        def tell_all(answer: Membership | CollectiveError) -> None:
            self._pending.pop(name).answer.set_result(answer)

        if settings != group.settings:
            sides = f"{name_ranks(present)} gave {group.settings}; rank {rank} gave {settings}"
            tell_all(CollectiveError(f"ranks disagree: {sides}", [rank]))
        elif rank in present:
            tell_all(CollectiveError(f"two processes both claim to be rank {rank}", [rank]))
        else:
            present[rank] = address
            if len(present) == size:
                tell_all(([present[member] for member in range(size)], new_secret()))
        await asyncio.wait([group.answer], timeout=seconds)
        if not group.answer.done():
            if present.get(rank) != address:  # it was forgotten, so its timeout is nobody's
                return CollectiveError(f"rank {rank} could not be reached", [rank])
            absent = sorted(set(range(size)) - set(present))
            tell_all(CollectiveError(f"{name_ranks(absent)} did not join in time", absent))
        return group.answer.result()


def _gone(present: Mapping[int, Address]) -> list[int]:
    """The ranks whose node has died, or that no longer listen for their peers."""
    dead_nodes = {node["NodeID"] for node in ray.nodes() if not node["Alive"]} if present else set()

    def is_gone(address: Address) -> bool:
        if address.node in dead_nodes:
            return True
        try:
            socket.create_connection((address.host, address.port), _PROBE_SECONDS).close()
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
        return False

    return [rank for rank, address in present.items() if is_gone(address)]


def meet(
    name: str, rank: int, size: int, transport: str, device: str, address: Address, timeout: float
) -> Membership:
    settings = f"size {size} and transport {transport!r}" + " on GPUs" * (device == "cuda")
    deadline = time.monotonic() + min(timeout, _LONGEST_WAIT)
    actor_class = ray.remote(Rendezvous).options(
        name="mrframe-rendezvous", get_if_exists=True, num_cpus=0, max_concurrency=1 << 16
    )
    while True:
        left = max(deadline - time.monotonic(), 0)
        try:
            actor: Any = actor_class.remote()
            _actors.add(actor)
            arrival = actor.arrive.remote(name, rank, size, settings, address, left)
            answer: Membership | CollectiveError = ray.get(arrival, timeout=left + START_SECONDS)
        except ray.exceptions.RayError as error:  # the actor dies with the process that made it
            if time.monotonic() >= deadline:
                raise CollectiveError(f"cannot join group {name!r}: {error}") from error
            time.sleep(_RETRY_SECONDS)
            continue
        if isinstance(answer, CollectiveError):
            raise CollectiveError(f"cannot join group {name!r}: {answer}", answer.ranks)
        return answer
