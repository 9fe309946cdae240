"""Every error that mrframe raises is an `Error`."""

import traceback
from pathlib import Path
from typing import Self

_PACKAGE = f"{Path(__file__).parent}/"


class Error(Exception):
    """The base of all of mrframe's errors."""


class UsageError(Error, ValueError):
    """An argument, column or type that cannot be used as asked."""


class InputError(Error):
    """A file that is missing, unreadable or malformed."""


class CompileError(Error):
    """A `compiled=True` monoid, or with `compile=True` a function, that cannot be compiled."""


class LawError(Error):
    """A monoid that breaks a law; the message holds the counterexample."""


class NumericError(Error, OverflowError):
    """An exact result that does not fit its type."""


class ExpressionError(UsageError):
    """A type or a value that an expression cannot take."""


class ExpressionOverflow(ExpressionError, NumericError):
    """An expression whose exact result does not fit its type."""


class TaskError(Error):
    """The user's code raised; the original exception is this one's `__cause__`."""

    @classmethod
    def of(cls, cause: BaseException, where: str) -> Self:
        """Say what was raised, by which line of the user's, and `where` in the job."""
        frames = traceback.extract_tb(cause.__traceback__)
        theirs = next((f for f in frames if not f.filename.startswith(_PACKAGE)), None)
        origin = f" in {theirs.name} ({theirs.filename}:{theirs.lineno})" if theirs else ""
        text = f": {cause}" if str(cause) else ""
        error = cls(f"{type(cause).__name__}{text}; raised{origin} {where}".rstrip())
        error.__cause__ = cause
        return error


class WorkerError(Error):
    """Ray could not be started or reached, or a worker kept dying."""


class OutputError(Error):
    """An output that exists already, or that cannot be written."""


class InputWarning(UserWarning):
    """Something in a file that may not have been read as its author meant."""


def option(name: str) -> str:
    """As a message names it, for those who call the library and those who type a command."""
    flag = "type" if name == "types" else name.replace("_", "-")
    return f"{name}= (--{flag}{f' or --no-{flag}' * (name in ('header', 'totals'))})"


def escaped(text: str) -> str:
    """Escape control codes, so that those in the data do not reach the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
