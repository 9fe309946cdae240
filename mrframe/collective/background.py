"""The thread on which a rank's non-blocking calls run, one after another."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from mrframe.collective.watch import PATIENCE, Watch


class Background:
    def __init__(self, watch: Watch) -> None:
        self.last: Future[Any] | None = None
        self._watch = watch
        self._executor = ThreadPoolExecutor(1, "mrframe-collective")
        self._thread: int | None = None

    def start(self, call: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # cancelling would put this rank out of step
        self._executor.submit(self._run, call, future)
        self.last = future
        return future

    def finish(self) -> None:
        """Wait for the calls that were started, unless the caller is one of them."""
        if self.last is not None and threading.get_ident() != self._thread:
            wait([self.last])
            self.last, self._watch.patience = None, PATIENCE

    def _run(self, call: Callable[[], Any], future: Future[Any]) -> None:
        self._thread = threading.get_ident()
        self._watch.patience = 0  # staying awake would take the core from the work it overlaps
        try:
            result = call()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
