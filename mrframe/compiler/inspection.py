"""Look through a function and all that it refers to, before anything is translated.

The translator sees only the paths that compiled code can take. But the interpreter runs the others,
such as handlers, and a side effect there could change what has been compiled as a constant.
"""

import marshal
import re
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from inspect import CO_GENERATOR
from itertools import pairwise
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from mrframe.compiler import library, table
from mrframe.compiler.bytecode import Instruction, decode, has_finally
from mrframe.compiler.translator import contents, global_value, is_ours, place
from mrframe.compiler.values import NULL

del library  # imported to fill the table

_CHANGING = {name for kind in (list, dict, set) for name in dir(kind) if name[0] != "_"}
_CHANGING -= {name for kind in (tuple, frozenset, MappingProxyType) for name in dir(kind)}
_ON_LOCAL_LISTS = "append", "extend"
_SCALARS, _MUTABLE = {type(None), bool, int, float, str}, (list, dict, set)
_DATA = {*_SCALARS, *_MUTABLE, tuple, frozenset}
_NAMESPACES = ModuleType, type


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
            owner = getattr(value, "__self__", value)
            held = vars(owner).values() if type(getattr(owner, "__dict__", None)) is dict else ()
            self.found.containers |= {id(one): name for one in held if isinstance(one, _MUTABLE)}
            if not trusted:
                self._object(where, _unknown(value, name))

    def _data(self, value: Any, name: str, where: str, trusted: bool) -> None:
        """Built-in containers, a level at a time, as a look-up table may have millions of items."""
        level, seen = [value], dict[int, int]()
        while level:
            if set(map(type, level)) <= _SCALARS:
                self.found.parts.append(marshal.dumps(level, 2))  # later ones vary by refcount
                return
            outline, inner = list[Any](), list[Any]()
            for item in level:
                kind = type(item)
                if kind in _SCALARS:
                    outline.append(item)
                elif kind not in _DATA:
                    outline.append(())
                    self.value(item, f"an item of {name}", where, trusted=trusted)
                elif id(item) in seen:
                    outline.append((seen[id(item)],))
                else:
                    outline.append((kind.__name__, len(item)))
                    inner += [*item, *item.values()] if kind is dict else item
                    if kind in _MUTABLE:  # only these can hold themselves
                        seen[id(item)], self.found.containers[id(item)] = len(seen), name
            self.found.parts.append(marshal.dumps(outline, 2))
            level = inner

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
        if code.co_flags & CO_GENERATOR and has_finally(code):
            self._object(place(code, code.co_firstlineno), "it is a generator with a finally")
        for at, (kind, argument, line) in enumerate(instructions):
            where, outer = place(code, line), outer_variable(function, code, instructions[at])
            if outer and kind.startswith("store"):
                self.found.assigned.add(outer[0])
                self._object(where, f"it assigns to {outer[1]}, which is outside it")
            elif outer:
                key, name, value = outer
                self.found.variables[key], resolved = name, at + 1
                while instructions[resolved].name == "attribute" and isinstance(value, _NAMESPACES):
                    attribute, resolved = instructions[resolved].argument, resolved + 1
                    name, value = f"{name}.{attribute}", getattr(value, attribute, NULL)
                    self.found.variables[attribute] = name
                self.value(value, name, where, trusted=False)
            elif kind == "refuse":
                self._object(where, argument)
            elif kind == "store_attribute":
                self.found.assigned.add(argument)
                self._object(where, "it assigns to an attribute")
            elif kind == "attribute" and argument in _CHANGING and at >= resolved:
                owner = _local(function, code, instructions[at - 1])
                if argument not in _ON_LOCAL_LISTS or not owner or owner in _aliases(function):
                    self._object(where, f"it calls {argument}, which changes its object")
            elif kind == "update" and _local(function, code, instructions[at + 1]) in _aliases(
                function
            ):
                self._object(where, "it changes a container from outside it")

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


def _local(function: FunctionType, code: CodeType, instruction: Instruction) -> str | None:
    """The name of the function's own variable that the instruction loads or stores."""
    if instruction.name not in ("load", "store", "load_cell", "store_cell"):
        return None
    return (
        None
        if outer_variable(function, code, instruction)
        else decode(code).names[instruction.argument]
    )


def _aliases(function: FunctionType) -> set[str]:
    """Its variables that may be other names for a container from outside it."""
    defaults = reversed(function.__defaults__ or ())
    parameters = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
    values = dict(zip(parameters, defaults, strict=False)) | (function.__kwdefaults__ or {})
    names = {name for name, value in values.items() if isinstance(value, _MUTABLE)}
    for code in codes_in(function.__code__):
        for before, after in pairwise(decode(code).instructions):
            if after.name.startswith("store") and before.name.startswith("load"):
                outer = outer_variable(function, code, before)
                if (
                    isinstance(outer and outer[2], _MUTABLE)
                    or _local(function, code, before) in names
                ):
                    names.add(_local(function, code, after) or "")
    return names


def _is_standard(function: FunctionType) -> bool:
    return str(function.__module__).partition(".")[0] in sys.stdlib_module_names


def _unknown(value: Any, name: str) -> str:
    if value is NULL:
        return f"it uses {name}, which is not defined"
    if callable(value):
        return f"it calls {name}, which is not in the compiled subset"
    return f"it uses {name}, whose type {type(value).__name__} is not in the compiled subset"
