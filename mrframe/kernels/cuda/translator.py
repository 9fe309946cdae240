"""Translate a call of a Python function into C++ statements.

Each block of its graph becomes a label, and each call that it makes is written out in place.
Where paths meet with different values, each path assigns its own to a variable of their joint type.
"""

import builtins
import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from types import FunctionType, ModuleType
from typing import Any

import numba
from numba.core import ir

from mrframe.kernels.compiling.tuples import map_leaves
from mrframe.kernels.cuda import operations
from mrframe.kernels.cuda.graphs import graph_of
from mrframe.kernels.cuda.operations import FUNCTIONS
from mrframe.kernels.cuda.values import (
    BOOL,
    INT64,
    NONE,
    Array,
    Body,
    Number,
    Static,
    Unsupported,
    Value,
    assignments,
    blank,
    cast,
    described,
    joined,
    literal,
)

MAX_DEPTH = 24  # of calls within calls, which only recursion reaches
_RESULT = "return"  # the name of what is returned, and the block that receives it

Scope = dict[str, Value]


def call(
    body: Body,
    function: Any,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value] = {},
    depth: int = 0,
) -> Value:
    """Write the call, and return its result: None if it always raises."""
    if isinstance(function, partial) and not depth:
        given = partial(body.of, at_run_time=True)
        keywords = {**{key: given(v) for key, v in function.keywords.items()}, **keywords}
        return call(body, function.func, [*map(given, function.args), *arguments], keywords, depth)
    if numba.extending.is_jitted(function):
        function = function.py_func
    try:
        if isinstance(function, _Method):
            return function.write(body, *arguments, **keywords)
        if isinstance(function, Hashable) and function in FUNCTIONS:
            return FUNCTIONS[function](body, *arguments, **keywords)
        if function is slice or function is range:
            return Static((slice if function is slice else _LoopRange.of)(*arguments))
        if isinstance(function, type) and issubclass(function, tuple) and function is not tuple:
            return _as_value(body, function(*arguments, **keywords))
        if isinstance(function, type) and issubclass(function, BaseException):
            return Static(_Raised(function, tuple(map(_text, arguments))))
        is_python = isinstance(function, FunctionType)
        if not is_python or (function.__module__ or "").startswith("numpy"):
            raise Unsupported(f"it calls {described(Static(function))}")
        bound = inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    except TypeError:
        given_types = ", ".join(map(described, [*arguments, *keywords.values()]))
        raise Unsupported(f"it calls {described(Static(function))}({given_types})") from None
    if depth > MAX_DEPTH:
        raise Unsupported("it is recursive")
    bound.apply_defaults()
    scope = {name: _as_value(body, value) for name, value in bound.arguments.items()}
    return _CallTranslator(body, function, scope, depth).write()


def _as_value(body: Body, value: Any) -> Value:
    """Convert the defaults that Python filled in, which are still plain values, to `Value`s."""
    return map_leaves(lambda v: v if type(v).__module__ == Number.__module__ else body.of(v), value)


def _text(argument: Value) -> Any:
    if isinstance(argument, Static) or getattr(argument, "known", None) is not None:
        return argument.value if isinstance(argument, Static) else argument.known
    raise Unsupported("it raises an exception whose arguments are not constants")


@dataclass(frozen=True)
class _Method:
    """A bound method of an array or a number, as the function that emits a call of it."""

    write: Callable[..., Value]


@dataclass(frozen=True)
class _Raised:
    """An exception that the translated code may raise."""

    kind: type[BaseException]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class _LoopRange:
    """The bounds of a `for` loop over a range or an array."""

    start: Number
    stop: Number
    step: Number
    array: Array | None = None  # whose elements it runs over

    @classmethod
    def of(cls, *bounds: Value) -> "_LoopRange":
        if not all(isinstance(b, Number) and b.dtype.kind != "f" for b in bounds):
            raise Unsupported("it makes a range of something other than integers")
        start, stop, step = {1: (literal(0), *bounds, literal(1)), 2: (*bounds, literal(1))}.get(
            len(bounds), bounds
        )
        return cls(cast(start, INT64), cast(stop, INT64), cast(step, INT64))


class _Widened(Exception):
    """Raised to translate a function again, when a loop's variable needs a wider type."""


