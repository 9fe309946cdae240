"""Compiles each of a semiring's loops once a machine, in the way that `loops` does a monoid's."""

import sys
from functools import partial
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from mrframe.algebra.monoid import function_name
from mrframe.algebra.semiring import Semiring
from mrframe.errors import CompileError, TaskError
from mrframe.kernels import cache
from mrframe.kernels.capture import Transplant, fingerprint
from mrframe.kernels.jit import array_type
from mrframe.kernels.layout import Layout
from mrframe.kernels.loops import _gist, _type_of
from mrframe.kernels.semiring_authoring import SemiringAuthor

_WRITTEN = ("out", "scratch")

_loaded: dict[str, Any] = {}


class SemiringLoops:
    def __init__(self, semiring: Semiring) -> None:
        self._semiring, self._layout = semiring, Layout(semiring.zero)
        self._blank = np.empty(1, self._layout.dtype)
        self._layout.fill(self._blank)
        self._functions: dict[str, Any] = {}
        self._given: dict[str, dict[Any, Any]] = {}  # role -> a partial's arguments
        for role, function in ("add", semiring.add.combine), ("multiply", semiring.multiply):
            self._functions[role], self._given[role] = function, {}
            if isinstance(function, partial):
                self._functions[role] = function.func
                self._given[role] = dict(enumerate(function.args)) | function.keywords
        self._constants = {
            f"{role}_{key}": value
            for role, given in self._given.items()
            for key, value in given.items()
        }
        try:
            self._types = {name: _type_of(value) for name, value in self._constants.items()}
        except (ValueError, numba.NumbaError) as error:
            raise CompileError(f"Numba cannot take an argument of {semiring}: {error}") from None
        self.author = SemiringAuthor(self._layout, semiring, self._call)
        traits = semiring._skips_zero, semiring._is_light
        typing = repr((self._layout.numba_type(), self._types, traits))
        sources = [cache.digest(module) for module in (__name__, "mrframe.kernels.support")]
        classes = list(self._layout.classes.values())
        self._fingerprint = fingerprint((list(self._functions.items()), classes, typing, sources))

    def run(self, loop: str, **arguments: Any) -> None:
        """Each argument is an integer or a flat array, and they always come in the same order."""
        arguments["blank"] = self._blank.view(np.uint8)
        name = f"{loop}_{self._fingerprint}"
        if "indices" in arguments:  # of either width, since widening them would cost a pass
            name += f"_{arguments['indices'].dtype}"
        if name not in _loaded:
            with cache.lock(name):
                _loaded[name] = self._load(loop, name, arguments)
        try:
            _loaded[name](*arguments.values(), *self._constants.values())
        except Exception as error:
            raise TaskError.of(error, f"in a product over {self._semiring}") from error

    def _load(self, loop: str, name: str, arguments: dict[str, Any]) -> Any:
        module = sys.modules[name] = ModuleType(name)
        transplant = Transplant(name, boundscheck=True, forceinline=True, no_cpython_wrapper=True)
        functions = {role: transplant(function) for role, function in self._functions.items()}
        vars(module).update(functions, **self._layout.classes)
        arrays = {
            key: array_type(value.dtype, writable=key in _WRITTEN)
            for key, value in arguments.items()
            if isinstance(value, np.ndarray)
        }
        parameters = {key: arrays.get(key, types.int64) for key in arguments} | self._types
        path = cache.folder() / f"{name}.py"
        if not path.exists():
            for role, function in functions.items():
                self._check(role, function)
            draft = path.with_suffix(".draft")
            draft.write_text(self.author.source(loop, list(parameters), list(arrays)))
            draft.replace(path)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        return cache.compile_cached(getattr(module, loop), tuple(parameters.values()))

    def _call(self, role: str, left: str, right: str) -> str:
        leading, named = self._bound(role)
        keywords = (f"{key}={name}" for key, name in named.items())
        return f"{role}({', '.join([*leading, left, right, *keywords])})"

    def _bound(self, role: str) -> tuple[list[str], dict[str, str]]:
        """The names of the constants that a partial passes by position, and by keyword."""
        keys = self._given[role]
        leading = [f"{role}_{key}" for key in keys if isinstance(key, int)]
        return leading, {key: f"{role}_{key}" for key in keys if isinstance(key, str)}

    def _check(self, role: str, function: Any) -> None:
        """That it takes two elements, and returns one."""
        leading, named = self._bound(role)
        element, context = self._layout.numba_type(), cpu_target.typing_context
        culprit = function_name(self._functions[role])
        blame = f"cannot compile {culprit}, the {role} of {self._semiring}"
        try:
            with global_compiler_lock:
                context.refresh()
                signature = context.resolve_function_type(
                    context.resolve_value_type(function),
                    (*(self._types[name] for name in leading), element, element),
                    {key: self._types[name] for key, name in named.items()},
                )
        except Exception as error:  # Numba raises many kinds, not all of them its own
            raise CompileError(f"{blame}: {_gist(error)}") from error
        if signature is None:
            raise CompileError(f"{blame}: it cannot take two of {element}")
        if reason := self._layout.mismatch(signature.return_type):
            raise CompileError(f"{blame}: it returns {signature.return_type}, but {reason}")
