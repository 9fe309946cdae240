"""Settle the columns of several files."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping

import pyarrow as pa

from mrframe.dataflow import Projection
from mrframe.errors import InputWarning
from mrframe.io.files import File
from mrframe.kernels import columns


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


def common_schema(schemas: Mapping[File, pa.Schema]) -> tuple[pa.Schema, dict[str, str]]:
    """Every column of any file, in a type that fits all; and why some columns cannot be read."""
    types: dict[str, pa.DataType] = {}
    unreadable: dict[str, str] = {}
    spellings, last = Spellings(), None
    for file, schema in schemas.items():
        if schema == last:
            continue
        last = schema
        spellings.note(schema.names, file)
        unreadable = repeated_names(schema.names, file) | unreadable
        for name, type_ in zip(schema.names, map(columns.workable, schema.types), strict=True):
            try:
                types[name] = columns.common_type([types.get(name, type_), type_])
            except pa.ArrowException:
                both = f"column {name!r} holds both {types[name]} and {type_}"
                unreadable.setdefault(
                    name, f"{file.path} does not match the files before it: {both}"
                )
    return pa.schema(types.items()), unreadable


def repeated_names(names: Collection[str], file: File) -> dict[str, str]:
    """A message for each name that several of a file's columns have."""
    if len(set(names)) == len(names):
        return {}
    repeated = (name for name, count in Counter(names).items() if count > 1)
    return {name: f"{file.path} has two columns of one name, {name!r}" for name in repeated}


def needed(schema: pa.Schema, projection: Projection) -> pa.Schema:
    return pa.schema([field for field in schema if projection is None or field.name in projection])
