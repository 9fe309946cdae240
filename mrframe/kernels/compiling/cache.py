"""Where compiled code is kept, so that a loop is compiled once a machine.

Numba's own cache watches only the file that defines a function, and its index has no lock. So each
entry is named after all the sources that it can depend on, and has a file lock.
"""

import atexit
import gc
import hashlib
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core.caching import UserProvidedCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from mrframe.kernels.compiling import notices

COMPILING = "compiling for this machine, which takes some seconds; later runs reuse the code"

_ROOT = Path(__file__).parents[3]
# Read as text, since parsing would add to every start; a test holds this to the syntax tree.
_IMPORT = re.compile(r"from (mrframe[\w.]*) import (\([^)]*\)|.*)")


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
        path = Path(tempfile.mkdtemp(prefix="mrframe-cache-"))
        atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path.absolute()


@cache
def digest(module: str) -> str:
    """Changes with the source of `module`, and of whatever it imports from mrframe at any depth."""
    reached = [module]
    for name in reached:
        reached += sorted(imports(name).difference(reached))
    return hashlib.sha256("".join(map(_source, reached)).encode()).hexdigest()[:16]


@cache
def imports(module: str) -> frozenset[str]:
    names = set()
    for parent, members in _IMPORT.findall(_source(module)):
        names |= {parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))}
    return frozenset(name for name in names if _source(name))


@cache
def _source(module: str) -> str:
    """Empty for a mere name, and for a package, whose own file holds no loops."""
    try:
        return (_ROOT / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def lock(name: str) -> FileLock:
    return FileLock(folder() / f"{name}.lock")


def kept(name: str, make: Callable[[], bytes]) -> Path:
    """A file in the folder, which is made if need be, and whole. The caller holds its `lock`."""
    if not (path := folder() / name).exists():
        draft = path.with_suffix(".draft")
        draft.write_bytes(make())
        draft.replace(path)
    return path


def compile_cached(function: Callable[..., Any], signature: tuple[Any, ...], **options: Any) -> Any:
    """Compile `function` for one signature, or load it. The caller holds the entry's `lock`."""
    with global_compiler_lock, warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore", numba.NumbaWarning)
        entries = str(folder() / digest(function.__module__))
        for name, value in (
            ("CACHE_DIR", entries),
            ("CACHE_LOCATOR_CLASSES", f"{__name__}._Locator"),
        ):
            undo.callback(setattr, numba.config, name, getattr(numba.config, name))
            setattr(numba.config, name, value)
        if gc.isenabled():  # Numba makes so many objects that collecting them slows it by a tenth
            undo.callback(gc.enable)
            gc.disable()
        dispatcher = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **options)(function)
        if not _load(dispatcher, signature):
            if is_first_run():
                notices.post(COMPILING)
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher


def is_first_run() -> bool:
    """True only once for each release of mrframe and each cache, whichever process asks."""
    try:
        (folder() / f"{digest('mrframe.__init__')}.used").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _load(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """As Numba would, but without first importing its whole compiler, and SciPy if that is there.

    Those take longer than all else in a short run. Compiled code needs only two sets of symbols.
    """
    rtsys.initialize(dispatcher.targetctx)
    import_module("numba.cpython.hashing")
    if (found := dispatcher._cache._load_overload(signature, dispatcher.targetctx)) is not None:
        dispatcher.add_overload(found)
    return found is not None


class _Locator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Ignores where the source lies: mrframe lands in a new folder on every cluster."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return ""
