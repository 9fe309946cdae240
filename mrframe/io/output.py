"""The commit protocol, by which an output appears whole or not at all.

Everything is written into a hidden staging folder, each part under a name that no retry shares.
Then the driver commits the parts of the tasks that succeeded, and removes the folder.
"""

import ctypes
import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Self

import pyarrow as pa

from mrframe.errors import OutputError, option
from mrframe.io.storage import UNCOMMITTED, Location, translated

SUCCESS = "_SUCCESS"

_STAGING = "_mrframe-draft-"
# All that overwriting a folder may remove: parts, and the markers of mrframe, Spark and desktops.
_OURS = re.compile(
    rf"part-\d+.*|{SUCCESS}|{UNCOMMITTED}|_(common_)?metadata|_(started|committed)_\w+"
    r"|\..*\.crc|\.DS_Store|\._.*"
)


class Output:
    """An output file or folder, as a context to write and commit in. It checks the target early."""

    def __init__(self, target: Location, overwrite: bool) -> None:
        self.target, self._overwrite, self._token = target, overwrite, uuid.uuid4().hex[:12]
        if target.filesystem is None:
            self.target = target.at(os.path.realpath(target.path))
        with self.writing():
            self._check()
        # Beside the target, so on its disk; but inside a bucket, which has nothing beside it.
        beside = "".join(self.target.path.rpartition("/")[:2])
        if not beside and target.scheme:
            beside = f"{target.path}/"
        self.staging = target.at(f"{beside}{_STAGING}{self._token}")

    def writing(self) -> AbstractContextManager[None]:
        return translated(OutputError, f"cannot write {self.target}")

    def __enter__(self) -> Self:
        with self.writing():
            if self.staging.filesystem is None:
                Path(self.staging.path).mkdir(parents=True)
            else:
                self.staging.filesystem.create_dir(self.staging.path)
        return self

    def __exit__(self, *_: object) -> None:
        if self.staging.filesystem is None:
            shutil.rmtree(self.staging.path, ignore_errors=True)
        else:
            with suppress(OSError, pa.ArrowException):
                self.staging.filesystem.delete_dir(self.staging.path)

    def commit_file(self, file: Location) -> None:
        with self.writing():
            stale = self._check()
            if (store := self.target.filesystem) is None:
                _put_in_place(Path(file.path), Path(self.target.path), self._overwrite)
            elif stale:
                raise OutputError(f"{self.target} is a folder, which one file cannot replace")
            else:
                store.move(file.path, self.target.path)

    def commit_folder(self, parts: Sequence[Location], suffix: str) -> None:
        with self.writing():
            stale = self._check()
            if self.target.filesystem is not None:
                self._commit_in_store(parts, f"-{self._token}{suffix}", stale)
                return
            (ready := Path(self.staging.path, "ready")).mkdir()
            for number, part in enumerate(parts):
                Path(part.path).rename(ready / f"part-{number:05}{suffix}")
            (ready / SUCCESS).touch()
            _put_in_place(ready, Path(self.target.path), self._overwrite)

    def _commit_in_store(self, parts: Sequence[Location], suffix: str, stale: list[str]) -> None:
        """A store moves one file at a time, so the commit is the rewriting of `UNCOMMITTED`."""
        store, folder = self.target.filesystem, self.target
        if store.get_file_info(folder.path).is_file:
            raise OutputError(f"{folder} is a file, which a folder cannot replace")
        marker, done = folder / UNCOMMITTED, folder / SUCCESS

        def put(location: Location, names: Sequence[str]) -> None:
            with open_output(location) as stream:
                stream.write("".join(f"{name}\n" for name in names).encode())

        def remove(names: Sequence[str]) -> None:
            for name in names:
                with suppress(FileNotFoundError):
                    store.delete_file((folder / name).path)

        store.create_dir(folder.path)
        left = []  # by a driver that died while it committed
        if store.get_file_info(marker.path).is_file:
            with open_input(marker) as stream:
                left = stream.read().decode().split()
        names = [f"part-{number:05}{suffix}" for number in range(len(parts))]
        put(marker, [*left, *names])
        try:
            for part, name in zip(parts, names, strict=True):
                store.move(part.path, (folder / name).path)
        except BaseException:
            remove([*left, *names, UNCOMMITTED])
            raise
        stale = [name for name in stale if name.startswith("part-")]
        put(marker, stale)
        remove([*stale, UNCOMMITTED])
        put(done, [])

    def _check(self) -> list[str]:
        """Raise if the target may not be replaced. Returns the names in it, if it is a folder."""
        if (store := self.target.filesystem) is None:
            path = Path(self.target.path)
            names = sorted(entry.name for entry in path.iterdir()) if path.is_dir() else []
            if not (is_file := path.is_file()) and path.exists() and not path.is_dir():
                raise OutputError(f"{self.target} is a pipe or a device, not a file")
        else:
            from pyarrow import fs

            is_file = store.get_file_info(self.target.path).is_file
            inside = fs.FileSelector(self.target.path, allow_not_found=True)
            listed = [] if is_file else store.get_file_info(inside)
            names = [info.base_name for info in listed if not info.base_name.startswith(_STAGING)]
        if (is_file or names) and not self._overwrite:
            raise OutputError(f"{self.target} exists; to replace it, give {option('overwrite')}")
        for name in names:
            is_folder = store is None and Path(self.target.path, name).is_dir()
            if is_folder or not _OURS.fullmatch(name):
                raise OutputError(f"{self.target} holds {name}, which is no part of an output")
        return names


@contextmanager
def open_output(location: Location) -> Iterator[pa.NativeFile]:
    if location.filesystem is not None:
        with location.filesystem.open_output_stream(location.path, compression=None) as stream:
            yield stream
        return
    with pa.OSFile(os.fsencode(location.path), "wb") as stream:
        yield stream
    with Path(location.path).open("rb") as written:
        os.fsync(written.fileno())  # or a crash could keep the commit and lose the rows


def open_input(location: Location) -> pa.NativeFile:
    if location.filesystem is None:
        return pa.OSFile(os.fsencode(location.path))
    return location.filesystem.open_input_file(location.path)


def _put_in_place(new: Path, target: Path, overwrite: bool) -> None:
    if overwrite and target.exists() and (new.is_dir() or target.is_dir()):
        _exchange(new, target)
    elif overwrite or new.is_dir():
        new.replace(target)  # a folder replaces only an empty one
    else:
        try:
            os.link(new, target)  # unlike a rename, this fails if another job got there first
        except OSError as error:
            if error.errno == errno.EEXIST:
                raise
            new.rename(target)  # a disk that has no links


def _exchange(new: Path, target: Path) -> None:
    """Swap two paths: atomically on Linux, while elsewhere the target is missing for an instant."""
    here, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename and rename(here, bytes(new), here, bytes(target), exchange) == 0:
        return
    old = target.rename(new.with_name("old"))
    try:
        new.rename(target)
    except BaseException:
        old.rename(target)
        raise
