"""Type-check, compile and cache the loops that are generated around a user's functions.

Numba cannot cache a closure, so every loop is a module of its own in the cache folder, named by a
fingerprint of the functions and their types. The functions are put into it before it runs.
"""

import re
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from mrframe.algebra.monoid import Function, function_name, split_partial
from mrframe.errors import CompileError
from mrframe.kernels.compiling import cache, cache_folder
from mrframe.kernels.compiling.capture import FunctionCloner, fingerprint
from mrframe.kernels.compiling.jit import UNWRAPPED
from mrframe.kernels.compiling.state_layout import StateLayout

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")  # which Numba adds if colorama is installed
_loaded: dict[str, ModuleType] = {}


class TypedExpr(NamedTuple):
    """The source of an expression, and its Numba type."""

    source: str
    type: Any


class Functions:
    """The functions of a monoid or a semiring, by role, as its loops call them.

    The arguments of a `functools.partial` are passed at run time rather than compiled in, so new
    values for them cost no new compilation. They are each loop's last parameters, the `constants`.
    """

    def __init__(self, owner: object, layout: StateLayout, by_role: Mapping[str, Function]) -> None:
        self._owner, self.layout, self.roles = owner, layout, list(by_role)
        self._plain: dict[str, Function] = {}
        # For each role, the constants that its partial passes by position, and those by keyword.
        self._bound: dict[str, tuple[list[str], dict[str, str]]] = {}
        self.constants: dict[str, Any] = {}
        for role, function in by_role.items():
            self._plain[role], args, keywords = split_partial(function)
            leading = {f"{role}_{i}": value for i, value in enumerate(args)}
            named = {key: f"{role}_{key}" for key in keywords}
            self._bound[role] = list(leading), named
            self.constants |= leading | {named[key]: value for key, value in keywords.items()}
        try:
            self._constant_types = {name: _type_of(value) for name, value in self.constants.items()}
        except (ValueError, numba.NumbaError) as error:
            raise CompileError(f"{owner} has an argument that Numba cannot take: {error}") from None

    def fingerprint(self, generator: str, *traits: Any) -> str:
        """A digest of all that a loop depends on, including its `generator` module and `traits`."""
        typing = repr((self.layout.numba_type(), self._constant_types, *traits))
        functions, classes = list(self._plain.items()), list(self.layout.classes.values())
        return fingerprint((functions, classes, typing, cache.digest(generator)))

    def call(self, role: str, *arguments: str) -> str:
        """The source of a call."""
        leading, named = self._bound[role]
        keywords = (f"{key}={name}" for key, name in named.items())
        return f"{role}({', '.join([*leading, *arguments, *keywords])})"

    def typed_call(self, module: ModuleType, role: str, *arguments: TypedExpr) -> TypedExpr:
        """As `call`, compiling the function's copy in `module` to learn what it returns."""
        leading, named = self._bound[role]
        positional = (*map(self._constant_types.get, leading), *(a.type for a in arguments))
        keywords = {key: self._constant_types[name] for key, name in named.items()}
        context = cpu_target.typing_context
        try:
            with global_compiler_lock:
                context.refresh()
                function = context.resolve_value_type(getattr(module, role))
                signature = context.resolve_function_type(function, positional, keywords)
        except Exception as error:  # Numba raises many kinds, not all of them its own
            reason = _gist(error)
            if isinstance(error, AttributeError) and self.layout.has_integer_arrays:
                reason += "; so it does if floats are added in place to an array of integers"
            raise self.error(role, reason, getattr(error, "loc", None)) from error
        if signature is None:
            raise self.error(role, f"it cannot take {positional}")
        return TypedExpr(self.call(role, *(a.source for a in arguments)), signature.return_type)

    def state_call(self, module: ModuleType, role: str, *arguments: TypedExpr) -> str:
        """The source of a call that must return a state."""
        source, type_ = self.typed_call(module, role, *arguments)
        if reason := self.layout.mismatch(type_):
            raise self.error(role, f"it returns {type_}, but {reason}")
        return source

    def error(self, role: str, reason: str, place: Any = None) -> CompileError:
        """A CompileError for this role. One with no function is blamed on the first role's.

        It gives the line of Numba's `place`, or else that at which the function begins.
        """
        function = self._plain.get(role, self._plain[self.roles[0]])
        if (code := getattr(function, "__code__", None)) is not None:
            inside = getattr(place, "filename", None) == code.co_filename
            reason += f" ({code.co_filename}, line {place.line if inside else code.co_firstlineno})"
        name = function_name(function)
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
        checks_stores = self.layout.has_integer_arrays
        clone = FunctionCloner(name, checks_stores, boundscheck=True, **UNWRAPPED)
        functions = {role: clone(function) for role, function in self._plain.items()}
        vars(module).update(functions, **self.layout.classes)
        return module


def _type_of(value: Any) -> Any:
    type_ = numba.typeof(value)
    return type_.copy(readonly=True) if isinstance(type_, types.Array) else type_


def _gist(error: Exception) -> str:
    """Numba's first lines of substance; the whole report stays in the error's cause."""
    lines = [line.strip(" >") for line in _COLOURS.sub("", str(error)).splitlines() if line.strip()]
    first, *rest = [line for line in lines if not line.startswith("Failed in")] or [
        "no reason given"
    ]
    if isinstance(error, AssertionError | AttributeError):
        return f"Numba stopped with {type(error).__name__} ({first})"
    return f"{first} {rest[0]}" if first.endswith(":") and rest else first
