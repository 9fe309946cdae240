"""Among many CSV files, most start just like the one before, and need no detection of their own."""

from dataclasses import dataclass, replace
from typing import Self

from mrframe.io.csv.layout import CsvLayout
from mrframe.io.files import File

HEAD_BYTES = 1 << 12  # looked at, after the header


@dataclass(frozen=True)
class Template:
    """A layout with nothing unusual about it, and the bytes up to its first record."""

    layout: CsvLayout
    header: bytes

    @classmethod
    def of(cls, layout: CsvLayout) -> Self | None:
        unusual = (
            layout.skipped_lines or layout.slack or layout.warning or not layout.content.divisible
        )
        if unusual or not layout.header or len(layout.names) < 2:
            return None
        template = cls(layout, layout.content.file.read(0, layout.start))
        return template if template._is_regular(template.header) else None

    def applied(self, file: File) -> CsvLayout | None:
        """Unless the file has another header, or its first lines have other numbers of fields."""
        head = file.read(0, len(self.header) + HEAD_BYTES)
        lines = head[len(self.header) : head.rfind(b"\n") + 1]
        if not (head.startswith(self.header) and self._is_regular(lines)):
            return None
        return replace(self.layout, content=replace(self.layout.content, file=file))

    def _is_regular(self, lines: bytes) -> bool:
        delimiters = lines.count(b"\n") * (len(self.layout.names) - 1)
        found = lines.count(self.layout.delimiter.encode())
        return lines.endswith(b"\n") and b"\0" not in lines and found == delimiters
