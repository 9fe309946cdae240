"""The folder in which compiled code is kept between runs.

Nothing that happens to it can fail a run. An entry has a checksum beside it, and one that is
damaged, missing or cannot be written only costs a compilation.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

import numba
import numpy as np
from filelock import FileLock

MAX_BYTES = 1 << 28  # for all versions together: some thousands of loops
BLOCK_BYTES = 1 << 12  # what the smallest file takes on a disk
WRITES_PER_EVICTION = 50  # in a process, from its first; each eviction lists the whole folder
LOCK_SECONDS = 60  # longer than a compilation, so the lock's holder has stopped

# The cache may share its parent with the user's own files, which must never be evicted.
_VERSIONS = "[0-9a-f]" * 16
_SUFFIXES = (".nbc", ".nbi", ".py", ".cubin", ".ptx", ".sha256", ".lock", ".draft")

_writes = count()


@cache
def folder() -> Path:
    """`MRFRAME_CACHE_DIR`, the user's cache folder or, if neither is writable, a temporary one."""
    settings = (sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK)
    name = hashlib.sha256(repr(settings).encode()).hexdigest()[:16]
    try:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mrframe"
        path = Path(os.environ.get("MRFRAME_CACHE_DIR") or default) / name
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except (OSError, RuntimeError):
        path = Path(tempfile.mkdtemp(prefix="mrframe-cache-"), name)
        path.mkdir()
        atexit.register(shutil.rmtree, path.parent, ignore_errors=True)
    return path.absolute()


@contextmanager
def lock(name: str) -> Iterator[None]:
    """A file lock, so that one process compiles while others wait. It only saves repeated work."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(folder() / f"{name}.lock", timeout=LOCK_SECONDS))
        yield


def read(name: str) -> bytes | None:
    """An entry, unless it is missing or damaged."""
    try:
        data = (folder() / name).read_bytes()
        if (folder() / f"{name}.sha256").read_bytes() != _checksum(name, data):
            return None
    except OSError:
        return None
    with suppress(OSError):
        for path in (name, f"{name}.sha256"):
            os.utime(folder() / path)  # eviction goes by this
    return data


def write(name: str, data: bytes) -> None:
    """Store an entry, if the disk allows it."""
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if next(_writes) % WRITES_PER_EVICTION == 0:
            _evict(MAX_BYTES - len(data))
        for path, content in ((name, data), (f"{name}.sha256", _checksum(name, data))):
            draft = folder() / f"{uuid.uuid4().hex}.draft"
            draft.write_bytes(content)
            draft.replace(folder() / path)


def kept(name: str, make: Callable[[], bytes]) -> bytes:
    """Read an entry, or make and store it if it is missing."""
    if (data := read(name)) is None:
        write(name, data := make())
    return data


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).hexdigest().encode()


def _evict(room: int) -> None:
    """Remove the least recently used files, until the others fit in `room` bytes."""
    files = []
    for path in folder().parent.glob(f"{_VERSIONS}/**/*"):
        if path.name.endswith(_SUFFIXES):
            with suppress(OSError):
                status = path.stat()
                files.append((status.st_mtime_ns, max(status.st_size, BLOCK_BYTES), path))
    for _, size, path in sorted(files, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                path.unlink()
