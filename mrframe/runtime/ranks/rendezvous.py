"""Where ranks that mrframe did not start find each other: one named actor in a Ray namespace."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

import ray

from mrframe.collective.errors import CollectiveError, name_ranks
from mrframe.collective.handshake import Address, new_secret

START_SECONDS = 60  # for Ray to start the desk, beyond the time that the ranks are given
_RETRY_SECONDS = 0.05
_LONGEST_WAIT = 86_400

Introduction = tuple[list[Address], bytes]  # everyone's address, by rank, and the secret

# The desk lives as long as its maker's handle. Were that dropped after each meeting, the desk could
# go away between answering one rank of the next meeting and answering another.
_desks: set[Any] = set()


@dataclass
class _Meeting:
    terms: str
    present: dict[int, Address] = field(default_factory=dict)
    answer: asyncio.Future[Introduction | CollectiveError] = field(default_factory=asyncio.Future)


class Desk:
    """Collects a group's ranks and answers them all at once, which frees the group's name."""

    def __init__(self) -> None:
        self._meetings: dict[str, _Meeting] = {}

    async def arrive(
        self, name: str, rank: int, size: int, terms: str, address: Address, seconds: float
    ) -> Introduction | CollectiveError:
        meeting = self._meetings.setdefault(name, _Meeting(terms))
        present = meeting.present

        def tell_all(answer: Introduction | CollectiveError) -> None:
            self._meetings.pop(name).answer.set_result(answer)

        if terms != meeting.terms:
            sides = f"{name_ranks(present)} gave {meeting.terms}; rank {rank} gave {terms}"
            tell_all(CollectiveError(f"ranks disagree: {sides}", [rank]))
        elif rank in present:
            tell_all(CollectiveError(f"two processes both claim to be rank {rank}", [rank]))
        else:
            present[rank] = address
            if len(present) == size:
                tell_all(([present[member] for member in range(size)], new_secret()))
        await asyncio.wait([meeting.answer], timeout=seconds)
        if not meeting.answer.done():
            absent = sorted(set(range(size)) - set(present))
            tell_all(CollectiveError(f"{name_ranks(absent)} did not join in time", absent))
        return meeting.answer.result()


def meet(
    name: str, rank: int, size: int, transport: str, device: str, address: Address, timeout: float
) -> Introduction:
    terms = f"size {size} and transport {transport!r}" + " on GPUs" * (device == "cuda")
    deadline = time.monotonic() + min(timeout, _LONGEST_WAIT)
    desk_class = ray.remote(Desk).options(
        name="mrframe-rendezvous", get_if_exists=True, num_cpus=0, max_concurrency=1 << 16
    )
    while True:
        left = max(deadline - time.monotonic(), 0)
        try:
            desk: Any = desk_class.remote()
            _desks.add(desk)
            arrival = desk.arrive.remote(name, rank, size, terms, address, left)
            answer: Introduction | CollectiveError = ray.get(arrival, timeout=left + START_SECONDS)
        except ray.exceptions.RayError as error:  # the desk dies with the process that made it
            if time.monotonic() >= deadline:
                raise CollectiveError(f"cannot join group {name!r}: {error}") from error
            time.sleep(_RETRY_SECONDS)
            continue
        if isinstance(answer, CollectiveError):
            raise CollectiveError(f"cannot join group {name!r}: {answer}", answer.ranks)
        return answer
