"""A compiled semiring's loops: their parameters, and the check of its two functions."""

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numba import types

from mrframe.algebra.semiring import Semiring
from mrframe.errors import TaskError
from mrframe.kernels.generated import Functions
from mrframe.kernels.jit import array_type
from mrframe.kernels.layout import Layout
from mrframe.kernels.semiring_authoring import SemiringAuthor

_WRITTEN = ("out", "scratch")


class SemiringLoops:
    def __init__(self, semiring: Semiring) -> None:
        self._semiring, self._layout = semiring, Layout(semiring.zero)
        self._blank = np.empty(1, self._layout.dtype)
        self._layout.fill(self._blank)
        by_role = {"add": semiring.add.combine, "multiply": semiring.multiply}
        self._functions = Functions(semiring, self._layout, by_role)
        self.author = SemiringAuthor(self._layout, semiring, self._functions.call)
        traits = semiring._skips_zero, semiring._is_light
        self._fingerprint = self._functions.fingerprint(__name__, *traits)

    def run(self, loop: str, **arguments: Any) -> None:
        """Each argument is an integer or a flat array, and they always come in the same order."""
        arguments["blank"] = self._blank.view(np.uint8)
        variant = self._fingerprint
        if "indices" in arguments:  # of either width, since widening them would cost a pass
            variant += f"_{arguments['indices'].dtype}"
        module = self._functions.load(
            loop, variant, partial(_parameters, arguments), partial(self._source, loop)
        )
        try:
            module.compiled(*arguments.values(), *self._functions.constants.values())
        except Exception as error:
            raise TaskError.of(error, f"in a product over {self._semiring}") from error

    def _source(self, loop: str, module: ModuleType, parameters: Mapping[str, Any]) -> str:
        element = self._layout.numba_type()
        for role in self._functions.roles:
            result = self._functions.result_type(module, role, (element, element))
            if reason := self._layout.mismatch(result):
                raise self._functions.error(role, f"it returns {result}, but {reason}")
        own = (name for name in parameters if name not in self._functions.constants)
        arrays = [name for name in own if isinstance(parameters[name], types.Array)]
        return self.author.source(loop, list(parameters), arrays)


def _parameters(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: array_type(value.dtype, writable=name in _WRITTEN)
        if isinstance(value, np.ndarray)
        else types.int64
        for name, value in arguments.items()
    }
