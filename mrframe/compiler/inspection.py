"""Look through a function and all that it refers to, before anything is translated.

The translator sees only the paths that compiled code can take. But the interpreter runs the others,
such as handlers, and a side effect there could change what has been compiled as a constant.
"""

import marshal
import re
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from mrframe.compiler import library, table
from mrframe.compiler.bytecode import Instruction, decode
from mrframe.compiler.translator import contents, global_value, is_ours, place
from mrframe.compiler.values import NULL

del library  # imported to fill the table

_CHANGING = {name for kind in (list, dict, set) for name in dir(kind) if name[0] != "_"}
_CHANGING -= {name for kind in (tuple, frozenset, MappingProxyType) for name in dir(kind)}
_ON_LOCAL_LISTS = "append", "extend"
_DATA = type(None), bool, int, float, str, tuple, list, dict, set, frozenset


@dataclass
class Inspection:
    """What a function is made of."""

    objection: str | None = None  # the first reason not to compile it
    parts: list[Any] = field(default_factory=list)  # equal for functions that compile alike
    variables: dict[Hashable, str] = field(default_factory=dict)  # the names of those that it reads
    assigned: set[Hashable] = field(default_factory=set)  # variables outside it
    containers: dict[int, str] = field(default_factory=dict)  # that it refers to, and could change

    @property
    def fingerprint(self) -> Hashable:
        return tuple(self.parts)

    def disturbed_by(self, other: "Inspection") -> str | None:
        """The name of something that this function reads, and that the other may change."""
        names = [name for key, name in self.variables.items() if key in other.assigned]
        names += [name for key, name in self.containers.items() if key in other.containers]
        return names[0] if names else None


def inspect(*functions: Any) -> Inspection:
    inspector = _Inspector()
    for function in functions:
        inspector.value(function, table.name_of(function), "", trusted=False)
    return inspector.found


class _Inspector:
    """In mrframe's own functions, which are `trusted`, it looks only for the user's."""

    def __init__(self) -> None:
        self.found = Inspection()
        self._seen: dict[FunctionType, int] = {}
        self._calling: list[FunctionType] = []

    def value(self, value: Any, name: str, where: str, *, trusted: bool) -> None:
        parts, value = self.found.parts, table.unwrapped(value)
        if type(value) in _DATA:
            self._data(value, name, where, trusted)
        elif table.is_listed(value) or isinstance(value, re.Pattern | re.RegexFlag):
            parts.append(value)
        elif bound := table.unbound(value):
            self.value(bound[0], name, where, trusted=trusted)
            self._items([*bound[1], *bound[2].items()], name, where, trusted)
        elif type(value) is FunctionType and not _is_standard(value):
            self._function(value, name, where)
        elif isinstance(value, type) and issubclass(value, BaseException):
            parts.append(issubclass(value, Exception))
        else:
            parts.append(type(value))
            self.found.containers[id(value)] = name
            if not trusted:
                self._object(where, _unknown(value, name))

    def _data(self, value: Any, name: str, where: str, trusted: bool) -> None:
        if isinstance(value, list | dict | set):
            if id(value) in self.found.containers:  # it may hold itself
                self.found.parts.append(list(self.found.containers).index(id(value)))
                return
            self.found.containers[id(value)] = name
        try:
            # It takes only built-in types. Later versions depend on reference counts.
            self.found.parts.append(marshal.dumps(value, 2))
        except ValueError:
            self.found.parts.append(type(value))
            self._items(list(value.items() if type(value) is dict else value), name, where, trusted)

    def _items(self, items: list[Any], name: str, where: str, trusted: bool) -> None:
        self.found.parts.append(len(items))
        for item in items:
            self.value(item, f"an item of {name}", where, trusted=trusted)

    def _function(self, function: FunctionType, name: str, where: str) -> None:
        if function in self._calling:
            self._object(where, f"it calls {name}, which is recursive")
        if function in self._seen:
            self.found.parts.append(self._seen[function])
            return
        self._seen[function], code = len(self._seen), function.__code__
        self._calling.append(function)
        self.found.parts.append(code)
        trusted, where = is_ours(function.__globals__), place(code, code.co_firstlineno)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
        self._items(defaults, f"the defaults of {name}", where, trusted)
        if trusted:
            self._items(list(map(contents, function.__closure__ or ())), name, "", trusted)
        else:
            for inner in codes_in(code):
                self._code(function, inner)
        self._calling.pop()

    def _code(self, function: FunctionType, code: CodeType) -> None:
        instructions, resolved = decode(code).instructions, 0
        for at, (kind, argument, line) in enumerate(instructions):
            where, outer = place(code, line), outer_variable(function, code, instructions[at])
            if outer and kind.startswith("store"):
                self.found.assigned.add(outer[0])
                self._object(where, f"it assigns to {outer[1]}, which is outside it")
            elif outer:
                key, name, value = outer
                self.found.variables[key] = name
                for resolved, following in enumerate(instructions[at + 1 :], at + 1):  # noqa: B007
                    if following.name != "attribute" or not isinstance(value, ModuleType | type):
                        break
                    name += f".{following.argument}"
                    value = getattr(value, following.argument, NULL)
                self.value(value, name, where, trusted=False)
            elif kind == "refuse":
                self._object(where, argument)
            elif kind == "store_attribute":
                self._object(where, "it assigns to an attribute")
            elif kind == "attribute" and argument in _CHANGING and at >= resolved:
                owner = instructions[at - 1]
                is_local = owner.name.startswith("load") and not outer_variable(
                    function, code, owner
                )
                if not (is_local and argument in _ON_LOCAL_LISTS):
                    self._object(where, f"it calls {argument}, which changes its object")

    def _object(self, where: str, reason: str) -> None:
        self.found.objection = self.found.objection or where + reason


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def outer_variable(
    function: FunctionType, code: CodeType, instruction: Instruction
) -> tuple[Hashable, str, Any] | None:
    """If the instruction uses a variable outside the function: a key for it, its name and value."""
    kind, argument, _ = instruction
    if kind in ("load_global", "store_global"):
        scope = function.__globals__
        return (id(scope), argument), argument, global_value(scope, argument)
    if kind in ("load_cell", "store_cell"):
        name, outer = decode(code).names[argument], function.__code__.co_freevars
        if name in outer and name in code.co_freevars and function.__closure__:
            cell = function.__closure__[outer.index(name)]
            return id(cell), name, contents(cell)
    return None


def _is_standard(function: FunctionType) -> bool:
    return str(function.__module__).partition(".")[0] in sys.stdlib_module_names


def _unknown(value: Any, name: str) -> str:
    if value is NULL:
        return f"it uses {name}, which is not defined"
    if callable(value):
        return f"it calls {name}, which is not in the compiled subset"
    return f"it uses {name}, whose type {type(value).__name__} is not in the compiled subset"
