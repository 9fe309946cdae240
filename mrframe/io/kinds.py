"""Recognise an input file's format, by its magic bytes or by its extension."""

import enum
import re

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}


class Kind(enum.StrEnum):
    """An input file format that holds tables."""

    PARQUET = "Parquet"
    ARROW = "Arrow"
    NUMPY = "NumPy"
    JSON = "JSON"
    CSV = "CSV"


_MARKS = {
    Kind.PARQUET: re.compile(rb"PAR1[\x00-\x1f]"),
    Kind.ARROW: re.compile(rb"ARROW1\x00|\xff\xff\xff\xff"),
    Kind.NUMPY: re.compile(rb"\x93NUMPY"),
}
_SUFFIXES = {
    Kind.PARQUET: (".parquet", ".pq"),
    Kind.ARROW: (".arrow", ".arrows", ".feather", ".ipc"),
    Kind.NUMPY: (".npy",),
    Kind.JSON: (".json", ".jsonl", ".ndjson"),
    Kind.CSV: (".csv", ".tsv", ".psv", ".tab"),
}


def kind_by_mark(head: bytes) -> Kind | None:
    """The format that these magic bytes show. Only the binary formats have any."""
    return next((kind for kind, mark in _MARKS.items() if mark.match(head)), None)


def kind_by_name(path: str) -> Kind | None:
    name = plain_name(path)
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.endswith(suffixes)), None)


def plain_name(path: str) -> str:
    """The path in lower case, without a compression suffix."""
    name = path.lower()
    return name.rpartition(".")[0] if is_compressed_name(name) else name


def is_compressed_name(path: str) -> bool:
    return path.lower().endswith(tuple(COMPRESSIONS))
