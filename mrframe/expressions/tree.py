"""The nodes of an expression: columns, literals and calls of functions.

Nodes are immutable, and equal if they compute the same thing in the same way. Nothing here
recurses, so a loop may build an expression of any depth.
"""

from __future__ import annotations

import hashlib
import keyword
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import pyarrow as pa

AND, OR, NOT = "and_kleene", "or_kleene", "invert"
COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
MAX_TEXT = 2000  # characters; a subexpression that is used twice at each level doubles its text

_INFIX = COMPARISONS | {
    "add_checked": "+",
    "subtract_checked": "-",
    "multiply_checked": "*",
    "true_divide": "/",
    "floor_divide": "//",
    "floor_modulo": "%",
    "exponentiate": "**",
    AND: "&",
    OR: "|",
}
_PREFIX = {NOT: "~", "negate_checked": "-"}
_PYTHON_TYPES = pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string(), pa.binary()


class Node:
    """An expression. Its `text` names it in saved states, so how that is written cannot change."""

    arguments: tuple[Node, ...] = ()
    names: tuple[str, ...] = ()  # of the columns that it reads
    is_constant = False
    size = 1  # its nodes, with each counted as often as it is used

    def __init__(self, text: str, *identity: str) -> None:
        self._digest = hashlib.blake2b("\0".join(identity).encode(), digest_size=16).hexdigest()
        self.text = text if len(text) <= MAX_TEXT else f"{text[:200]}... [{self._digest}]"
        self.types: dict[tuple[Any, ...], pa.DataType] = {}  # a cache, by its columns' types

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        places = {node: place for place, node in enumerate(walk([self]))}
        states = [vars(n) | {"arguments": [places[a] for a in n.arguments]} for n in places]
        return _unpickled, (list(map(type, places)), [state | {"types": {}} for state in states])


class ColumnRef(Node):
    """A column's value."""

    __match_args__ = ("name",)

    def __init__(self, name: str) -> None:
        bare = name.isidentifier() and not keyword.iskeyword(name) and name not in ("nan", "inf")
        super().__init__(name if bare else f"c[{name!r}]", "column", repr(name))
        self.name, self.names = name, (name,)


class Literal(Node):
    """A constant."""

    __match_args__ = ("scalar",)
    is_constant = True

    def __init__(self, scalar: pa.Scalar) -> None:
        text = shown(scalar)
        text = text if scalar.type in _PYTHON_TYPES else f"{_type_name(scalar.type)}({text})"
        super().__init__(text, "literal", str(scalar.type), text)
        self.scalar = scalar


class Call(Node):
    """A function of other expressions: one of Arrow's, or of those that the evaluator adds."""

    __match_args__ = ("function", "arguments")

    def __init__(self, function: str, arguments: Sequence[Node], /, **options: Any) -> None:
        if function in (AND, OR):
            arguments = list({part: None for one in arguments for part in operands(one, function)})
        elif function == "when":  # a `when` in the last place only adds branches
            arguments = [*arguments[:-1], *operands(arguments[-1], function)]
        self.function, self.arguments, self.options = function, tuple(arguments), options
        self.names = tuple({name: None for one in arguments for name in one.names})
        self.is_constant = function != "broadcast" and all(a.is_constant for a in arguments)
        self.size = 1 + sum(one.size for one in arguments)
        given = [f"{name}={_option(value)}" for name, value in options.items()]
        if function in _INFIX and len(arguments) > 1:
            text = f" {_INFIX[function]} ".join(map(_enclosed, arguments))
        elif function in _PREFIX and len(arguments) == 1:
            text = _PREFIX[function] + _enclosed(arguments[0])
        else:
            text = f"{function}({', '.join([*map(str, arguments), *given])})"
        exact = [v.serialize().hex().decode() for v in options.values() if hasattr(v, "serialize")]
        super().__init__(text, function, *(one._digest for one in arguments), *given, *exact)

    def with_arguments(self, arguments: Sequence[Node]) -> Node:
        same = tuple(arguments) == self.arguments
        return self if same else Call(self.function, arguments, **self.options)


