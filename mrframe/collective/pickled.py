"""Links that pickle arrays of Python objects. Unpickling is safe as peers are authenticated."""

import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.collective.executor import Link, exchange
from mrframe.errors import UsageError

_NOBODY = -1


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

    def exchange(self, source: int = _NOBODY) -> NDArray[np.uint8]:
        (to, payload), self.pending = self.pending or (_NOBODY, b""), None
        sent = np.full(int(to != _NOBODY), len(payload), np.int64)
        length = np.zeros(int(source != _NOBODY), np.int64)
        exchange(self._links, to, sent, source, length)
        arrived = np.empty(length.sum(), np.uint8)
        exchange(self._links, to, np.frombuffer(payload, np.uint8), source, arrived)
        return arrived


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
        self._shared.exchange()

    def borrow(self, like: NDArray[Any]) -> Any:
        return pickle.loads(self._shared.exchange(self._peer).data)
