"""Every error that mrframe raises is an `Error`."""


class Error(Exception):
    """The base of all of mrframe's errors."""


class UsageError(Error, ValueError):
    """An argument, column or type that cannot be used as asked."""


class InputError(Error):
    """A file that is missing, unreadable or malformed."""


class CompileError(Error):
    """A `compiled=True` monoid that Numba cannot compile."""


class LawError(Error):
    """A monoid that breaks a law; the message holds the counterexample."""


class NumericError(Error, OverflowError):
    """An exact result that does not fit its type."""


class TaskError(Error):
    """The user's code raised; the original exception is this one's `__cause__`."""


class WorkerError(Error):
    """Ray could not be started or reached, or a worker kept dying."""
