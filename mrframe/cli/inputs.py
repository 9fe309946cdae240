"""Choose a reader for the paths on a command line."""

from collections.abc import Sequence

import mrframe as mr
from mrframe.errors import InputError
from mrframe.io.files import find_files


def read_table(paths: Sequence[str]) -> mr.Frame:
    """Parquet files say what they are; anything else is taken for CSV."""
    kinds: dict[bool, str] = {}
    for file in find_files(paths):
        with file.open() as stream:
            is_parquet = stream.read(4) == b"PAR1" or file.path.lower().endswith(".parquet")
        kinds.setdefault(is_parquet, file.path)
    if len(kinds) > 1:
        raise InputError(f"{kinds[True]} is Parquet but {kinds[False]} is not; give one kind")
    return mr.read_parquet(paths) if True in kinds else mr.read_csv(paths)
