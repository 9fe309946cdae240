"""The compilation cache: compile a function once per machine, and load its code in later runs.

Numba's own cache watches only the file that defines a function, has no lock, and runs whatever it
finds. So each entry is named after all the sources that it can depend on, and is kept in
`cache_folder`.
"""

import gc
import hashlib
import pickle
import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from mrframe.kernels.compiling import cache_folder, notices

COMPILING = "compiling for this machine, which takes some seconds; later runs reuse the code"

_ROOT = Path(__file__).parents[3]
# Read as text, since parsing would add to every start; a test holds this to the syntax tree.
_IMPORT = re.compile(r"from (mrframe[\w.]*) import (\([^)]*\)|.*)")


@cache
def digest(module: str) -> str:
    """A hash of the source of `module`, and of whatever it imports from mrframe at any depth."""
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
    """A module's source; empty for other names, and for a package, whose file has no loops."""
    try:
        return (_ROOT / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    except (FileNotFoundError, NotADirectoryError):
        return ""


def compile_cached(function: Callable[..., Any], signature: tuple[Any, ...], **options: Any) -> Any:
    """Compile `function` for one signature, or load it. The caller holds the entry's lock."""
    with global_compiler_lock, warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore", numba.NumbaWarning)
        if gc.isenabled():  # Numba makes so many objects that collecting them slows it by a tenth
            undo.callback(gc.enable)
            gc.disable()
        dispatcher = numba.njit(no_cfunc_wrapper=True, **{"nogil": True, **options})(function)
        processor = dispatcher.targetctx.codegen().magic_tuple()
        key = repr((digest(function.__module__), signature, processor)).encode()
        name = (
            f"{function.__module__}.{function.__name__}.{hashlib.sha256(key).hexdigest()[:16]}.nbc"
        )
        if not _load(dispatcher, name):
            if is_first_run():
                notices.post(COMPILING)
            dispatcher.compile(signature)
            _save(dispatcher.overloads[signature], name)
        dispatcher.disable_compile()
        return dispatcher


def is_first_run() -> bool:
    """True only once for each release of mrframe and each cache, whichever process asks."""
    try:
        (cache_folder.folder() / f"{digest('mrframe.__init__')}.used").touch(exist_ok=False)
    except OSError:
        return False
    return True


def _load(dispatcher: Any, name: str) -> bool:
    """Load cached code as Numba would, but without first importing its compiler and SciPy.

    Those take longer than all else in a short run. Compiled code needs only two sets of symbols.
    """
    if (entry := cache_folder.read(name)) is None:
        return False
    rtsys.initialize(dispatcher.targetctx)
    import_module("numba.cpython.hashing")
    dispatcher.add_overload(CompileResult._rebuild(dispatcher.targetctx, *pickle.loads(entry)))
    _log("loaded from", name)
    return True


def _save(compiled: Any, name: str) -> None:
    """Cache compiled code, unless it holds an address that is valid only in this process."""
    if not (compiled.lifted or compiled.library.has_dynamic_globals):
        cache_folder.write(name, serialize.dumps(compiled._reduce()))
        _log("saved to", name)


def _log(event: str, name: str) -> None:
    if numba.config.DEBUG_CACHE:  # NUMBA_DEBUG_CACHE, as for Numba's own cache
        print(f"[cache] data {event} {name}")
