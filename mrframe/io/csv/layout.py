"""How a table lies in a CSV file: as the user says, and as it is then found."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from mrframe.errors import UsageError
from mrframe.io.blocks import Range
from mrframe.io.content import Content

_UNIT = "record (perhaps one whose quote never closes)"


@dataclass(frozen=True)
class CsvOptions:
    """What the user has said of the files. None leaves it to be detected."""

    delimiter: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    quote: str | None = '"'
    skip_rows: int | None = None
    totals: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, mark in (("delimiter", self.delimiter), ("quote", self.quote)):
            fits = isinstance(mark, str) and len(mark) == 1 and mark.isascii()
            if mark is not None and (not fits or mark in "\r\n\0" or self.delimiter == self.quote):
                raise UsageError(f"a {name} is one ASCII character of its own, not {mark!r}")
        for name, flag in (("header", self.header), ("totals", self.totals)):
            if not isinstance(flag, bool | None):
                raise UsageError(f"{name} is True, False or None, not {flag!r}")
        if not (self.skip_rows is None or (type(self.skip_rows) is int and self.skip_rows >= 0)):
            raise UsageError(f"skip_rows is a number of lines, not {self.skip_rows!r}")
        if (names := self.names) is not None and not (
            isinstance(names, list | tuple) and names and all(type(n) is str for n in names)
        ):
            raise UsageError(f"names takes a list of the columns' names, not {names!r}")


class Repeat(enum.Enum):
    """What a row that repeats the header is. Joining files end to end leaves such rows."""

    HEADER = enum.auto()  # beyond doubt, as a word stands above numbers or dates
    LIKELY_HEADER = enum.auto()
    LIKELY_DATA = enum.auto()  # a lone name may well be a value too, and so may numbers


@dataclass(frozen=True)
class CsvLayout:
    content: Content
    delimiter: str
    quote: str | None
    names: tuple[str, ...]
    slack: int  # blank fields that may follow a record's own, as a trailing separator leaves
    start: int  # of the first record after any header
    header: bytes  # as written, but in UTF-8; empty if there is none
    repeat: Repeat
    skipped_lines: int  # above the table
    totals: bool | None

    @property
    def body(self) -> Range:
        return Range(self.content, self.start, unit=_UNIT)

    def __str__(self) -> str:
        notes = [str(self.content), f"delimiter {self.delimiter!r}"]
        notes += ["a header" if self.header else "no header"]
        notes += [f"the table starts at line {self.skipped_lines + 1}"] * bool(self.skipped_lines)
        return ", ".join(notes + ["a trailing separator"] * bool(self.slack))
