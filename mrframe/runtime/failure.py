"""Carry an exception from a worker to the driver, whether or not it can be pickled."""

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from ray import cloudpickle

from mrframe.errors import Error, TaskError


@dataclass(frozen=True)
class Failure:
    """An error and its cause, in a form that can always be pickled."""

    error: Error
    cause: bytes | None
    summary: str  # of the cause, in case the driver cannot unpickle it
    trace: str

    @classmethod
    def capture(cls, error: BaseException, where: str) -> Self:
        """mrframe's own errors travel as they are; any other becomes a `TaskError`'s cause."""
        ours = error if isinstance(error, Error) else TaskError.of(error, where)
        if (cause := ours.__cause__) is None:
            return cls(ours, None, "", "")
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(cause)
        trace = "".join(traceback.format_exception(cause)).rstrip()
        return cls(ours, pickled, f"{type(cause).__name__}: {cause}", trace)

    def exception(self) -> Error:
        """What the driver raises. The worker's traceback is a note on its cause."""
        if self.cause is not None:
            try:
                cause = pickle.loads(self.cause)
            except Exception:
                cause = RuntimeError(self.summary)
            cause.add_note(f"\nOn the worker:\n{self.trace}")
            self.error.__cause__ = cause
        return self.error
