"""Settle the columns of several files."""

import unicodedata
from collections.abc import Mapping

import pyarrow as pa

from mrframe.dataflow import (
    Needs,
)
from mrframe.errors import InputError, UsageError
from mrframe.io.files import File
from mrframe.kernels import columns, tables


def folded(name: str) -> str:
    """Two spellings of a column's name are the same in this form."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def common_schema(schemas: Mapping[File, pa.Schema]) -> pa.Schema:
    common = next(iter(schemas.values()))
    for file, schema in schemas.items():
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file.path} has two columns of one name: {', '.join(schema.names)}")
        try:
            common = common if schema == common else tables.common_schema([common, schema])
        except UsageError as error:
            raise InputError(f"{file.path} does not match the files before it: {error}") from None
    return pa.schema([(field.name, columns.workable(field.type)) for field in common])


def needed(schema: pa.Schema, needs: Needs) -> pa.Schema:
    return pa.schema([field for field in schema if needs is None or field.name in needs])
