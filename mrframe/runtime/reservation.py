"""Hold CPUs on a shared Ray while jobs run, and give them back soon after.

The actors themselves reserve nothing, so they stay warm without starving anyone, and a job never
waits for a CPU that its own caller holds. The reservation is what tells the scheduler that the CPUs
are busy, and the autoscaler that more are wanted.
"""

import threading
from typing import Any

import ray

LINGER_SECONDS = 0.3  # bridges the gaps between stages, and between jobs in a loop


class Reservation:
    def __init__(self, cpus: int) -> None:
        self._cpus = cpus
        self._lock = threading.Lock()
        self._users = 0
        self._groups: list[Any] = []
        self._timer: threading.Timer | None = None

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._timer is not None:
                self._timer.cancel()
            # A group for each CPU, so that those that are free are held even if others are not.
            while len(self._groups) < self._cpus:
                self._groups.append(ray.util.placement_group([{"CPU": 1}]))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            self._timer = threading.Timer(LINGER_SECONDS, self.release)
            self._timer.daemon = True
            self._timer.start()

    def release(self) -> None:
        with self._lock:
            while self._groups and not self._users and ray.is_initialized():
                ray.util.remove_placement_group(self._groups.pop())
