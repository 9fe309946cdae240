"""Send a result table from a cluster to the submitting command, as a line of the job's log."""

import base64

import pyarrow as pa


class LogDestination:
    """A `Destination` for use on a cluster: it prints the table as a line for `read` to parse."""

    _START = "mrframe-table"

    def __init__(self, role: str) -> None:
        self._role = role

    def write(self, table: pa.Table, *, bars: str | None = None) -> None:
        sink, packing = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=packing) as writer:
            writer.write_table(table)
        print(self._START, self._role, bars or "", base64.b64encode(sink.getvalue()).decode())

    @classmethod
    def read(cls, line: str) -> dict[str, tuple[pa.Table, str | None]]:
        """The table and its `bars`, by role; nothing if this is some other line."""
        if not line.startswith(cls._START):
            return {}
        _, role, bars, encoded = line.split(" ")
        return {role: (pa.ipc.open_stream(base64.b64decode(encoded)).read_all(), bars or None)}
