"""The evaluator: it computes each part of an expression for only the rows that need it.

A branch is computed for the rows that take it, a second condition for those that the first has
left open, and a function of a dictionary column for its dictionary. A column is gathered for a
subset of the rows only when it is first used there.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import Columns, require
from mrframe.errors import ExpressionError, ExpressionOverflow
from mrframe.expressions import tree
from mrframe.expressions.tree import AND, COMPARISONS, NOT, OR, Call, ColumnRef, Literal, Node
from mrframe.kernels import columns, decimals
from mrframe.kernels.take import take
from mrframe.operators.evaluation import functions
from mrframe.operators.evaluation.values import Mask, Value, as_array, truth

# While over this share of the rows is left, a quick condition is computed for them all, as
# gathering its columns would take longer.
GATHERING_SHARE = 1 / 6
MAX_QUICK_SIZE = 32  # nodes of a quick condition
MIN_REPEATS = 2  # of a dictionary's entries, on average, for it to be worth keeping

T = TypeVar("T")
# A computation that yields those that it needs, and is sent their values. So none recurses.
Computing = Generator[Any, Any, T]

_CHOICES = "when", "if_else", "coalesce"
_QUICK = {*COMPARISONS, AND, OR, NOT, "is_null", "is_valid", "is_in", "isin", "has_key"}


class Evaluator:
    """Computes expressions for a batch's rows, or for some of them.

    The values of the `repeated` expressions are kept, for these rows and for subsets of them.
    """

    def __init__(
        self, arrays: Mapping[Node, pa.Array], count: int, repeated: frozenset[Node] = frozenset()
    ) -> None:
        self._values: dict[Node, Value] = dict(arrays)
        self.count, self._repeated = count, repeated
        self._parent: Evaluator | None = None
        self._decoded: set[Node] = set()  # the dictionary columns that are no use as such
        self._positions: dict[Evaluator, NDArray[np.intp]] = {}  # of these rows among an ancestor's

    def where(self, mask: Mask | None) -> Evaluator:
        if mask is None or len(positions := np.flatnonzero(mask)) == self.count:
            return self
        subset = Evaluator({}, len(positions), self._repeated)
        subset._parent, subset._positions = self, {self: positions}
        return subset

    def select(self, conditions: Sequence[Node]) -> tuple[Evaluator, Mask | None]:
        """Some of these rows, and which of those meet all the conditions; None if all do."""
        rows, mask = self, None
        for condition in conditions:
            rows, mask, value = _run(rows._value_where(condition, mask))
            flags = _truth(condition, value, rows.count)
            mask = flags if mask is None else mask & flags
        return rows, mask

    def mask(self, conditions: Sequence[Node]) -> Mask:
        """Which of these rows meet all the conditions."""
        rows, mask = self.select(conditions)
        flags = np.zeros(self.count, np.bool_)
        flags[rows._positions_in(self)] = True if mask is None else mask
        return flags

    def value(self, node: Node) -> Value:
        """It may be a dictionary if it is a column's own, and a narrow decimal in any case."""
        return _run(self._value(node))

    def _value(self, node: Node) -> Computing[Value]:
        if isinstance(node, Literal):
            return node.scalar
        if not isinstance(node, Call):
            return self._known(node)
        if node in self._repeated and (known := self._known(node)) is not None:
            return known
        if node.is_constant and self.count != 1:
            found = yield Evaluator({}, 1, self._repeated)._value(node)
        elif len(node.names) != 1 or (found := self._by_dictionary(node)) is None:
            found = yield from self._computed(node)
        if node.is_constant and isinstance(found, pa.Array):
            found = decimals.widened(found)[0]
        if node in self._repeated:
            self._values[node] = found
        return found

    def _computed(self, node: Call) -> Computing[Value]:
        if node.function in (AND, OR):
            return (yield from self._logic(node))
        has_work = any(one.arguments for one in node.arguments[1:])
        if node.function == "when" or (node.function in _CHOICES and has_work):
            return (yield from self._choice(node))
        values = []
        for argument in node.arguments:
            values.append((yield self._value(argument)))
        return self._call(node, values)

    def _call(self, node: Call, values: list[Value]) -> Value:
        if node.function == "broadcast":  # a constant, as a column of it
            return as_array(values[0], self.count)
        try:
            return functions.call(node.function, values, node.options)
        except pa.ArrowException as error:
            raise _failure(node, values, error) from None

    def _known(self, node: Node) -> Value | None:
        owner: Evaluator | None = self
        while owner is not None and node not in owner._values:
            owner = owner._parent
        if owner is None:
            return None
        if owner is not self:
            self._values[node] = _taken(owner._values[node], self._positions_in(owner))
        return self._values[node]

    def _positions_in(self, ancestor: Evaluator) -> NDArray[np.intp]:
        if ancestor is self:
            return np.arange(self.count)
        rows = self
        while ancestor not in self._positions:
            assert rows._parent is not None
            rows = rows._parent
            if rows is not ancestor and (above := rows._parent) not in self._positions:
                assert above is not None
                self._positions[above] = rows._positions[above].take(self._positions[rows])
        return self._positions[ancestor]

    def _value_where(
        self, node: Node, mask: Mask | None
    ) -> Computing[tuple[Evaluator, Mask | None, Value]]:
        """The node's value for at least the rows of the mask, with those rows and their mask."""
        many = mask is not None and np.count_nonzero(mask) > GATHERING_SHARE * self.count
        if many and self._is_quick(node):
            with suppress(ExpressionError):  # perhaps of a row that the mask rules out
                return self, mask, (yield self._value(node))
        rows = self.where(mask)
        return rows, None, (yield rows._value(node))

    def _is_quick(self, node: Node) -> bool:
        if node.size > MAX_QUICK_SIZE:
            return False
        root = self
        while root._parent is not None:
            root = root._parent
        return all(
            one.function in _QUICK
            if isinstance(one, Call)
            else isinstance(one, Literal) or not columns.is_variable(root._values[one].type)
            for one in tree.walk([node])
        )

    def _by_dictionary(self, node: Call) -> Value | None:
        column = self._known(reference := ColumnRef(node.names[0]))
        if not isinstance(column, pa.DictionaryArray) or reference in self._decoded:
            return None
        if tree.as_stored([node]):
            return None
        entries, indices = column.dictionary, column.indices
        if indices.null_count:
            indices = indices.cast(pa.int32()).fill_null(len(entries))
            entries = pa.concat_arrays([entries, pa.nulls(1, entries.type)])
        if 0 < MIN_REPEATS * len(entries) <= self.count:
            with suppress(ExpressionError):  # perhaps of an entry that no row has
                found = Evaluator({reference: entries}, len(entries), self._repeated).value(node)
                return _taken(as_array(found, len(entries)), columns.values(indices))
        self._decoded.add(reference)
        return None

    def _logic(self, node: Call) -> Computing[Value]:
        """`&` or `|`, with null for unknown. A row is decided by its first false, or first true."""
        deciding = node.function == OR
        rows, undecided, unknown = self, None, None
        for operand in node.arguments:
            rows, undecided, value = yield from rows._value_where(operand, undecided)
            flags, value = _truth(operand, value, rows.count), as_array(value, rows.count)
            flags = ~flags if deciding else flags
            if value.null_count:
                nulls = ~columns.validity([value])
                unknown = np.zeros(self.count, np.bool_) if unknown is None else unknown
                unknown[rows._positions_in(self)[nulls]] = True
                flags = flags | nulls
            undecided = flags if undecided is None else undecided & flags
        assert undecided is not None
        if rows is not self:
            undecided, among_rows = np.zeros(self.count, np.bool_), undecided
            undecided[rows._positions_in(self)] = among_rows
        valid = None if unknown is None else ~(unknown & undecided)
        return columns.from_numpy(~undecided if deciding else undecided, valid)

    def _choice(self, node: Call) -> Computing[Value]:
        branches = yield from self._branches(node)
        empty = [value if isinstance(value, pa.Scalar) else value[:0] for _, value in branches]
        try:
            type_ = functions.call("coalesce", empty, {}).type
            pieces = [columns.cast(as_array(value), type_) for _, value in branches]
        except pa.ArrowException as error:
            raise _failure(node, empty, error) from None
        picks, first = np.empty(self.count, np.intp), 0
        for (rows, _), piece in zip(branches, pieces, strict=True):
            places = first if len(piece) == 1 else np.arange(first, first + len(piece))
            picks[rows._positions_in(self)], first = places, first + len(piece)
        return _taken(pa.concat_arrays(pieces), picks)

    def _branches(self, node: Call) -> Computing[list[tuple[Evaluator, Value]]]:
        """The rows that take each branch of a choice, and its value for them."""
        rest, (*arguments, last), found = self, node.arguments, []
        is_coalesce = node.function == "coalesce"
        for number in range(0, len(arguments), 1 if is_coalesce else 2):
            given = yield rest._value(arguments[number])
            value = as_array(given, rest.count)
            if is_coalesce:
                value = columns.cast(value, columns.decoded(value.type))
                flags = columns.values(value.is_valid())
                kept = given if isinstance(given, pa.Scalar) else value.drop_null()
                found.append((rest.where(flags), kept))
            else:
                taken = rest.where(flags := _truth(arguments[number], value, rest.count))
                found.append((taken, (yield taken._value(arguments[number + 1]))))
            if node.function == "if_else" and value.null_count:
                found.append((rest.where(nulls := ~columns.validity([value])), pa.NA))
                flags = flags | nulls
            rest = rest.where(~flags)
        return [*found, (rest, (yield rest._value(last)))]


