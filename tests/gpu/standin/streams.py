"""Devices and streams. Work is done as late as CUDA may do it, so a missing wait shows."""

import threading
import time
from collections import deque

from tests.gpu.standin.signatures import mirrors


class _Here(threading.local):
    """A thread stands for a process, so it has a default stream of its own."""

    def __init__(self):
        self.devices, self.streams, self.bytes_to_host = [0], [], 0


here = _Here()
by_pointer = {}


def current_stream():
    if not here.streams:
        here.streams.append(Stream())
    return here.streams[-1]


@mirrors("cuda.Device")
class Device:
    compute_capability = "90"

    def __init__(self, device=None):
        self.id = here.devices[-1] if device is None else device

    def __enter__(self):
        here.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        here.devices.pop()


@mirrors("cuda.Event")
class Event:
    def __init__(self, block=False, disable_timing=False):
        self._stream, self._happened, self.ptr = None, False, self

    def _query(self):
        return self._stream._advance(lambda: self._happened)

    def synchronize(self):
        while not self._query():
            time.sleep(1e-4)


@mirrors("cuda.Stream")
class Stream:
    def __init__(self, non_blocking=False):
        self._work, self._lock = deque(), threading.RLock()
        self.ptr = id(self)
        by_pointer[self.ptr] = self

    def _enqueue(self, step):
        """A step that returns False is waiting for something, and is tried again."""
        self._work.append(step)

    def _advance(self, until=lambda: False):
        with self._lock:
            while self._work and not until():
                if self._work[0]() is False:
                    return False
                self._work.popleft()
        return True

    def synchronize(self):
        while not self._advance():
            time.sleep(1e-4)

    def record(self, event):
        event._stream = self
        self._enqueue(lambda: setattr(event, "_happened", True))
        return event

    def wait_event(self, event):
        self._enqueue(event._query)

    def __enter__(self):
        current_stream()
        here.streams.append(self)
        return self

    def __exit__(self, *exception):
        here.streams.pop()
