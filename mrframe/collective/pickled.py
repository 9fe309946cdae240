"""Links that pickle arrays of Python objects. Unpickling is safe as peers are authenticated."""

import pickle
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective.executor import SEGMENT_BYTES, Link, Segment, Transfer, execute
from mrframe.collective.schedules import Merge
from mrframe.errors import UsageError


def pickled_links(links: Mapping[int, Link]) -> dict[int, Link]:
    shared = _PickleExchange(links)
    return {peer: _PickledLink(peer, shared) for peer in links}


class _PickleExchange:
    """A rank's pending outgoing pickle, which is sent together with the step's incoming one.

    A pickle may be longer than a link holds, so two ranks that sent theirs first would deadlock.
    """

    def __init__(self, links: Mapping[int, Link]) -> None:
        self._links = links
        self.pending: tuple[int, bytes] | None = None

    def exchange(self, source: int | None) -> NDArray[np.uint8]:
        (to, payload), self.pending = self.pending or (None, b""), None
        length = np.zeros(1, np.int64)
        self._swap(to, np.int64(len(payload)).tobytes(), source, length.view(np.uint8))
        arrived = np.empty(length[0], np.uint8)
        self._swap(to, payload, source, arrived)
        return arrived

    def _swap(
        self, to: int | None, payload: bytes, source: int | None, room: NDArray[np.uint8]
    ) -> None:
        def segments(peer: int | None, length: int) -> list[Segment]:
            if peer is None:
                return []
            starts = range(0, length, SEGMENT_BYTES)
            return [Segment(peer, start, start + SEGMENT_BYTES, False) for start in starts]

        pairs = zip_longest(segments(to, len(payload)), segments(source, len(room)))
        plan = tuple(Transfer(*pair, Merge.REPLACE, False) for pair in pairs)
        execute(plan, self._links, np.frombuffer(payload, np.uint8), room)


class _PickledLink(Link):
    """A link to one peer for arrays of objects, on top of the link for bytes."""

    def __init__(self, peer: int, shared: _PickleExchange) -> None:
        self._peer = peer
        self._shared = shared

    def send(self, data: NDArray[Any]) -> bool:
        try:
            self._shared.pending = self._peer, pickle.dumps(data, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise UsageError(f"objects that pass between ranks must pickle: {error}") from error
        return True

    def flush(self) -> None:
        self._shared.exchange(None)

    def borrow(self, like: NDArray[Any]) -> Any:
        return pickle.loads(self._shared.exchange(self._peer).data)
