"""Find which keys of a dict a function reads, so that the other columns need not be read."""

import operator
from types import FunctionType
from typing import Any

from mrframe.compiler.bytecode import Instruction, decode
from mrframe.compiler.inspection import codes_in, outer_variable
from mrframe.compiler.values import NULL

MAX_CALLS = 4  # nested
_SEEING_ALL = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace"}


def fields_read(function: Any, depth: int = 0) -> frozenset[str] | None:
    """The constant keys that it looks up in its argument. None if it does anything else with it."""
    if type(function) is operator.itemgetter:
        keys = function.__reduce__()[1]
        return frozenset(keys) if all(type(key) is str for key in keys) else None
    if type(function) is not FunctionType or not function.__code__.co_argcount or depth > MAX_CALLS:
        return None
    outermost, fields = function.__code__, set[str]()
    parameter = outermost.co_varnames[0]
    reading = "load_cell" if parameter in outermost.co_cellvars else "load"
    for code in codes_in(outermost):
        if _SEEING_ALL.intersection(code.co_names):
            return None
        routine = decode(code)
        steps = [step for step in routine.instructions if step.argument is not NULL]
        for at, (kind, argument, _) in enumerate(steps):
            if kind != reading or routine.names[argument] != parameter:
                continue
            if (key := _key(steps[at + 1 : at + 5])) is not None:
                fields.add(key)
                continue
            callee = outer_variable(function, code, steps[at - 1])
            is_call = [step[:2] for step in steps[at + 1 : at + 4]] == _CALL
            is_sure = callee and is_call and not _is_after_jump(routine, steps[at])
            if (inner := fields_read(callee[2], depth + 1) if callee and is_sure else None) is None:
                return None
            fields |= inner
    return frozenset(fields)


_CALL = [("gather", 1), ("constant", ()), ("call", None)]


def _is_after_jump(routine: Any, step: Instruction) -> bool:
    """As the argument is in `(f if c else g)(row)`."""
    at = next(at for at, other in enumerate(routine.instructions) if other is step)
    return not routine.targets.isdisjoint((at - 1, at)) and at - 2 not in routine.targets


def _key(following: list[Instruction]) -> str | None:
    """The key, if these instructions are `[key]`, `.get(key)` or `.get(key, constant)`."""
    match [step[:2] for step in following]:
        case [("constant", str(key)), ("apply", (operator.getitem, 2)), *_]:
            return key
        case [("attribute", "get"), ("constant", str(key)), ("gather", 1), *_]:
            return key
        case [("attribute", "get"), ("constant", str(key)), ("constant", _), ("gather", 2)]:
            return key
    return None
