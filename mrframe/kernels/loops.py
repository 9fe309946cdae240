"""Compiles each of a monoid's loops once a machine.

Numba cannot cache a closure, so every loop is a module of its own in the cache folder, named by a
fingerprint of the monoid's functions and types. The functions are put into it before it runs.
"""

import sys
from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from mrframe.algebra.monoid import Monoid, function_name
from mrframe.errors import CompileError
from mrframe.kernels import cache
from mrframe.kernels.authoring import PARAMETERS, STATES, Author, Column
from mrframe.kernels.capture import Transplant, fingerprint
from mrframe.kernels.jit import UNWRAPPED, array_type
from mrframe.kernels.layout import Layout

ROLES = ("combine", "lift", "update", "finalize")
_SUPPORT = "mrframe.kernels.support"

_loaded: dict[str, ModuleType] = {}


class Loops:
    """A compiled monoid's loops over these columns.

    The arguments of a `functools.partial` are passed at run time rather than compiled in, so new
    values for them cost no new compilation.
    """

    def __init__(self, monoid: Monoid, layout: Layout, columns: Sequence[Column]) -> None:
        self._monoid, self._layout, self._columns = monoid, layout, tuple(columns)
        self._functions: dict[str, Any] = {}
        self._given: dict[str, dict[str | int, str]] = {}  # role -> keyword or position -> constant
        self._constants: dict[str, Any] = {}
        for role in ROLES:
            if (function := getattr(monoid, role)) is not None:
                given: dict[Any, Any] = {}
                if isinstance(function, partial):
                    given, function = (
                        dict(enumerate(function.args)) | function.keywords,
                        function.func,
                    )
                self._functions[role] = function
                self._given[role] = {key: f"{role}_{key}" for key in given}
                self._constants |= {f"{role}_{key}": value for key, value in given.items()}
        try:
            self._constant_types = {
                name: _type_of(value) for name, value in self._constants.items()
            }
        except (ValueError, numba.NumbaError) as error:
            raise CompileError(
                f"{monoid} has an argument that Numba cannot take: {error}"
            ) from None
        typing = repr(
            (layout.numba_type(), self._constant_types, self._columns, monoid.commutative)
        )
        functions, classes = list(self._functions.items()), list(layout.classes.values())
        sources = [cache.digest(module) for module in (__name__, _SUPPORT)]
        self._fingerprint = fingerprint((functions, classes, typing, sources))

    def run(self, loop: str, n: int, states: Any, *arguments: Any) -> Any:
        function = self.module(loop).compiled
        return function(n, states, *arguments, self._layout.geometry, *self._constants.values())

    def module(self, loop: str) -> ModuleType:
        name = f"{loop}_{self._fingerprint}"
        if name not in _loaded:
            with cache.lock(name):
                _loaded[name] = self._load(loop, name)
        return _loaded[name]

    def _load(self, loop: str, name: str) -> ModuleType:
        module = sys.modules[name] = ModuleType(name)
        transplant = Transplant(name, boundscheck=True, **UNWRAPPED)
        functions = {role: transplant(function) for role, function in self._functions.items()}
        vars(module).update(functions, **self._layout.classes)
        own, reads_rows = PARAMETERS[loop]
        parameters = {"n": types.int64, "states": STATES, **own}
        if reads_rows:
            parameters["valid"] = array_type(np.bool_)
            for k, column in enumerate(self._columns):
                parameters |= column.parameters(f"x{k}")
        parameters |= {"geometry": numba.typeof(self._layout.geometry), **self._constant_types}
        path = cache.folder() / f"{name}.py"
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.write_text(self._source(loop, parameters, functions))
            draft.replace(path)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        function = getattr(module, f"{loop}_loop")
        vars(module)["compiled"] = cache.compile_cached(function, tuple(parameters.values()))
        return module

    def _source(self, loop: str, parameters: dict[str, Any], functions: dict[str, Any]) -> str:
        call = partial(self._call, functions)
        author = Author(
            self._layout,
            self._columns,
            list(functions),
            self._monoid.commutative,
            call,
            self._error,
        )
        arrays = [name for name, type_ in parameters.items() if isinstance(type_, types.Array)]
        lines = [*(f"{name} = borrowed({name})" for name in arrays), *getattr(author, loop)()]
        head = f"from {_SUPPORT} import *\n\nFORM = {author.form!r}\n\n\n"
        body = "".join(f"    {line}\n" for line in lines)
        return f"{head}def {loop}_loop({', '.join(parameters)}):\n{body}"

    def _call(
        self, functions: dict[str, Any], role: str, arguments: list[tuple[str, Any]]
    ) -> tuple[str, Any]:
        """The source of a call, and the type that it returns."""
        given, kinds = self._given[role], self._constant_types
        leading = [(name, kinds[name]) for key, name in given.items() if isinstance(key, int)]
        named = {key: name for key, name in given.items() if isinstance(key, str)}
        positional = tuple(type_ for _, type_ in leading + arguments)
        context = cpu_target.typing_context
        try:
            with global_compiler_lock:
                context.refresh()
                function = context.resolve_value_type(functions[role])
                keywords = {key: kinds[name] for key, name in named.items()}
                signature = context.resolve_function_type(function, positional, keywords)
        except Exception as error:  # Numba raises many kinds, not all of them its own
            raise self._error(role, _gist(error)) from error
        if signature is None:
            raise self._error(role, f"it cannot take {positional}")
        sources = [source for source, _ in leading + arguments]
        sources += [f"{key}={name}" for key, name in named.items()]
        return f"{role}({', '.join(sources)})", signature.return_type

    def _error(self, role: str, reason: str) -> CompileError:
        name = function_name(getattr(self._monoid, role) or self._monoid.combine)
        return CompileError(f"cannot compile {name}, the {role} of {self._monoid}: {reason}")


def _type_of(value: Any) -> Any:
    type_ = numba.typeof(value)
    return type_.copy(readonly=True) if isinstance(type_, types.Array) else type_


def _gist(error: Exception) -> str:
    """Numba's first lines of substance; the whole report stays in the error's cause."""
    lines = [line.strip(" >") for line in str(error).splitlines() if line.strip()]
    first, *rest = [line for line in lines if not line.startswith("Failed in")] or [repr(error)]
    return f"{first} {rest[0]}" if first.endswith(":") and rest else first
