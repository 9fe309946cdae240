"""The thread on which a rank's non-blocking calls run, in the order in which they were made."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from mrframe.collective.watchdog import SPIN_SECONDS, Watchdog


class AsyncCalls:
    """A rank's non-blocking calls, which one thread runs in order.

    A future's callbacks run on that thread too, and may make calls of their own.
    """

    def __init__(self, watch: Watchdog) -> None:
        self.last: Future[Any] | None = None  # which ends after every call and its callbacks
        self._watch = watch
        self._queue: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._executor = ThreadPoolExecutor(1, "mrframe-collective")
        self._thread: int | None = None
        self._calling = False

    def start(self, call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # cancelling would put this rank out of step
        self._queue.append((call, future))
        self.last = self._executor.submit(self._run_queued)
        self.catch_up()
        return future

    def catch_up(self) -> None:
        """In a callback, run the calls that wait behind it, as it may be about to wait for them."""
        if threading.get_ident() == self._thread and not self._calling:
            self._run_queued()

    def finish(self) -> None:
        """Wait for the calls that were started, unless the caller is one of them."""
        if threading.get_ident() == self._thread:
            self.catch_up()
            return
        while (last := self.last) is not None:
            wait([last])
            if self.last is last:
                self.last, self._watch.spin_seconds = None, SPIN_SECONDS

    def _run_queued(self) -> None:
        self._thread = threading.get_ident()
        while self._queue:
            call, future = self._queue.popleft()
            self._watch.spin_seconds = 0  # spinning would take the core from the work it overlaps
            self._calling = True
            try:
                result = call()
            except BaseException as error:
                self._calling = False
                future.set_exception(error)
            else:
                self._calling = False
                future.set_result(result)
