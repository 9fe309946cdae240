"""A compiled semiring's loops: their parameters, and the check of its two functions."""

from collections.abc import Mapping
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numba import types

from mrframe.algebra.semiring import Semiring
from mrframe.errors import TaskError
from mrframe.kernels.compiling.generated import Functions, Typed
from mrframe.kernels.compiling.jit import array_type
from mrframe.kernels.compiling.source import loop_module
from mrframe.kernels.compiling.state_layout import StateLayout
from mrframe.kernels.linalg.semiring_codegen import SemiringCodeGenerator

_WRITTEN = ("out", "scratch")


class SemiringLoops:
    def __init__(self, semiring: Semiring) -> None:
        self._semiring, self._layout = semiring, StateLayout(semiring.zero)
        self._blank = np.empty(1, self._layout.dtype)
        self._layout.fill(self._blank)
        by_role = {"add": semiring.add.combine, "multiply": semiring.multiply}
        self._functions = Functions(semiring, self._layout, by_role)
        self._author = SemiringCodeGenerator(self._functions, semiring)
        self.scratch_bytes = self._author.scratch_bytes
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
        zero = Typed(self._layout.read("blank", "0"), self._layout.numba_type())
        for role in self._functions.roles:
            self._functions.state_call(module, role, zero, zero)  # raises unless it gives one
        return loop_module(loop, parameters, f"zero = {zero.source}", getattr(self._author, loop)())


def _parameters(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: array_type(value.dtype, writable=name in _WRITTEN)
        if isinstance(value, np.ndarray)
        else types.int64
        for name, value in arguments.items()
    }
