"""Compiles a loop that was written around the user's functions, once a machine.

Numba cannot cache a closure, so every loop is a module of its own in the cache folder, named by a
fingerprint of the functions and their types. The functions are put into it before it runs.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from mrframe.algebra.monoid import Function, function_name
from mrframe.errors import CompileError
from mrframe.kernels.compiling import cache, cache_folder
from mrframe.kernels.compiling.capture import Transplant, fingerprint
from mrframe.kernels.compiling.jit import UNWRAPPED
from mrframe.kernels.compiling.state_layout import StateLayout

_loaded: dict[str, ModuleType] = {}


class Typed(NamedTuple):
    """An expression, and its Numba type."""

    source: str
    type: Any


class Functions:
    """The functions of a monoid or a semiring, by role, as its loops call them.

    The arguments of a `functools.partial` are passed at run time rather than compiled in, so new
    values for them cost no new compilation. They are each loop's last parameters, the `constants`.
    """

    def __init__(self, owner: object, layout: StateLayout, by_role: Mapping[str, Function]) -> None:
        self._owner, self.layout = owner, layout
        self._plain: dict[str, Function] = {}
        self._given: dict[str, dict[str | int, str]] = {}  # role -> keyword or position -> constant
        self.constants: dict[str, Any] = {}
        for role, function in by_role.items():
            given: dict[Any, Any] = {}
            if isinstance(function, partial):
                given, function = dict(enumerate(function.args)) | function.keywords, function.func
            self._plain[role] = function
            self._given[role] = {key: f"{role}_{key}" for key in given}
            self.constants |= {f"{role}_{key}": value for key, value in given.items()}
        try:
            self._constant_types = {name: _type_of(value) for name, value in self.constants.items()}
        except (ValueError, numba.NumbaError) as error:
            raise CompileError(f"{owner} has an argument that Numba cannot take: {error}") from None

    @property
    def roles(self) -> list[str]:
        return list(self._plain)

    def fingerprint(self, author: str, *traits: Any) -> str:
        """Of all that a loop depends on: `author` is the module that writes it, given `traits`."""
        typing = repr((self.layout.numba_type(), self._constant_types, *traits))
        functions, classes = list(self._plain.items()), list(self.layout.classes.values())
        return fingerprint((functions, classes, typing, cache.digest(author)))

    def call(self, role: str, *arguments: str) -> str:
        """The source of a call."""
        leading, named = self._bound(role)
        keywords = (f"{key}={name}" for key, name in named.items())
        return f"{role}({', '.join([*leading, *arguments, *keywords])})"

    def typed_call(self, module: ModuleType, role: str, *arguments: Typed) -> Typed:
        """As `call`, compiling the function's copy in `module` to learn what it returns."""
        leading, named = self._bound(role)
        positional = (
            *(self._constant_types[name] for name in leading),
            *(a.type for a in arguments),
        )
        keywords = {key: self._constant_types[name] for key, name in named.items()}
        context = cpu_target.typing_context
        try:
            with global_compiler_lock:
                context.refresh()
                function = context.resolve_value_type(getattr(module, role))
                signature = context.resolve_function_type(function, positional, keywords)
        except Exception as error:  # Numba raises many kinds, not all of them its own
            raise self.error(role, _gist(error)) from error
        if signature is None:
            raise self.error(role, f"it cannot take {positional}")
        return Typed(self.call(role, *(a.source for a in arguments)), signature.return_type)

    def state_call(self, module: ModuleType, role: str, *arguments: Typed) -> str:
        """The source of a call that must return a state."""
        source, type_ = self.typed_call(module, role, *arguments)
        if reason := self.layout.mismatch(type_):
            raise self.error(role, f"it returns {type_}, but {reason}")
        return source

    def error(self, role: str, reason: str) -> CompileError:
        """A role that has no function of its own is blamed on the first."""
        name = function_name(self._plain.get(role, self._plain[self.roles[0]]))
        return CompileError(f"cannot compile {name}, the {role} of {self._owner}: {reason}")

    def load(
        self,
        loop: str,
        variant: str,
        parameters: Callable[[], Mapping[str, Any]],
        source: Callable[[ModuleType, Mapping[str, Any]], str],
    ) -> ModuleType:
        """A module whose `compiled` is that loop, for the types of `parameters()` and constants.

        `source(module, parameters)` defines `{loop}_loop`, and is called only on a cache miss.
        """
        if (name := f"{loop}_{variant}") not in _loaded:
            with cache_folder.lock(name):
                typed = {**parameters(), **self._constant_types}
                module = self._module(name)
                text = cache_folder.kept(f"{name}.py", lambda: source(module, typed).encode())
                exec(compile(text, cache_folder.folder() / f"{name}.py", "exec"), vars(module))
                function = getattr(module, f"{loop}_loop")
                vars(module)["compiled"] = cache.compile_cached(function, tuple(typed.values()))
                _loaded[name] = module
        return _loaded[name]

    def _module(self, name: str) -> ModuleType:
        module = sys.modules[name] = ModuleType(name)
        transplant = Transplant(name, boundscheck=True, **UNWRAPPED)
        functions = {role: transplant(function) for role, function in self._plain.items()}
        vars(module).update(functions, **self.layout.classes)
        return module

    def _bound(self, role: str) -> tuple[Sequence[str], Mapping[str, str]]:
        """The constants that a partial passes by position, and those that it passes by keyword."""
        given = self._given[role]
        leading = [name for key, name in given.items() if isinstance(key, int)]
        return leading, {key: name for key, name in given.items() if isinstance(key, str)}


def _type_of(value: Any) -> Any:
    type_ = numba.typeof(value)
    return type_.copy(readonly=True) if isinstance(type_, types.Array) else type_


def _gist(error: Exception) -> str:
    """Numba's first lines of substance; the whole report stays in the error's cause."""
    lines = [line.strip(" >") for line in str(error).splitlines() if line.strip()]
    first, *rest = [line for line in lines if not line.startswith("Failed in")] or [repr(error)]
    return f"{first} {rest[0]}" if first.endswith(":") and rest else first