class ComputedName(str):
    """The name of an aggregate's input that is no column yet, with the expression to make it."""

    __slots__ = ("node",)
    node: Node

    @classmethod
    def of(cls, node: Node) -> ComputedName:
        name = cls(f"({node})" if isinstance(node, ColumnRef) else node.text)
        name.node = node
        return name


def is_call(node: Node, function: str) -> TypeGuard[Call]:
    return isinstance(node, Call) and node.function == function


def operands(node: Node, function: str) -> tuple[Node, ...]:
    """The arguments of a call of that function, such as the conjuncts of `AND`; or the node."""
    return node.arguments if is_call(node, function) else (node,)


def joined(function: str, nodes: Sequence[Node]) -> Node:
    """The inverse of `operands`."""
    return nodes[0] if len(nodes) == 1 else Call(function, nodes)


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Every distinct node once, each after its arguments."""
    seen: set[Node] = set()
    path: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while path:
        for child in path[-1][1]:
            if child not in seen:
                seen.add(child)
                path.append((child, iter(child.arguments)))
                break
        else:
            if (done := path.pop()[0]) is not None:
                yield done


def rewritten(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Replace each node by what `rule` gives for it, once its arguments have been replaced."""
    new: dict[Node, Node] = {}
    for node in walk([root]):
        arguments = [new[argument] for argument in node.arguments]
        new[node] = rule(node.with_arguments(arguments) if isinstance(node, Call) else node)
    return new[root]


def substituted(root: Node, columns: Mapping[str, Node]) -> Node:
    """With these expressions in place of the columns that they are named for."""
    if columns.keys().isdisjoint(root.names):
        return root
    return rewritten(root, lambda n: columns.get(n.name, n) if isinstance(n, ColumnRef) else n)


def repeated(roots: Sequence[Node]) -> frozenset[Node]:
    """The calls that occur more than once."""
    uses = Counter([*roots, *(argument for node in walk(roots) for argument in node.arguments)])
    return frozenset(node for node, count in uses.items() if count > 1 and node.arguments)


def broadcast(node: Node) -> Node:
    """As a column, whose type is its own. A constant's yields to that of the column beside it."""
    return Call("broadcast", [node]) if node.is_constant else node


def as_stored(roots: Sequence[Node]) -> list[str]:
    """The columns whose dictionaries a result may keep: a struct's, or a choice's among columns."""
    names = []
    for call in (node for node in walk(roots) if isinstance(node, Call)):
        given = call.arguments[call.function == "if_else" :]
        own = [one.name for one in given if isinstance(one, ColumnRef)]
        chooses = call.function in ("if_else", "coalesce") and len(own) == len(given)
        names += own if chooses or call.function == "make_struct" else []
    return names


def shown(scalar: pa.Scalar) -> str:
    """A value as a message gives it. Python's types cannot hold every time."""
    if not scalar.is_valid:
        return "None"
    if pa.types.is_temporal(scalar.type) and not pa.types.is_interval(scalar.type):
        if getattr(scalar.type, "tz", None):
            scalar = scalar.cast(pa.timestamp(scalar.type.unit, "UTC"))
        unit = f" {scalar.type.unit}" if pa.types.is_duration(scalar.type) else ""
        return f"{scalar.cast(pa.string())}{unit}"
    return str(scalar) if pa.types.is_decimal(scalar.type) else repr(scalar.as_py())


def _type_name(type_: pa.DataType) -> str:
    return str(type_).partition("[")[0].partition("(")[0]


def _option(value: Any) -> str:
    if isinstance(value, pa.Array):
        plain = value.type in _PYTHON_TYPES
        return repr(value.to_pylist()) if plain else f"[{', '.join(map(str, map(Literal, value)))}]"
    return str(value) if isinstance(value, pa.DataType) else repr(value)


def _enclosed(node: Node) -> str:
    is_infix = isinstance(node, Call) and node.function in _INFIX
    return f"({node})" if is_infix or node.text.startswith("-") else node.text


def _unpickled(classes: Sequence[type[Node]], states: Sequence[dict[str, Any]]) -> Node:
    nodes: list[Node] = []
    for cls, state in zip(classes, states, strict=True):
        node = object.__new__(cls)
        vars(node).update(state, arguments=tuple(nodes[place] for place in state["arguments"]))
        nodes.append(node)
    return nodes[-1]
