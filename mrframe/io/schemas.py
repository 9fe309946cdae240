"""Parse the column types that a user declares, and unify the schemas of several files."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from mrframe.dataflow import Projection
from mrframe.datatypes import parse_type
from mrframe.errors import InputWarning, UsageError
from mrframe.io.files import File
from mrframe.kernels import columns

NUMBER: Any = object()  # for a command's column: whole if every value is, and otherwise a float


def declared_types(types: Mapping[str, Any] | None) -> dict[str, pa.DataType]:
    if types is not None and not (isinstance(types, Mapping) and {*map(type, types)} <= {str}):
        raise UsageError(f"types maps columns' names to their types; it cannot be {types!r}")
    return {name: t if t is NUMBER else parse_type(t) for name, t in (types or {}).items()}


def overflows(floats: ArrayLike, type_: pa.DataType) -> NDArray[np.bool_]:
    """Which of the floats would become infinite in the narrower `type_`."""
    with np.errstate(over="ignore"):
        narrow = np.asarray(floats).astype(f"f{type_.byte_width}")
    return np.asarray(np.isinf(narrow) & np.isfinite(floats))


def folded(name: str) -> str:
    """A column's name, normalised so that case, outer spaces and Unicode form do not matter."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


class Spellings:
    """Warns when one name is spelled in two ways, which puts its values in two columns."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._seen: set[str] = set()

    def note(self, names: Collection[str], file: File) -> None:
        """Check the names of one record, or of one file."""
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
