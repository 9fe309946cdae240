"""The source code of each of a monoid's loops, with the type of every call in it checked.

Every loop runs over range(n). `states` and `others` are arrays of states, as bytes; `a`, `b` and
`r` are single states; `x0`, `x1`, ... are the columns; an empty `valid` means that every row is.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from mrframe.errors import CompileError
from mrframe.kernels import results
from mrframe.kernels.jit import array_type
from mrframe.kernels.layout import Layout

BLOCK = 1024  # values that the `tree` loop reduces at once; part of the shape, so of the results
_FUSED = 16  # of them are reduced in registers, where a constant count costs no division
# States that outgrow the cache are fetched some rows before they are needed.
_CACHED_BYTES, _LOOK_AHEAD = 1 << 18, 96

STATES = array_type(np.uint8, writable=True)
_OTHERS, _IDS, _OFFSETS = array_type(np.uint8), array_type(np.int32), array_type(np.int64)
_SCAN = {"out": STATES, "exclusive": types.boolean}

# What each loop takes after `n` and `states`, and whether `valid` and the columns follow that.
PARAMETERS: dict[str, tuple[dict[str, Any], bool]] = {
    "fold_by": ({"ids": _IDS}, True),
    "fold_vectors_by": ({"ids": _IDS, "width": types.int64}, True),
    "fold_each": ({}, True),
    "fold_segments": ({"offsets": _OFFSETS}, True),
    "scan_by": ({"ids": _IDS, **_SCAN}, True),
    "scan_segments": ({"offsets": _OFFSETS, **_SCAN}, True),
    "tree": ({"work": STATES}, True),
    "merge_by": ({"ids": _IDS, "others": _OTHERS}, False),
    "merge": ({"others": _OTHERS}, False),
    "finalize": ({}, False),
}

Lines = list[str]


class Column(NamedTuple):
    """A column of numbers or, if `ragged`, of arrays: their elements, and then their offsets."""

    dtype: np.dtype[Any]
    ragged: bool = False

    def parameters(self, name: str) -> dict[str, Any]:
        return {name: array_type(self.dtype)} | ({f"{name}_at": _OFFSETS} if self.ragged else {})

    def value(self, name: str, row: str) -> tuple[str, Any]:
        if self.ragged:
            return f"{name}[{name}_at[{row}]:{name}_at[{row} + 1]]", array_type(self.dtype)
        return f"{name}[np.uint64({row})]", array_type(self.dtype).dtype


class Author:
    """`call(role, {source: type})` gives a call's source and its type; `fail` makes an error."""

    def __init__(
        self,
        layout: Layout,
        columns: Sequence[Column],
        roles: Sequence[str],
        commutative: bool,
        call: Callable[[str, list[tuple[str, Any]]], tuple[str, Any]],
        fail: Callable[[str, str], CompileError],
    ) -> None:
        self._layout, self._columns, self._roles = layout, columns, roles
        self._commutative, self._call, self._fail = commutative, call, fail
        self._state = layout.numba_type()
        self.form: results.Form | None = None

    def fold_by(self) -> Lines:
        return _each_valid([*self._group(), *self._in_place("g", self._step("i"))])

    def fold_vectors_by(self) -> Lines:
        inner = self._in_place("(g * width + j)", self._step("i * width + j"))
        return _each(["g = np.int64(ids[i])", *_block("for j in range(width):", inner)])

    def fold_each(self) -> Lines:
        return _each_valid(self._in_place("i", self._step("i")))

    def fold_segments(self) -> Lines:
        return self._segments(self._step("i"))

    def scan_by(self) -> Lines:
        step = _block("if not len(valid) or valid[i]:", self._in_place("g", self._step("i")))
        read = f"a = {self._layout.read('states', 'g')}"
        return _each([*self._group(), *self._recording([read], step)])

    def scan_segments(self) -> Lines:
        return self._segments(self._step("i"), scanning=True)

    def tree(self) -> Lines:
        """states[block] = the block's values, reduced as `schedules.tree` would reduce them."""
        lanes, layout = BLOCK // _FUSED, self._layout
        if self._commutative:
            rows = [f"block * {BLOCK} + {k * lanes} + i" for k in range(_FUSED)]
            left, right = "i", "(i + count)"
        else:
            rows = [f"block * {BLOCK} + i * {_FUSED} + {k}" for k in range(_FUSED)]
            left, right = "(2 * i)", "(2 * i + 1)"
        fused = [line for k, row in enumerate(rows) for line in self._lift(row, f"s{k}")]
        names = [f"s{k}" for k in range(_FUSED)]
        while (half := len(names) // 2) > 0:
            sides = (names[:half], names[half:]) if self._commutative else (names[::2], names[1::2])
            for a, b in zip(*sides, strict=True):
                fused += [*self._combine(a, b), f"{a} = {layout.convert('r')}"]
            names = sides[0]
        later = self._combine(layout.read("work", left), layout.read("work", right))
        halving = _block("for i in range(count):", [*later, *layout.write("work", "i", "r")])
        return _block(
            "for block in range(n):",
            [
                *_block(f"for i in range({lanes}):", [*fused, *layout.write("work", "i", "s0")]),
                f"count = {lanes // 2}",
                *_block("while count:", [*halving, "count >>= 1"]),
                f"r = {layout.read('work', '0')}",
                *layout.write("states", "block", "r"),
            ],
        )

    def merge_by(self) -> Lines:
        merge = self._combine("a", self._layout.read("others", "i"))
        return _each([*self._group(), *self._in_place("g", merge)])

    def merge(self) -> Lines:
        return _each(self._in_place("i", self._combine("a", self._layout.read("others", "i"))))

    def finalize(self) -> Lines:
        value, type_ = "a", self._state
        if "finalize" in self._roles:
            value, type_ = self._call("finalize", [("a", self._state)])
        self.form = results.form_of(type_)
        if self.form is None:
            raise self._fail("finalize", f"no column can hold its result, {type_}")
        writer = results.Writer(self.form, "r")
        body = [f"a = {self._layout.read('states', 'i')}", f"r = {value}", *writer.body]
        return [*writer.setup, *_each(body), f"return {', '.join(writer.outputs)},"]

    def _segments(self, step: Lines, *, scanning: bool = False) -> Lines:
        """states[g] takes in the rows of segment g. Scalars stay in registers meanwhile."""
        read, write = (
            f"a = {self._layout.read('states', 'g')}",
            self._layout.write("states", "g", "a"),
        )
        if self._layout.has_arrays:  # carrying an array round a loop would count references to it
            step, write = [read, *step, *self._layout.write("states", "g", "r"), read], []
        else:
            step = [*step, f"a = {self._layout.convert('r')}"]

        def over_rows(body: Lines) -> Lines:
            rows = _block(
                "for i in range(offsets[g], offsets[g + 1]):",
                self._recording([], body) if scanning else body,
            )
            return _block("for g in range(n):", [read, *rows, *write])

        checked = over_rows(_block("if valid[i]:", step))
        return [*_block("if len(valid):", checked), *_block("else:", over_rows(step))]

    def _recording(self, read: Lines, step: Lines) -> Lines:
        """out[i] = the state `a`, before the step if `exclusive`, or else after it."""
        record = [*read, *self._layout.write("out", "i", "a")]
        return [*_block("if exclusive:", record), *step, *_block("if not exclusive:", record)]

    def _group(self) -> Lines:
        ahead = self._layout.start(f"np.int64(ids[np.uint64(i + {_LOOK_AHEAD})])")
        wanted = f"if len(states) > {_CACHED_BYTES} and i + {_LOOK_AHEAD} < n:"
        return [*_block(wanted, [f"prefetch(states, {ahead})"]), "g = np.int64(ids[i])"]

    def _in_place(self, index: str, compute: Lines) -> Lines:
        read, write = self._layout.read("states", index), self._layout.write("states", index, "r")
        return [f"a = {read}", *compute, *write]

    def _row(self, row: str) -> list[tuple[str, Any]]:
        return [column.value(f"x{k}", row) for k, column in enumerate(self._columns)]

    def _step(self, row: str) -> Lines:
        """r = the state `a` with the row folded in."""
        if "update" in self._roles:
            return [f"r = {self._state_call('update', [('a', self._state), *self._row(row)])}"]
        return [*self._lift(row, "b"), *self._combine("a", "b")]

    def _lift(self, row: str, name: str) -> Lines:
        values = self._row(row)
        if "lift" in self._roles:
            lifted = self._state_call("lift", values)
        elif "update" in self._roles:  # only the tree asks, and its states start as the identity
            blank = (self._layout.read("states", "block"), self._state)
            lifted = self._state_call("update", [blank, *values])
        else:
            lifted, kinds = ", ".join(source for source, _ in values), [kind for _, kind in values]
            type_ = kinds[0] if len(kinds) == 1 else types.BaseTuple.from_types(kinds)
            if reason := self._layout.mismatch(type_):
                raise self._fail("combine", f"with no lift a value is a state, but {reason}")
        return [f"v = {lifted}", f"{name} = {self._layout.convert('v')}"]

    def _combine(self, a: str, b: str) -> Lines:
        return [f"r = {self._state_call('combine', [(a, self._state), (b, self._state)])}"]

    def _state_call(self, role: str, arguments: list[tuple[str, Any]]) -> str:
        source, type_ = self._call(role, arguments)
        if reason := self._layout.mismatch(type_):
            raise self._fail(role, f"it returns {type_}, but {reason}")
        return source


def _block(header: str, body: Lines) -> Lines:
    return [header, *(f"    {line}" for line in body)]


def _each(body: Lines) -> Lines:
    return _block("for i in range(n):", body)


def _each_valid(body: Lines) -> Lines:
    checked = _each(_block("if valid[i]:", body))
    return [*_block("if len(valid):", checked), *_block("else:", _each(body))]
