"""A compiled monoid's loops: their parameters, and the frame around each one's source."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba import types

from mrframe.algebra.monoid import Monoid
from mrframe.kernels.authoring import PARAMETERS, STATES, Author, Column
from mrframe.kernels.generated import SUPPORT, Functions
from mrframe.kernels.jit import array_type
from mrframe.kernels.layout import Layout

ROLES = ("combine", "lift", "update", "finalize")


class Loops:
    """A compiled monoid's loops over these columns."""

    def __init__(self, monoid: Monoid, layout: Layout, columns: Sequence[Column]) -> None:
        self._monoid, self._layout, self._columns = monoid, layout, tuple(columns)
        by_role = {role: f for role in ROLES if (f := getattr(monoid, role)) is not None}
        self._functions = Functions(monoid, layout, by_role)
        self._fingerprint = self._functions.fingerprint(__name__, self._columns, monoid.commutative)

    def run(self, loop: str, n: int, states: Any, *arguments: Any) -> Any:
        constants = self._functions.constants.values()
        return self.module(loop).compiled(n, states, *arguments, self._layout.geometry, *constants)

    def module(self, loop: str) -> ModuleType:
        parameters, source = partial(self._parameters, loop), partial(self._source, loop)
        return self._functions.load(loop, self._fingerprint, parameters, source)

    def _parameters(self, loop: str) -> dict[str, Any]:
        own, reads_rows = PARAMETERS[loop]
        parameters = {"n": types.int64, "states": STATES, **own}
        if reads_rows:
            parameters["valid"] = array_type(np.bool_)
            for k, column in enumerate(self._columns):
                parameters |= column.parameters(f"x{k}")
        return parameters | {"geometry": numba.typeof(self._layout.geometry)}

    def _source(self, loop: str, module: ModuleType, parameters: Mapping[str, Any]) -> str:
        functions, commutative = self._functions, self._monoid.commutative

        def call(role: str, arguments: list[tuple[str, Any]]) -> tuple[str, Any]:
            """The source of a call, and the type that it returns."""
            result = functions.result_type(module, role, (type_ for _, type_ in arguments))
            return functions.call(role, *(source for source, _ in arguments)), result

        author = Author(
            self._layout, self._columns, functions.roles, commutative, call, functions.error
        )
        arrays = [name for name, type_ in parameters.items() if isinstance(type_, types.Array)]
        lines = [*(f"{name} = borrowed({name})" for name in arrays), *getattr(author, loop)()]
        head = f"from {SUPPORT} import *\n\nFORM = {author.form!r}\n\n\n"
        body = "".join(f"    {line}\n" for line in lines)
        return f"{head}def {loop}_loop({', '.join(parameters)}):\n{body}"
