"""Which files a commit adds to an output, and which it may remove."""

import re
import uuid
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Literal, NamedTuple, Self

import pyarrow as pa

from mrframe.errors import OutputError, option
from mrframe.io import hive
from mrframe.io.kinds import kind_by_name
from mrframe.io.listing import is_data
from mrframe.io.storage import UNCOMMITTED, Location, translated

WriteMode = Literal["error", "overwrite", "append", "replace_partitions"]

SUCCESS = "_SUCCESS"
STAGING_PREFIX = "_mrframe-draft-"
# All that a commit may remove: parts, and the markers of mrframe, Spark and desktops.
_OURS = re.compile(
    rf"part-(\d+).*|{SUCCESS}|{UNCOMMITTED}|_(common_)?metadata|_(started|committed)_\w+"
    r"|\..*\.crc|\.DS_Store|\._.*|.*_\$folder\$"
)


class OutputSpec(NamedTuple):
    """What is to be written: one file, or a folder of parts that end in `suffix`."""

    mode: WriteMode
    suffix: str | None = None
    keys: tuple[str, ...] = ()  # the columns that name its subfolders

    @property
    def keeps_existing(self) -> bool:
        """Whether files that are already in the output may stay there."""
        return self.mode in ("append", "replace_partitions")


class Part(NamedTuple):
    """A file that a task has written in the staging folder."""

    name: str | None  # None if the task had no rows
    schemas: list[pa.Schema]  # if these do not agree, the part is of no use
    size: int = 0
    folder: str = ""  # the partition's, such as day=2025-03-01


class Output(ABC):
    """An output file or folder, as a context to write and commit in. It checks the target early."""

    staging: Location

    def __init__(self, target: Location, spec: OutputSpec) -> None:
        self.target, self._spec, self._token = target, spec, uuid.uuid4().hex[:12]
        name = target.path.rpartition("/")[2].encode(errors="surrogateescape")
        self._staging_prefix = f"{STAGING_PREFIX}{zlib.crc32(name):08x}-"
        self._data_files: list[str] = []  # those that exist already, if any may stay

    def writing(self) -> AbstractContextManager[None]:
        return translated(OutputError, f"cannot write {self.target}")

    def __enter__(self) -> Self:
        with self.writing():
            self._remove_leftovers()
            self._check_target()
            self._create_staging()
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None:
        """Remove the staging folder."""

    @abstractmethod
    def commit_file(self, part: Part) -> None: ...

    @abstractmethod
    def commit_folder(self, parts: Sequence[Part]) -> None: ...

    @abstractmethod
    def _remove_leftovers(self) -> None:
        """Remove what a driver that was killed has left of a write to this target."""

    @abstractmethod
    def _create_staging(self) -> None: ...

    @abstractmethod
    def _contents(self) -> list[str] | None:
        """The paths of the target's files, and of its empty folders; None if it is one file."""

    def _check_target(self) -> list[str]:
        """Raise if the target may not be written. Returns what is in it."""
        spec, found = self._spec, self._contents()
        if spec.mode == "error" and found != []:
            raise OutputError(f"{self.target} exists; to replace it, give {option('overwrite')}")
        if spec.keeps_existing and found is None:
            raise OutputError(f"{self.target} is one file, and only a folder can be added to")
        if not spec.keeps_existing:
            self._require_ours(found or [])
        self._data_files = []
        for name in found if spec.keeps_existing and found else ():
            *folders, file = name.split("/")
            if file and all(map(is_data, (*folders, file))):
                self._require_same_layout(name, folders)
                self._data_files.append(name)
        return found or []

    def _require_ours(self, names: Sequence[str]) -> None:
        for name in names:
            *folders, file = name.split("/")
            partitions = all("=" in folder and self._spec.keys for folder in folders)
            if not partitions or (file and not _OURS.fullmatch(file)):
                held = name if partitions else folders[0]
                unless = " that has no partition_by" * ("=" in held and not partitions)
                raise OutputError(
                    f"{self.target} holds {held}, which is no part of an output{unless}"
                )

    def _require_same_layout(self, name: str, folders: list[str]) -> None:
        keys, kind = self._spec.keys, kind_by_name(name)
        if len(folders) != len(keys) or tuple(hive.values_in(folders)) != keys:
            layout = f"partitioned by {', '.join(keys)}" if keys else "written with no partition_by"
            raise OutputError(f"{self.target} holds {name}, so it is not {layout}")
        if kind not in (None, kind_by_name(str(self._spec.suffix))):
            raise OutputError(
                f"{self.target} holds {kind}, to which {self._spec.suffix} cannot be added"
            )

    def kept_files(self, parts: Sequence[Part]) -> list[Location]:
        """The existing data files that would still be there once these parts are committed."""
        replaced = set(self._replaced(self._data_files, parts))
        return [self.target / name for name in self._data_files if name not in replaced]

    def _replaced(self, names: list[str], parts: Sequence[Part]) -> list[str]:
        if self._spec.mode != "replace_partitions":
            return []
        partition = _partition_of(parts)
        written = {partition(part.folder) for part in parts}
        return [name for name in names if partition(_folder(name)) in written]

    def _plan_commit(
        self, parts: Sequence[Part], *, unique: bool
    ) -> tuple[dict[str, Part], list[str]]:
        """The new files by name, and those that they replace. `unique` names are used only once."""
        spec, found = self._spec, self._check_target()
        partition = _partition_of(parts)
        spelled = {partition(folder): folder for folder in map(_folder, found)}
        folders = [spelled.get(partition(p.folder), p.folder) if found else p.folder for p in parts]
        numbers: Counter[str] = Counter()
        stale = [] if spec.keeps_existing else found
        if spec.mode == "replace_partitions":
            self._require_ours(stale := self._replaced(found, parts))
        for name in found if spec.mode == "append" else ():  # so that the new rows are read last
            if (part := _OURS.fullmatch(name.rpartition("/")[2])) and part[1]:
                numbers[_folder(name)] = max(numbers[_folder(name)], int(part[1]) + 1)
        new, ending = {}, f"-{self._token}" * unique + str(spec.suffix)
        for folder, one in zip(folders, parts, strict=True):
            new[f"{folder}/part-{numbers[folder]:05}{ending}".lstrip("/")] = one
            numbers[folder] += 1
        return new, stale


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _partition_of(parts: Sequence[Part]) -> Callable[[str], object]:
    """A function from a folder to its partition's values, however the folder spells them."""
    types = hive.types_in(parts[0].schemas[0].metadata) if parts else {}

    @cache
    def partition(folder: str) -> object:
        if not all("=" in name for name in folder.split("/")):
            return folder
        values = hive.values_in(folder.split("/")).items()
        return tuple((key, hive.parsed(text, types.get(key))) for key, text in values)

    return partition
