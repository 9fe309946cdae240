"""What one task counts as it runs: rows, the user's counters, warnings and bad records."""

import numbers
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mrframe.errors import Error, InputError, UsageError, option

KEPT_BAD_RECORDS = 10_000
KEPT_CHARACTERS = 1_000  # of each


@dataclass(frozen=True)
class BadRecord:
    """A record that `on_error="skip"` left out. One that a function raised on has no line."""

    path: str | None
    line: int | None
    cause: str
    text: str

    def __str__(self) -> str:
        line = "" if self.line is None else f", line {self.line}"
        place = "" if self.path is None else f"{self.path}{line}: "
        return f"{place}{self.cause}: {self.text[:80]!r}"


@dataclass
class Metrics:
    """One task's counts. They return with its result, so a retry never doubles them."""

    rows: int = 0
    counters: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    interpreted_rows: int = 0
    not_compiled: list[str] = field(default_factory=list)  # functions, each with the reason
    files_skipped: int = 0
    row_groups_skipped: int = 0
    skipped: int = 0  # bad records
    bad_records: list[BadRecord] = field(default_factory=list)
    max_errors: int = 0  # the limit that they were skipped under
    path: str | None = None  # of the file being read
    files: list[Any] = field(default_factory=list)  # that were read, until they are verified
    # By file and column, the ways of writing numbers that the plan had not seen in CSV, as flags.
    spellings: dict[tuple[str, str], int] = field(default_factory=dict)

    def reject(self, cause: str, text: str, line: int | None, max_errors: int) -> None:
        """Leave a record out; `max_errors` is 0 unless the user has allowed that."""
        record = BadRecord(self.path, line, cause, text[:KEPT_CHARACTERS])
        if not max_errors:
            raise skippable(InputError(str(record)))
        self.skipped, self.max_errors = self.skipped + 1, max(self.max_errors, max_errors)
        if len(self.bad_records) < KEPT_BAD_RECORDS:
            self.bad_records.append(record)
        if self.skipped > self.max_errors:
            raise too_many_errors(self.max_errors, self.bad_records[0])

    def verify_files(self) -> None:
        """Raises if one has changed. Those stay that only the driver's host can be sure of."""
        self.files = [file for file in self.files if not file.verify()]

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


current_metrics: ContextVar[Metrics] = ContextVar("metrics")  # of this thread's task


def increment(name: str, by: int = 1) -> None:
    """From a function that a job runs, add to a counter in `last_report().counters`.

    What a task has added is dropped if the task is run again, so a retry never counts twice.
    """
    if not isinstance(name, str) or not (type(by) is int or isinstance(by, numbers.Integral)):
        raise UsageError(f"increment takes a name and an integer, not {name!r} and {by!r}")
    if (metrics := current_metrics.get(None)) is None:
        raise UsageError("increment works only in a function that a job runs, on the job's thread")
    metrics.counters[name] += int(by)


def skippable(error: Error) -> Error:
    """Mark an error that `on_error="skip"` would have spared. The mark is pickled with it."""
    vars(error)["_skippable"] = True
    return error


def explain_not_skipped(error: Error) -> None:
    """For the error that has ended a job in which skipping was asked for."""
    if vars(error).pop("_skippable", False):
        error.args = (
            f'{error}. on_error="skip" does not cover this step: options hold only from where '
            "they are set, so call with_options earlier",
        )


def too_many_errors(max_errors: int, first: BadRecord) -> InputError:
    limit = f"more than {max_errors:,} records are bad, the limit that {option('max_errors')} sets"
    return InputError(f"{limit}. The first: {first}")
