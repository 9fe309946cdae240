"""A compiled monoid's loops: their parameters, and how they are found and run."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba import types

from mrframe.algebra.monoid import ROLES, Monoid
from mrframe.kernels.compiling.generated import Functions
from mrframe.kernels.compiling.jit import array_type
from mrframe.kernels.compiling.source import loop_module
from mrframe.kernels.compiling.state_layout import StateLayout
from mrframe.kernels.folding.monoid_codegen import Column, MonoidCodeGenerator
from mrframe.kernels.folding.results import Form

_STATES, _OTHERS = array_type(np.uint8, writable=True), array_type(np.uint8)
_IDS, _OFFSETS = array_type(np.int32), array_type(np.int64)
_SCAN = {"out": _STATES, "exclusive": types.boolean}

# What each loop takes after `n` and `states`. In the first kind, `valid` and the columns follow.
_OVER_ROWS: dict[str, dict[str, Any]] = {
    "fold_by": {"ids": _IDS},
    "fold_vectors_by": {"ids": _IDS, "width": types.int64},
    "fold_each": {},
    "fold_segments": {"offsets": _OFFSETS},
    "scan_by": {"ids": _IDS, **_SCAN},
    "scan_segments": {"offsets": _OFFSETS, **_SCAN},
    "tree": {"work": _STATES},
}
_OVER_STATES: dict[str, dict[str, Any]] = {
    "merge_by": {"ids": _IDS, "others": _OTHERS},
    "merge": {"others": _OTHERS},
    "finalize": {},
}


class MonoidLoops:
    """A compiled monoid's loops over these columns."""

    def __init__(self, monoid: Monoid, layout: StateLayout, columns: Sequence[Column]) -> None:
        self._commutative, self._layout, self._columns = monoid.commutative, layout, tuple(columns)
        by_role = {role: f for role in ROLES if (f := getattr(monoid, role)) is not None}
        self._functions = Functions(monoid, layout, by_role)
        self._fingerprint = self._functions.fingerprint(__name__, self._columns, monoid.commutative)

    def run(self, loop: str, n: int, states: Any, *arguments: Any) -> Any:
        constants = self._functions.constants.values()
        return self._module(loop).compiled(n, states, *arguments, self._layout.geometry, *constants)

    @property
    def form(self) -> Form:
        """Of what the `finalize` loop returns."""
        form: Form = self._module("finalize").FORM
        return form

    def _module(self, loop: str) -> ModuleType:
        parameters, source = partial(self._parameters, loop), partial(self._source, loop)
        return self._functions.load(loop, self._fingerprint, parameters, source)

    def _parameters(self, loop: str) -> dict[str, Any]:
        parameters = {"n": types.int64, "states": _STATES, **(_OVER_ROWS | _OVER_STATES)[loop]}
        if loop in _OVER_ROWS:
            parameters["valid"] = array_type(np.bool_)
            for k, column in enumerate(self._columns):
                parameters |= column.parameters(f"x{k}")
        return parameters | {"geometry": numba.typeof(self._layout.geometry)}

    def _source(self, loop: str, module: ModuleType, parameters: Mapping[str, Any]) -> str:
        author = MonoidCodeGenerator(self._functions, module, self._columns, self._commutative)
        text = loop_module(loop, parameters, getattr(author, loop)())
        return f"{text}\n\nFORM = {author.form!r}\n"
