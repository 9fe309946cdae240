"""List and copy in an object store, where every request is slow but many can wait at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, TypeVar

from mrframe.io.storage import UNCOMMITTED, FileSystem, Location, open_input

T = TypeVar("T")
R = TypeVar("R")
FileInfo = Any  # Arrow's

THREADS = 16  # that wait for a store at once
# One request lists 1,000 objects, so with more subfolders than this, one listing of all is quicker.
MOST_LISTED_APART = 256
LARGEST_COPY = 4 * 2**30  # that is left to the store: S3 refuses one of over 5 GiB
_CHUNK_BYTES = 1 << 24

# Arrow cannot abort an upload, and completes one as it is closed or freed, however little it holds.
_failed_uploads: list[Any] = []


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map `function` over the items on threads, and return the results in order.

    After an error no more are begun, and none is left running.
    """
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def has_folders(store: FileSystem) -> bool:
    """Whether the store has real folders, which must be made, and not just prefixes of names."""
    base: Any = getattr(store, "base_fs", store)
    return base.type_name not in ("s3", "gcs")


def listed(store: FileSystem, folder: str, *, recursive: bool = False) -> list[FileInfo]:
    from pyarrow import fs

    with suppress(NotADirectoryError):
        return list(store.get_file_info(fs.FileSelector(folder, True, recursive)))
    return []


def objects_under(store: FileSystem, folder: str, glob: list[str]) -> list[FileInfo]:
    """The objects in a folder and below. With a `glob`, only subfolders that match are listed.

    The `UNCOMMITTED` files are always among them, and the empty objects that mark folders never.
    """
    found, folders = [], [folder]
    for part in [*glob, "*"][: glob.index("**") if "**" in glob else max(len(glob), 1)]:
        level = list(chain.from_iterable(in_parallel(lambda one: listed(store, one), folders)))
        found += level
        inner = [
            info.path for info in level if not info.is_file and fnmatchcase(info.base_name, part)
        ]
        if len(inner) > MOST_LISTED_APART and not glob:
            found = []
            break
        folders = inner
    found += chain.from_iterable(in_parallel(lambda f: listed(store, f, recursive=True), folders))
    # Some tools mark a folder with an empty object of its name.
    parents = {info.path.rpartition("/")[0] for info in found}
    return [
        info
        for info in found
        if info.is_file and (info.size or not (info.path in parents or "=" in info.base_name))
    ]


def file_at(store: FileSystem, path: str) -> FileInfo | None:
    """The object at `path`, or None. A role limited to a prefix may be denied it: None too."""
    try:
        return info if (info := store.get_file_info(path)).is_file else None
    except OSError as error:
        if "ACCESS_DENIED" in str(error):
            return None
        raise


def uncommitted(store: FileSystem, folder: str) -> list[str] | None:
    """The paths that a folder's `UNCOMMITTED` lists, if it has one."""
    with suppress(FileNotFoundError), open_input(Location(folder, store) / UNCOMMITTED) as stream:
        return [f"{folder}/{name}" for name in stream.read().decode().splitlines()]
    return None


def publish(store: FileSystem, source: str, target: str, size: int) -> None:
    """Make the object at `source` appear at `target`, whole. The source may be left."""
    if has_folders(store):
        if folder := target.rpartition("/")[0]:
            store.create_dir(folder)
        store.move(source, target)
    elif size <= LARGEST_COPY:
        store.copy_file(source, target)
    else:
        with open_input(Location(source, store)) as data:
            _failed_uploads.append(upload := store.open_output_stream(target, compression=None))
            while chunk := data.read_buffer(_CHUNK_BYTES):
                upload.write(chunk)
            upload.close()
            _failed_uploads.remove(upload)
