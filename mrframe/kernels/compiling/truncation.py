"""A Numba pass that makes it an error to store a fraction in an array of integers.

NumPy and Numba both drop the fraction, so a state whose identity is `np.zeros(n, int)` would give
wrong sums of floats. Whole floats are still stored, so only the values can tell.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import LiteralUnroll
from numba.extending import overload

TRUNCATED = (
    "a compiled monoid stored a fraction in an array of integers: give it an identity of floats, "
    "or drop the fraction with int()"
)


def require_whole(target: Any, value: Any) -> None:
    """Raise if `target` is an array of integers that cannot hold `value`."""


@overload(require_whole)  # type: ignore[untyped-decorator]
def _require_whole(target: Any, value: Any) -> Any:
    def check(target: Any, value: Any) -> Any:
        if np.any(np.floor(value) != value):
            raise ValueError(TRUNCATED)

    def check_number(target: Any, value: Any) -> Any:
        if np.floor(value) != value:
            raise ValueError(TRUNCATED)

    def accept(target: Any, value: Any) -> Any:
        pass

    if isinstance(target, types.Array) and isinstance(target.dtype, types.Integer):
        if isinstance(value, types.Float):
            return check_number
        if isinstance(value, types.Array) and isinstance(value.dtype, types.Float):
            return check
    return accept


@register_pass(mutates_CFG=False, analysis_only=False)
class CheckStores(FunctionPass):  # type: ignore[misc]
    """Calls `require_whole` before every `target[index] = value` and `target.fill(value)`."""

    _name = "mrframe_check_stores"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        fills = {}  # the targets, by the variables that hold their `fill`
        for block in state.func_ir.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                value, operands = getattr(statement, "value", None), None
                if isinstance(statement, ir.SetItem | ir.StaticSetItem):
                    operands = [statement.target, value]
                elif isinstance(value, ir.Expr) and value.op == "getattr" and value.attr == "fill":
                    fills[statement.target.name] = value.value
                elif isinstance(value, ir.Expr) and value.op == "call" and value.func.name in fills:
                    operands = [fills[value.func.name], *value.args]
                if operands is not None:
                    at = statement.loc
                    check, result = (block.scope.make_temp(at) for _ in range(2))
                    block.append(ir.Assign(ir.Global("check", require_whole, at), check, at))
                    block.append(ir.Assign(ir.Expr.call(check, operands, (), at), result, at))
                block.append(statement)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class CheckingCompiler(CompilerBase):  # type: ignore[misc]
    """Numba's usual pipeline, with `CheckStores`."""

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(CheckStores, LiteralUnroll)
        pipeline.finalize()
        return [pipeline]
