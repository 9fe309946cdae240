"""The pool's actor. It keeps nothing between calls but compiled code and scratch memory."""

import gc
import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mrframe.runtime import shipping
from mrframe.runtime.calls import Outcome
from mrframe.runtime.failure import Failure

MAX_PRINTED = 1 << 20  # characters of a call's output that reach the driver


@dataclass(frozen=True)
class Reply:
    outcome: Outcome | Failure
    stdout: str
    stderr: str


class Worker:
    def __init__(self) -> None:
        import mrframe.mapreduce.combiner
        import mrframe.mapreduce.reducer  # noqa: F401

        pa.set_cpu_count(1)
        # Records jobs make tuples by the million, and each collection would walk every module.
        gc.freeze()
        gc.set_threshold(50_000)

    def call(self, outputs: int, work: shipping.Parcel, feed: shipping.Parcel, *inputs: Any) -> Any:
        """A `Reply`, then the outputs. Only a worker's death raises, so only that is retried."""
        outcome: Outcome | Failure
        with redirect_stdout(_Printed()) as stdout, redirect_stderr(_Printed()) as stderr:
            try:
                shards = [shipping.loads(parcel) for parcel in inputs]
                outcome, values = shipping.loads(work).perform(shipping.loads(feed), shards)
                parcels: list[Any] = [shipping.dumps_result(value) for value in values]
                outcome.size = sum(parcel.size for parcel in parcels)
            except BaseException as error:
                outcome, parcels = Failure.capture(error, "on a worker"), [None] * outputs
        return Reply(outcome, stdout.getvalue(), stderr.getvalue()), *parcels


class _Printed(io.StringIO):
    def write(self, text: str) -> int:
        if self.tell() <= MAX_PRINTED:
            super().write(text[: MAX_PRINTED + 1 - self.tell()])
            if self.tell() > MAX_PRINTED:
                super().write("\n[the rest of what this call printed is left out]\n")
        return len(text)
