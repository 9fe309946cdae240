"""Commit in an object store, which can only add and remove one object at a time.

Meanwhile the file `UNCOMMITTED` lists those that readers must pass over: first the new parts, and
then the old. Rewriting it is the commit. If the driver dies, deleting what it lists undoes the
first half, or finishes the second.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import pyarrow as pa

from mrframe.errors import OutputError
from mrframe.io import stores
from mrframe.io.commit.output import STAGING_PREFIX, SUCCESS, Output, OutputSpec, Part
from mrframe.io.storage import UNCOMMITTED, Location, open_output


class StoreOutput(Output):
    """An output on one of Arrow's file systems."""

    def __init__(self, target: Location, spec: OutputSpec) -> None:
        super().__init__(target, spec)
        self._store = target.filesystem
        # Inside a folder, as a role may have no rights beside it.
        self._home = target.path if spec.suffix else target.path.rpartition("/")[0]
        if not self._home and target.scheme:
            raise OutputError(f"{target} is a bucket, which one file cannot replace")
        self.staging = target.at(
            f"{self._home}/" * bool(self._home) + self._staging_prefix + self._token
        )

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, pa.ArrowException):
            self._store.delete_dir(self.staging.path)

    def commit_file(self, part: Part) -> None:
        with self.writing():
            if self._check_target():
                raise OutputError(f"{self.target} is a folder, which one file cannot replace")
            self._publish(part, self.target.path)

    def commit_folder(self, parts: Sequence[Part]) -> None:
        folder = self.target.path
        with self.writing():
            new, stale = self._plan_commit(parts, unique=True)
            stale = [name for name in stale if name not in (SUCCESS, UNCOMMITTED)]
            paths = [f"{folder}/{name}" for name in new]
            self._require_uncommitted(None)
            self._put(UNCOMMITTED, new)
            try:
                stores.in_parallel(lambda name: self._publish(new[name], f"{folder}/{name}"), new)
                self._require_uncommitted(paths)
            except BaseException:
                with suppress(OSError, pa.ArrowException):  # or else the next write will
                    self._delete(paths)
                raise
            self._put(UNCOMMITTED, stale)
            self._put(SUCCESS, [])
            self._delete([f"{folder}/{name}" for name in stale])

    def _remove_leftovers(self) -> None:
        try:
            found = stores.listed(self._store, self._home)
        except OSError:
            if self._spec.suffix:
                raise
            return  # writing one file needs no right to list
        leftovers = [info.path for info in found if info.base_name.startswith(self._staging_prefix)]
        stores.in_parallel(self._store.delete_dir, leftovers)
        if self._spec.suffix and any(info.base_name == UNCOMMITTED for info in found):
            self._delete(stores.uncommitted(self._store, self._home) or [])

    def _create_staging(self) -> None:
        if stores.has_folders(self._store):
            self._store.create_dir(self.staging.path)

    def _contents(self) -> list[str] | None:
        folder, file = self.target.path, stores.file_at(self._store, self.target.path)
        if file is not None and not self._spec.suffix:
            return None
        if file is not None and file.size:  # an empty one may only mark the folder
            raise OutputError(f"{self.target} exists, as a file, which a folder cannot replace")
        names = (
            info.path[len(folder) + 1 :] for info in stores.objects_under(self._store, folder, [])
        )
        return sorted(name for name in names if STAGING_PREFIX not in name)

    def _require_uncommitted(self, paths: list[str] | None) -> None:
        if stores.uncommitted(self._store, self.target.path) != paths:
            raise OutputError(f"another job is writing {self.target}, so this one has given way")

    def _publish(self, part: Part, path: str) -> None:
        stores.publish(self._store, f"{self.staging.path}/{part.name}", path, part.size)

    def _put(self, name: str, lines: Iterable[str]) -> None:
        with open_output(self.target / name) as stream:
            stream.write("".join(f"{line}\n" for line in lines).encode())

    def _delete(self, uncommitted: list[str]) -> None:
        """Delete these uncommitted files, and only then the file that lists them."""

        def delete(path: str) -> None:
            with suppress(FileNotFoundError):
                self._store.delete_file(path)

        stores.in_parallel(delete, uncommitted)
        if stores.uncommitted(self._store, self.target.path) == uncommitted:  # and no other job's
            delete(f"{self.target.path}/{UNCOMMITTED}")
