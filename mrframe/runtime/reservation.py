"""Hold CPUs on a shared Ray while jobs run, and give them back soon after.

The actors themselves reserve nothing, so they stay warm without starving anyone, and a job never
waits for a CPU that its own caller holds. The reservation is what tells the scheduler that the CPUs
are busy, and the autoscaler that more are wanted.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

import ray

LINGER_SECONDS = 0.3  # bridges the gaps between stages, and between jobs in a loop
BACKLOG_SECONDS = 1.0  # a stage that ends sooner has no use for another machine
MIN_GROWTH = 8  # the CPUs asked for beyond the pool's own are as many again, or this many


class IdleTimer:
    """A context that runs `action` once no thread has been in it for so many seconds."""

    def __init__(self, seconds: float, action: Callable[[], None]) -> None:
        self._seconds, self._action = seconds, action
        self._lock = threading.Lock()
        self._users = 0
        self._timer: threading.Timer | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._timer is not None:
                self._timer.cancel()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            self._timer = threading.Timer(self._seconds, self._expire)
            self._timer.daemon = True
            self._timer.start()

    def _expire(self) -> None:
        with self._lock:
            if not self._users:
                self._action()


class Reservation:
    """Placement groups that hold one CPU each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: list[Any] = []
        self._use = IdleTimer(LINGER_SECONDS, self.release)

    @contextmanager
    def held(self, pool: Sized, most: int | None) -> Iterator[Callable[[int], None]]:
        """Yields a function, to be told how many tasks are left; they may ask for more CPUs."""
        started = time.monotonic()

        def backlog(tasks: int) -> None:
            own = len(pool)
            grown = most or own + max(own, MIN_GROWTH)
            lasting = time.monotonic() - started > BACKLOG_SECONDS
            self._resize(max(own, min(tasks, grown) if lasting else 0))

        with self._use:
            self._resize(len(pool))
            yield backlog

    def release(self) -> None:
        self._resize(0)

    def _resize(self, cpus: int) -> None:
        with self._lock:
            # A group for each CPU, so that those that are free are held even if others are not.
            while len(self._groups) < cpus:
                self._groups.append(ray.util.placement_group([{"CPU": 1}]))
            while len(self._groups) > cpus and ray.is_initialized():
                ray.util.remove_placement_group(self._groups.pop())
