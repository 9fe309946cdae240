"""Settle the columns of several files."""

import unicodedata
import warnings
from collections.abc import Collection, Mapping

import pyarrow as pa

from mrframe.dataflow import (
    Needs,
)
from mrframe.errors import InputError, InputWarning, UsageError
from mrframe.io.files import File
from mrframe.kernels import columns, tables


def folded(name: str) -> str:
    """Two spellings of a column's name are the same in this form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


class Spellings:
    """Warns of a name whose spelling has drifted: its values are then in two columns."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._seen: set[str] = set()

    def note(self, names: Collection[str], file: File) -> None:
        """The names of one record, or of one file."""
        for name in names:
            if name in self._seen:
                continue
            self._seen.add(name)
            if (first := self._first.setdefault(folded(name), name)) not in names:
                drift = f"{file.path} has {name!r} where earlier rows have {first!r}"
                warnings.warn(InputWarning(f"{drift}, and those are two columns"), stacklevel=1)


def common_schema(schemas: Mapping[File, pa.Schema]) -> pa.Schema:
    common, spellings = next(iter(schemas.values())), Spellings()
    for file, schema in schemas.items():
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file.path} has two columns of one name: {', '.join(schema.names)}")
        spellings.note(schema.names, file)
        try:
            common = common if schema == common else tables.common_schema([common, schema])
        except UsageError as error:
            raise InputError(f"{file.path} does not match the files before it: {error}") from None
    return pa.schema([(field.name, columns.workable(field.type)) for field in common])


def needed(schema: pa.Schema, needs: Needs) -> pa.Schema:
    return pa.schema([field for field in schema if needs is None or field.name in needs])
