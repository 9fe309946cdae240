"""Links for arrays of Python objects, on top of links for bytes. Every peer is a proven one."""

import pickle
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective.executor import SEGMENT_BYTES, Link, Move, Piece, execute
from mrframe.collective.schedules import Merge
from mrframe.errors import UsageError


def pickled_links(links: Mapping[int, Link]) -> dict[int, Link]:
    courier = _Courier(links)
    return {peer: _PickledLink(peer, courier) for peer in links}


class _Courier:
    """Holds a step's outgoing pickle until its incoming one is asked for, and moves them together.

    A pickle may be longer than a link holds, so two ranks that sent theirs first would deadlock.
    """

    def __init__(self, links: Mapping[int, Link]) -> None:
        self._links = links
        self.parcel: tuple[int, bytes] | None = None

    def exchange(self, source: int | None) -> NDArray[np.uint8]:
        (to, payload), self.parcel = self.parcel or (None, b""), None
        length = np.zeros(1, np.int64)
        self._swap(to, np.int64(len(payload)).tobytes(), source, length.view(np.uint8))
        arrived = np.empty(length[0], np.uint8)
        self._swap(to, payload, source, arrived)
        return arrived

    def _swap(
        self, to: int | None, payload: bytes, source: int | None, room: NDArray[np.uint8]
    ) -> None:
        def pieces(peer: int | None, length: int) -> list[Piece]:
            if peer is None:
                return []
            starts = range(0, length, SEGMENT_BYTES)
            return [Piece(peer, start, start + SEGMENT_BYTES, False) for start in starts]

        pairs = zip_longest(pieces(to, len(payload)), pieces(source, len(room)))
        plan = tuple(Move(*pair, Merge.REPLACE, False) for pair in pairs)
        execute(plan, self._links, np.frombuffer(payload, np.uint8), room)


class _PickledLink:
    def __init__(self, peer: int, courier: _Courier) -> None:
        self._peer = peer
        self._courier = courier

    def send(self, data: NDArray[Any]) -> bool:
        try:
            self._courier.parcel = self._peer, pickle.dumps(data, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UsageError(f"objects that pass between ranks must pickle: {error}") from error
        return True

    def flush(self) -> None:
        self._courier.exchange(None)

    def receive(self, into: NDArray[Any]) -> None:
        into[...] = self.borrow(into)

    def borrow(self, like: NDArray[Any]) -> Any:
        return pickle.loads(self._courier.exchange(self._peer).data)

    def release(self) -> None:
        pass
