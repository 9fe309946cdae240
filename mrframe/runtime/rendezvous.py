"""Where ranks that mrframe did not start find each other: an actor named after their group."""

import asyncio
import time
from typing import Any

import ray

from mrframe.collective.errors import CollectiveError, name_ranks
from mrframe.collective.handshake import Address, new_secret

START_SECONDS = 60  # for Ray to start the desk, beyond the time that the ranks are given
_RETRY_SECONDS = 0.05
_LINGER_SECONDS = 0.2  # keeps the desk alive while it gives the other ranks the same bad news

Introduction = tuple[list[Address], bytes]  # everyone's address, by rank, and the secret


class Desk:
    """Collects one group's ranks, answers them all at once, and is then ready for the next."""

    def __init__(self) -> None:
        self._present: dict[int, Address] = {}
        self._terms = ""
        self._answer: asyncio.Future[Introduction | CollectiveError] | None = None

    async def arrive(
        self, rank: int, size: int, transport: str, address: Address, seconds: float
    ) -> Introduction | CollectiveError:
        terms = f"size {size} and transport {transport!r}"
        if self._answer is None:
            self._answer = asyncio.get_running_loop().create_future()
            self._present, self._terms = {}, terms
        answer, present = self._answer, self._present
        if terms != self._terms:
            sides = f"{name_ranks(present)} gave {self._terms}; rank {rank} gave {terms}"
            self._tell_all(CollectiveError(f"ranks disagree: {sides}", [rank]))
        elif rank in present:
            self._tell_all(CollectiveError(f"two processes both claim to be rank {rank}", [rank]))
        else:
            present[rank] = address
            if len(present) == size:
                self._tell_all(([present[member] for member in range(size)], new_secret()))
        await asyncio.wait([answer], timeout=seconds)
        if not answer.done():
            absent = sorted(set(range(size)) - set(present))
            self._tell_all(CollectiveError(f"{name_ranks(absent)} did not join in time", absent))
        return answer.result()

    def _tell_all(self, answer: Introduction | CollectiveError) -> None:
        assert self._answer is not None
        self._answer.set_result(answer)
        self._answer = None


def meet(
    name: str, rank: int, size: int, transport: str, address: Address, timeout: float
) -> tuple[Introduction, Any]:
    """The introduction, and the desk, which lives only as long as its maker holds on to it."""
    deadline = time.monotonic() + min(timeout, 86_400)
    desks = ray.remote(Desk).options(
        name=f"mrframe.group.{name}", get_if_exists=True, num_cpus=0, max_concurrency=1 << 16
    )
    while True:
        left = max(deadline - time.monotonic(), 0)
        try:
            desk: Any = desks.remote()
            arrival = desk.arrive.remote(rank, size, transport, address, left)
            answer = ray.get(arrival, timeout=left + START_SECONDS)
        except ray.exceptions.RayError as error:
            # The desk of an earlier group of this name, or of a rank that has died, is going away.
            if time.monotonic() < deadline:
                time.sleep(_RETRY_SECONDS)
                continue
            raise CollectiveError(f"cannot join group {name!r}: its ranks did not meet") from error
        if isinstance(answer, CollectiveError):
            time.sleep(_LINGER_SECONDS)
            raise CollectiveError(f"cannot join group {name!r}: {answer}", answer.ranks)
        return answer, desk