def _run(computation: Computing[T]) -> T:
    stack: list[Computing[Any]] = [computation]
    value: Any = None
    error: ExpressionError | None = None
    while stack:
        try:
            stack.append(stack[-1].send(value) if error is None else stack[-1].throw(error))
            value = error = None
        except StopIteration as end:
            value, error = end.value, None
            stack.pop()
        except ExpressionError as raised:
            error = raised.with_traceback(None)
            stack.pop()
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


def type_of(node: Node, given: Columns) -> pa.DataType | None:
    """None if its columns' types are unknown. Raises `UsageError` if they will not do.

    It is found by computing the node for no rows, so types and values cannot disagree.
    """
    require(node.names, given)
    types = tuple((given or {}).get(name) for name in node.names)
    if any(type_ is None for type_ in types):
        return None
    if types not in node.types:
        empty: dict[Node, pa.Array] = {
            ColumnRef(n): pa.nulls(0, t) for n, t in zip(node.names, types, strict=True)
        }
        found = Evaluator(empty, 0, tree.repeated([node])).value(node)
        node.types[types] = decimals.declared(found.type)
    return node.types[types]


def _truth(condition: Node, value: Value, rows: int) -> Mask:
    if isinstance(value, pa.DictionaryArray):
        value = value.dictionary_decode()
    try:
        return truth(value, rows)
    except pa.ArrowTypeError:
        gives = f"{condition} gives {columns.decoded(value.type)}"
        raise ExpressionError(f"a condition must be true or false, but {gives}") from None


