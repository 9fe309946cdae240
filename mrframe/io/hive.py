"""Hive's names for the folders of a partitioned dataset, such as `day=2025-03-01`."""

import base64
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from urllib.parse import unquote

import pyarrow as pa

NULL = "__HIVE_DEFAULT_PARTITION__"
# In a Parquet part's metadata: the types of the columns that its folders hold, which text loses.
TYPES_KEY = b"mrframe.partition_by"

# Hive's own set, with those that Windows forbids. Spark cannot undo the escapes of non-ASCII.
_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{\[\]^<>|]""")


def folder_for(names: Sequence[str], values: Sequence[str | None]) -> str:
    def escaped(text: str, *, first_too: bool) -> str:
        text = _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", text)
        return f"%{ord(text[0]):02X}{text[1:]}" if first_too else text

    # A folder that starts with a dot is hidden, and DuckDB takes "NULL" for a null.
    return "/".join(
        escaped(name, first_too=name.startswith("."))
        + "="
        + (NULL if text is None else escaped(text, first_too=text.upper() in (NULL, "NULL")))
        for name, text in zip(names, values, strict=True)
    )


def values_in(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(k): None if v == NULL else unquote(v) for k, is_, v in pairs if k and is_}


def parsed(text: str | None, type_: pa.DataType | None) -> object:
    """A partition's value in a form that is equal for all its spellings, as "1.5" and "1.50"."""
    if text is None or type_ is None or pa.types.is_string(type_):
        return text
    with suppress(pa.ArrowException, ArithmeticError):
        if pa.types.is_decimal(type_):
            return Decimal(text)
        if pa.types.is_timestamp(type_):
            return pa.scalar(text).cast(pa.timestamp("ns", type_.tz)).value
        return str(pa.scalar(text).cast(type_))
    return text


def types_as_metadata(keys: pa.Schema) -> dict[bytes, bytes]:
    return {TYPES_KEY: base64.b64encode(keys.serialize())}


def types_in(metadata: dict[bytes, bytes] | None) -> dict[str, pa.DataType]:
    if (stored := (metadata or {}).get(TYPES_KEY)) is None:
        return {}
    return {
        field.name: field.type
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    }
