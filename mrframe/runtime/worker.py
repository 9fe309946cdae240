"""The pool's actor. It keeps nothing between calls but compiled code and scratch memory."""

import ctypes
import gc
import io
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray

from mrframe.runtime import shipping
from mrframe.runtime.calls import Outcome
from mrframe.runtime.failure import Failure
from mrframe.runtime.lineage import Arrived
from mrframe.runtime.spool import Spool

KEPT_BYTES = 1 << 25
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
        _keep_freed_memory()
        # Records jobs make tuples by the million, and each collection would walk every module.
        gc.freeze()
        gc.set_threshold(50_000)

    def call(
        self, outputs: int, budget: int, call: shipping.Parcel, fetched: bool, *inputs: Any
    ) -> Any:
        """A `Reply`, then the outputs. Only a worker's death raises, so only that is retried."""
        outcome: Outcome | Failure
        handles = list(map(Arrived, inputs)) if fetched else inputs[0]
        with redirect_stdout(_Printed()) as stdout, redirect_stderr(_Printed()) as stderr:
            try:
                spool = Spool(outputs, budget)
                outcome = shipping.loads(call, handles).perform(spool.add)
                assert isinstance(outcome, Outcome)
                parcels, outcome.size = spool.outputs(), spool.size
            except BaseException as error:
                outcome, parcels = Failure.capture(error, "on a worker"), [[]] * outputs
        return Reply(outcome, stdout.getvalue(), stderr.getvalue()), *parcels

    def copy(self, output: Any) -> tuple[None, Any]:
        """A receipt, and a new object that this worker's node holds."""
        return None, output

    def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())


def _keep_freed_memory() -> None:
    """Or glibc hands each of NumPy's temporary arrays back, and faults the next one in anew."""
    if (tune := getattr(ctypes.CDLL(None), "mallopt", None)) is not None:
        trim_threshold, mmap_threshold = -1, -3
        tune(mmap_threshold, KEPT_BYTES // 2)
        tune(trim_threshold, KEPT_BYTES)


class _Printed(io.StringIO):
    def write(self, text: str) -> int:
        if self.tell() <= MAX_PRINTED:
            super().write(text[: MAX_PRINTED + 1 - self.tell()])
            if self.tell() > MAX_PRINTED:
                super().write("\n[the rest of what this call printed is left out]\n")
        return len(text)