def _taken(value: Value, positions: NDArray[np.integer]) -> Value:
    if isinstance(value, pa.Scalar):
        return value
    if pa.types.is_boolean(value.type) and not value.null_count:
        return columns.from_numpy(columns.values(value).take(positions))
    return take(value, positions)


def _failure(node: Call, values: Sequence[Value], error: pa.ArrowException) -> ExpressionError:
    """The error for a failed call. It names the types, or the first row that is at fault."""

    def fails(start: int, stop: int) -> bool:
        nonlocal error
        try:
            some = [
                take(v, np.arange(start, stop)) if isinstance(v, pa.Array) else v for v in values
            ]
            functions.call(node.function, some, node.options)
        except pa.ArrowException as narrower:
            error = narrower
            return True
        return False

    start, stop = 0, max((len(v) for v in values if isinstance(v, pa.Array)), default=0)
    given = [(one, v) for one, v in zip(node.arguments, values, strict=False) if one.names]
    if node.function in _CHOICES or not stop or fails(0, 0):
        types = [columns.decoded(v.type) for v in values]
        names = (repr(one.name) if isinstance(one, ColumnRef) else one for one, _ in given)
        facts = [
            f"{n} holds {columns.decoded(v.type)}" for n, (_, v) in zip(names, given, strict=True)
        ]
        if node.function in _CHOICES:
            facts = [f"its branches are {' and '.join(dict.fromkeys(map(str, types)))}"]
    else:
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (start, middle) if fails(start, middle) else (middle, stop)
        fails(start, stop)
        rows = (columns.cast(v[start:stop], columns.decoded(v.type)) for _, v in given)
        shown = (tree.shown(row[0])[:200] for row in rows)
        facts = [f"{one} is {text}" for (one, _), text in zip(given, shown, strict=True)]
    cause = str(error).splitlines()[0]
    kind = ExpressionOverflow if cause.startswith("overflow") else ExpressionError
    where = f", where {' and '.join(facts)}" if facts else ""
    return kind(f"cannot compute {node}{where}: {cause}")
