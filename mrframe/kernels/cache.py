"""Where compiled code is kept, so that a loop is compiled once a machine.

Numba's own cache watches only the file that defines a function, and its index has no lock. So the
folder is named after everything that a kernel can depend on, and each entry has a file lock.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock


@cache
def folder() -> Path:
    """`MRFRAME_CACHE_DIR`, the user's cache folder or, if neither is writable, a temporary one."""
    settings = (sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK)
    digest = hashlib.sha256(repr(settings).encode())
    package = Path(__file__).parents[1]
    for source in sorted([*package.glob("algebra/*.py"), *package.glob("kernels/*.py")]):
        digest.update(source.read_bytes())
    try:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mrframe"
        path = Path(os.environ.get("MRFRAME_CACHE_DIR") or default) / digest.hexdigest()[:16]
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except (OSError, RuntimeError):
        path = Path(tempfile.mkdtemp(prefix="mrframe-cache-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path.absolute()


def lock(name: str) -> FileLock:
    return FileLock(folder() / f"{name}.lock")


def compile_cached(function: Callable[..., Any], signature: tuple[Any, ...], **options: Any) -> Any:
    """Compile `function` for one signature, or load it. The caller holds the entry's `lock`."""
    with global_compiler_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaWarning)
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder())
        try:
            return numba.njit([signature], cache=True, nogil=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = theirs
