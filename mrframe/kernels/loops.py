"""Writes a monoid's loops as source code, and compiles each once a machine.

Numba cannot cache a closure, so every loop is a module of its own in the cache folder, named by a
fingerprint of the monoid's functions and types. The functions are put into it before it runs.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target

from mrframe.algebra.monoid import Monoid, function_name
from mrframe.errors import CompileError
from mrframe.kernels import cache, results
from mrframe.kernels.capture import Transplant, fingerprint
from mrframe.kernels.jit import array_type
from mrframe.kernels.layout import Layout

ROLES = ("combine", "lift", "update", "finalize")

_STATES, _OTHERS = array_type(np.uint8, writable=True), array_type(np.uint8)
_IDS, _VALID = array_type(np.int32), array_type(np.bool_)

# Each loop's own parameters. A loop that reads rows takes (valid, columns...) after them, where an
# empty `valid` means that all are.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "fold_by": {"ids": _IDS},
    "fold": {},
    "merge_by": {"ids": _IDS, "others": _OTHERS},
    "merge": {"others": _OTHERS},
    "lift": {},
    "finalize": {},
}
_READS_ROWS = ("fold_by", "fold", "lift")

# States that outgrow the cache are fetched some rows before they are needed.
_CACHED_BYTES, _LOOK_AHEAD = 1 << 18, 32

_loaded: dict[str, ModuleType] = {}


class Loops:
    """A compiled monoid's loops, over columns of the given Numba types.

    The arguments of a `functools.partial` are passed at run time rather than compiled in, so new
    values for them cost no new compilation.
    """

    def __init__(self, monoid: Monoid, layout: Layout, inputs: Sequence[Any]) -> None:
        self._monoid, self._layout, self._inputs = monoid, layout, tuple(inputs)
        self._functions: dict[str, Any] = {}
        self._given: dict[str, dict[str | int, int]] = {}  # role -> keyword or position -> constant
        constants: list[Any] = []
        for role in ROLES:
            if (function := getattr(monoid, role)) is not None:
                given: dict[Any, Any] = {}
                if isinstance(function, partial):
                    given = dict(enumerate(function.args)) | function.keywords
                    function = function.func
                self._functions[role] = function
                self._given[role] = {key: len(constants) + i for i, key in enumerate(given)}
                constants += given.values()
        self._constants = tuple(constants)
        try:
            self._constant_types = [_constant_type(value) for value in constants]
        except (ValueError, numba.NumbaError) as error:
            raise CompileError(
                f"{monoid} has an argument that Numba cannot take: {error}"
            ) from None
        definition = (list(self._functions.items()), repr(self._given), monoid.commutative)
        typing = map(str, (layout.numba_type(), *self._constant_types, "over", *self._inputs))
        self._fingerprint = fingerprint((definition, tuple(typing), list(layout.classes.values())))

    def run(self, loop: str, n: int, states: Any, *arguments: Any) -> Any:
        """Run a loop over range(n). `states` and other arrays of states are passed as bytes."""
        function = self.module(loop).compiled
        return function(n, states, *arguments, self._layout.geometry, *self._constants)

    def module(self, loop: str) -> ModuleType:
        name = f"{loop}_{self._fingerprint}"
        if name not in _loaded:
            with cache.lock(name):
                _loaded[name] = self._load(loop, name)
        return _loaded[name]

    def _load(self, loop: str, name: str) -> ModuleType:
        module = sys.modules[name] = ModuleType(name)
        transplant = Transplant(name, boundscheck=True, forceinline=True, no_cpython_wrapper=True)
        functions = {role: transplant(function) for role, function in self._functions.items()}
        vars(module).update(functions, **self._layout.classes)
        parameters = {"n": types.int64, "states": _STATES, **_PARAMETERS[loop]}
        if loop in _READS_ROWS:
            parameters |= {"valid": _VALID} | {f"x{i}": t for i, t in enumerate(self._inputs)}
        parameters["geometry"] = numba.typeof(self._layout.geometry)
        parameters |= {f"c{i}": type_ for i, type_ in enumerate(self._constant_types)}
        path = cache.folder() / f"{name}.py"
        if not path.exists():
            author = _Author(self, functions)
            body = "".join(f"    {line}\n" for line in getattr(author, loop)())
            draft = path.with_suffix(".draft")
            draft.write_text(
                f"from mrframe.kernels.support import *\n\nFORM = {author.form!r}\n\n\n"
                f"def {loop}_loop({', '.join(parameters)}):\n{body}"
            )
            os.replace(draft, path)  # noqa: PTH105
        exec(compile(path.read_text(), path, "exec"), vars(module))
        function = getattr(module, f"{loop}_loop")
        vars(module)["compiled"] = cache.compile_cached(function, tuple(parameters.values()))
        return module


class _Author:
    """Writes the body of each loop, checking the type of every call that it writes."""

    def __init__(self, loops: Loops, functions: dict[str, Any]) -> None:
        self._loops, self._functions, self._layout = loops, functions, loops._layout
        self._state = self._layout.numba_type()
        self._row = {f"x{i}[i]": _element(type_) for i, type_ in enumerate(loops._inputs)}
        self.form: results.Form | None = None

    def fold_by(self) -> list[str]:
        return self._each_valid([*self._group(), *self._in_place("g", self._step)])

    def fold(self) -> list[str]:
        if self._layout.dtype.names and len(self._layout.geometry) > 1:
            return self._each_valid(self._in_place("0", self._step))
        return [  # scalars stay in registers
            f"a = {self._layout.read('states', '0')}",
            *self._each_valid([*self._step(), f"a = {self._layout.convert('r')}"]),
            *self._layout.write("states", "0", "a"),
        ]

    def lift(self) -> list[str]:
        return self._each_valid(self._in_place("i", self._step))

    def merge_by(self) -> list[str]:
        return _each([*self._group(), *self._in_place("g", self._merge)])

    def merge(self) -> list[str]:
        return _each(self._in_place("i", self._merge))

    def finalize(self) -> list[str]:
        value, type_ = "a", self._state
        if "finalize" in self._functions:
            value, type_ = self._call("finalize", {"a": self._state})
        self.form = results.form_of(type_)
        if self.form is None:
            raise self._error("finalize", f"no column can hold its result, {type_}")
        writer = results.Writer(self.form, "r")
        body = [f"a = {self._layout.read('states', 'i')}", f"r = {value}", *writer.body]
        return [*writer.setup, *_each(body), f"return {', '.join(writer.outputs)},"]

    def _group(self) -> list[str]:
        ahead = self._layout.start(f"np.int64(ids[np.uint64(i + {_LOOK_AHEAD})])")
        fetch = (
            f"if len(states) > {_CACHED_BYTES} and i + {_LOOK_AHEAD} < n: prefetch(states, {ahead})"
        )
        return [fetch, "g = np.int64(ids[i])"]

    def _in_place(self, index: str, compute: Callable[[], list[str]]) -> list[str]:
        read, write = self._layout.read("states", index), self._layout.write("states", index, "r")
        return [f"a = {read}", *compute(), *write]

    def _step(self) -> list[str]:
        """r = the state `a` with row i folded in."""
        if "update" in self._functions:
            return [f"r = {self._state_call('update', {'a': self._state} | self._row)}"]
        if "lift" in self._functions:
            lifted = self._state_call("lift", self._row)
        else:
            lifted, kinds = ", ".join(self._row), list(self._row.values())
            type_ = kinds[0] if len(kinds) == 1 else types.BaseTuple.from_types(kinds)
            if reason := self._layout.mismatch(type_):
                raise self._error("combine", f"with no lift a value is a state, but {reason}")
        return [f"v = {lifted}", *self._combine(self._layout.convert("v"))]

    def _merge(self) -> list[str]:
        return self._combine(self._layout.read("others", "i"))

    def _combine(self, other: str) -> list[str]:
        call = self._state_call("combine", {"a": self._state, "b": self._state})
        return [f"b = {other}", f"r = {call}"]

    def _each_valid(self, body: list[str]) -> list[str]:
        checked = _each(["if valid[i]:", *_indented(body)])
        return ["if len(valid):", *_indented(checked), "else:", *_indented(_each(body))]

    def _state_call(self, role: str, arguments: dict[str, Any]) -> str:
        source, type_ = self._call(role, arguments)
        if reason := self._layout.mismatch(type_):
            raise self._error(role, f"it returns {type_}, but {reason}")
        return source

    def _call(self, role: str, arguments: dict[str, Any]) -> tuple[str, Any]:
        """The source of a call, and the type that it returns."""
        given, kinds = self._loops._given[role], self._loops._constant_types
        leading = {f"c{i}": kinds[i] for key, i in given.items() if isinstance(key, int)}
        named = {key: i for key, i in given.items() if isinstance(key, str)}
        positional = leading | arguments
        context = cpu_target.typing_context
        context.refresh()
        try:
            signature = context.resolve_function_type(
                context.resolve_value_type(self._functions[role]),
                tuple(positional.values()),
                {key: kinds[i] for key, i in named.items()},
            )
        except Exception as error:  # Numba raises many kinds, not all of them its own
            raise self._error(role, _gist(error)) from error
        if signature is None:
            raise self._error(role, f"it cannot take {tuple(positional.values())}")
        source = ", ".join([*positional, *(f"{key}=c{i}" for key, i in named.items())])
        return f"{role}({source})", signature.return_type

    def _error(self, role: str, reason: str) -> CompileError:
        monoid = self._loops._monoid
        name = function_name(getattr(monoid, role) or monoid.combine)
        return CompileError(f"cannot compile {name}, the {role} of {monoid}: {reason}")


def _each(body: list[str]) -> list[str]:
    return ["for i in range(n):", *_indented(body)]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _element(column: Any) -> Any:
    return column.dtype if column.ndim == 1 else column.copy(ndim=column.ndim - 1)


def _constant_type(value: Any) -> Any:
    type_ = numba.typeof(value)
    return type_.copy(readonly=True) if isinstance(type_, types.Array) else type_


def _gist(error: Exception) -> str:
    """Numba's first line of substance; the whole report stays in the error's cause."""
    lines = (line.strip() for line in str(error).splitlines())
    return next((line for line in lines if line and not line.startswith("Failed in")), repr(error))