class _CallTranslator:
    """Inlines one call of a Python function, block by block."""

    def __init__(self, body: Body, function: FunctionType, arguments: Scope, depth: int) -> None:
        self._graph = graph_of(function)
        self._body, self._function, self._arguments, self._depth = body, function, arguments, depth
        self._wider: dict[tuple[int, str], Value] = {}

    def write(self) -> Value:
        undo, loops = self._body.checkpoint(), self._body.loops
        while True:
            try:
                return self._attempt(loops)
            except _Widened:
                undo()
            finally:
                self._body.loops = loops

    def _attempt(self, outer_loops: int) -> Value:
        graph, body = self._graph, self._body
        self._labels: dict[Any, str] = defaultdict(body.label)
        self._arrivals: dict[Any, list[tuple[Scope, list[str]]]] = defaultdict(list)
        self._entered: dict[int, Scope] = {}
        self._arrivals[graph.order[0]].append(({}, []))
        for label in graph.order:
            if self._arrivals[label]:
                body.loops = outer_loops + sum(label in loop for loop in graph.loops.values())
                self._entered[label] = self._enter(label)
                self._scope = dict(self._entered[label])
                self._block(graph.blocks[label])
        return self._enter(_RESULT)[_RESULT] if self._arrivals[_RESULT] else None

    def _block(self, block: Any) -> None:
        for statement in block.body:
            try:
                if not self._statement(statement):
                    return
            except Unsupported as error:
                if not error.args[1:]:
                    place = f"{self._function.__code__.co_filename}:{statement.loc.line}"
                    error.args = (*error.args, place)
                raise

    # Control flow

    def _enter(self, label: Any) -> Scope:
        arrivals, scope = self._arrivals[label], {}
        for name in sorted(set.intersection(*(set(theirs) for theirs, _ in arrivals))):
            value = reduce(joined, [theirs[name] for theirs, _ in arrivals])
            if name in self._graph.changed.get(label, ()):
                value = blank(joined(value, self._wider.get((label, name), value)))
            scope[name] = self._body.declared(value)
        for theirs, gap in arrivals:
            gap += [f"{to.code} = {code};" for to, code in self._copies(scope, theirs)]
        if label in self._labels:
            falls_through = self._body.lines[-1] == f"goto {self._labels[label]};"
            del self._body.lines[len(self._body.lines) - falls_through :]
            if len(arrivals) > falls_through or label in self._graph.loops:
                self._body.lines.append(f"{self._labels[label]}:;")
        return scope

    def _jump(self, label: Any, scope: Scope) -> None:
        body = self._body
        if label not in self._entered:
            live = scope.keys() & self._graph.live.get(label, {_RESULT})
            self._arrivals[label].append(({name: scope[name] for name in live}, gap := list[str]()))
            body.lines.append(gap)
        else:
            head = self._entered[label]
            for name, value in head.items():
                if blank(wider := joined(value, scope[name])) != blank(value):
                    self._wider[label, name] = wider
                    raise _Widened
            # All at once, since one variable's new value may be another's old one.
            copies = [
                (to, body.declared(blank(to)), code) for to, code in self._copies(head, scope)
            ]
            body.lines += [f"{spare.code} = {code};" for _, spare, code in copies]
            body.lines += [f"{to.code} = {spare.code};" for to, spare, _ in copies]
        body.lines.append(f"goto {self._labels[label]};")

    def _copies(self, targets: Scope, values: Scope) -> list[tuple[Any, str]]:
        return [pair for name in targets for pair in assignments(targets[name], values[name])]

    def _statement(self, statement: Any) -> bool:
        """Translate one statement. Returns False if what follows it cannot be reached."""
        body, get = self._body, self._get
        match statement:
            case ir.Assign():
                self._scope[statement.target.name] = value = self._value(statement.value)
                return value is not None
            case ir.SetItem():
                parts = statement.target, statement.index, statement.value
                operations.set_item(body, *map(get, parts))
            case ir.Jump():
                self._jump(statement.target, self._scope)
            case ir.Branch():
                condition = operations.truth(body, get(statement.cond))
                if condition.known is None:
                    body.lines.append(f"if (!{condition.code}) {{")
                    self._jump(statement.falsebr, self._scope)
                    body.lines.append("}")
                taken = statement.falsebr if condition.known is False else statement.truebr
                self._jump(taken, self._scope)
            case ir.Return():
                self._jump(_RESULT, {_RESULT: get(statement.value)})
            case ir.Raise() if statement.exception is not None:
                raised = get(statement.exception)
                if isinstance(getattr(raised, "value", None), type):
                    raised = call(body, raised.value, [])
                if not isinstance(getattr(raised, "value", None), _Raised):
                    raise Unsupported(f"it raises {described(raised)}")
                body.fail(raised.value.kind, *raised.value.arguments)
            case ir.Del() | ir.PopBlock():
                pass
            case _:
                raise Unsupported(f"it has a statement of the kind {type(statement).__name__}")
        return True

    # Expressions

    def _get(self, variable: Any) -> Value:
        if variable.name not in self._scope:
            raise Unsupported(f"it may use {variable.name} before it has a value")
        return self._scope[variable.name]

    def _value(self, node: Any) -> Value:
        body, function = self._body, self._function
        match node:
            case ir.Var():
                return self._get(node)
            case ir.Arg():
                return self._arguments[node.name]
            case ir.Const():
                return body.of(node.value)
            case ir.FreeVar():
                return body.of((function.__closure__ or ())[node.index].cell_contents)
            case ir.Global() if node.name not in function.__code__.co_names:
                return body.of(node.value)  # Numba's own `bool` or `slice`, which nothing shadows
            case ir.Global():
                for home in (function.__globals__, vars(builtins)):
                    if node.name in home:
                        return body.of(home[node.name])
                raise Unsupported(f"{node.name} is not defined")
            case ir.Expr():
                return self._expression(node)
        raise Unsupported("it is a generator")

    def _expression(self, node: Any) -> Value:
        body, get = self._body, self._get
        match node.op:
            case "binop":
                return call(body, node.fn, [get(node.lhs), get(node.rhs)])
            case "inplace_binop" if node.immutable_fn in FUNCTIONS:
                return operations.in_place(node.immutable_fn, body, get(node.lhs), get(node.rhs))
            case "unary":
                return call(body, node.fn, [get(node.value)])
            case "call" if isinstance(get(node.func), Static) and not node.varkwarg:
                arguments = list(map(get, node.args))
                arguments += self._tuple(node.vararg) if node.vararg else ()
                keywords = {key: get(value) for key, value in node.kws}
                return call(body, get(node.func).value, arguments, keywords, self._depth + 1)
            case "call":
                raise Unsupported(f"it calls {described(get(node.func))}, or calls with **")
            case "getattr":
                return self._attribute(get(node.value), node.attr)
            case "getitem":
                return operations.get_item(body, get(node.value), get(node.index))
            case "static_getitem":
                return operations.get_item(body, get(node.value), body.of(node.index))
            case "build_tuple":
                return tuple(map(get, node.items))
            case "exhaust_iter":
                if len(items := self._tuple(node.value)) != node.count:
                    raise Unsupported(f"it unpacks {described(items)} into {node.count} names")
                return items
            case "getiter":
                return self._iterator(get(node.value))
            case "iternext":
                return self._next(get(node.value).value)
            case "pair_first" | "pair_second":
                return get(node.value)[node.op == "pair_second"]
            case "cast":
                return get(node.value)
            case "null" | "undef":
                return NONE
        what = {"make_function": "function of its own"}.get(node.op, node.op.removeprefix("build_"))
        raise Unsupported(f"it makes a {what}")

    def _tuple(self, variable: Any) -> tuple[Value, ...]:
        if not isinstance(value := self._get(variable), tuple):
            raise Unsupported(f"it unpacks {described(value)}")
        return value

    def _attribute(self, owner: Value, name: str) -> Value:
        match owner, name:
            case tuple(), _ if name in getattr(owner, "_fields", ()):
                return getattr(owner, name)
            case Static(ModuleType() as module), _ if hasattr(module, name):
                return self._body.of(getattr(module, name))
            case Array(), "size" | "shape":
                return owner.size if name == "size" else (owner.size,)
            case Array(), "copy":
                return Static(_Method(partial(operations.copy, owner)))
            case Number(), "view":
                return Static(_Method(partial(operations.view, owner)))
        raise Unsupported(f"it uses .{name} of {described(owner)}")

    def _iterator(self, over: Value) -> Value:
        """A range whose `start` is a variable, which each turn of the loop moves on."""
        if isinstance(over, Array):
            over = Static(_LoopRange(literal(0), over.size, literal(1), over))
        if not isinstance(span := getattr(over, "value", None), _LoopRange):
            raise Unsupported(f"it loops over {described(over)}, not a range or an array")
        if not span.step.known:
            self._body.fail(ValueError, "range() step is zero", when=f"{span.step.code} == 0")
        bounds = (self._body.let(INT64, bound.code) for bound in (span.start, span.stop))
        return Static(_LoopRange(next(bounds), next(bounds), span.step, span.array))

    def _next(self, span: _LoopRange) -> Value:
        body, (at, stop, step) = self._body, (n.code for n in (span.start, span.stop, span.step))
        more = body.let(BOOL, f"{step} > 0 ? {at} < {stop} : {at} > {stop}")
        if span.array is None:
            item = body.let(INT64, at)
        else:
            item = body.let(span.array.dtype, f"{more.code} ? {span.array.code}[{at}] : 0")
        body.lines.append(f"{at} += {step};")
        return item, more
