"""A monoid as CUDA source: its Python functions translated, around the kernels of kernels.cuh.

The source comes in three units, so that all input types with the same states share two of them:

    states    `combine`, and the kernels that read states
    rows      `lift` or `update` too, and the kernels that read the input
    results   `finalize`
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mrframe.algebra.histogram import Histogram
from mrframe.algebra.monoid import ROLES, Monoid, function_name, split_partial
from mrframe.errors import CompileError, UsageError
from mrframe.kernels.compiling.capture import fingerprint
from mrframe.kernels.compiling.prelude import WRONG_SHAPE
from mrframe.kernels.compiling.state_layout import StateLayout, keeps_kind
from mrframe.kernels.compiling.tuples import leaves, like, map_leaves
from mrframe.kernels.cuda import translator
from mrframe.kernels.cuda.operations import for_each
from mrframe.kernels.cuda.units import MERGE, RUNS, TREE, Unit, entry, stored_type
from mrframe.kernels.cuda.values import (
    Array,
    Body,
    ConstantPool,
    Maybe,
    Number,
    Unsupported,
    Value,
    c_type,
    cast,
    described,
    literal,
)

# An input of `lift` is one of the columns, by its number, or else one of these.
POSITION, PRESENT = "position", "true"
Input = tuple[int | str, np.dtype[Any]]  # and the type that `lift` takes it as

_REMEMBERED = 512


@dataclass(frozen=True)
class ResultArray:
    """One array of a finalized result: a number for each state, or a row of `width` of them."""

    dtype: np.dtype[Any]
    width: int | None = None
    ragged: bool = False  # a second array has each row's length


class Program:
    """The CUDA source of one monoid over columns of given types, as three `Unit`s."""

    def __init__(
        self, monoid: Monoid, columns: Sequence[np.dtype[Any]], inputs: Sequence[Input]
    ) -> None:
        self.monoid, self._columns, self._inputs = monoid, columns, inputs
        if not monoid.compiled:
            advice = ": give it compiled=True" if type(monoid) is Monoid else " for this input"
            raise CompileError(f"{monoid} cannot run on a GPU, as it is not compiled{advice}")
        try:
            self.layout = StateLayout(monoid.identity)
            fields = "".join(map(self._field, self.layout.dtype.names or ()))
        except (CompileError, Unsupported) as error:
            raise CompileError(f"{monoid} cannot run on a GPU: {error}") from None
        size = self.layout.dtype.itemsize
        self._state = f'struct State {{{fields} }};\nstatic_assert(sizeof(State) == {size}, "");\n'

    @cached_property
    def states(self) -> Unit:
        constants = ConstantPool()
        text = self._monoid(constants) + entry("merge", MERGE)
        source = ("const State* states, ", "const States<Monoid> source{states}; ")
        return Unit.of(text + self._folds(*source), constants.data)

    @cached_property
    def rows(self) -> Unit:
        constants, numbers = ConstantPool(), range(len(self._columns))
        pointers = [f"const {stored_type(self._columns[k])}* x{k}" for k in numbers]
        members = "".join(f" {c_type(dtype)} v{k};" for k, (_, dtype) in enumerate(self._inputs))
        loads = ", ".join(
            f"{c_type(dtype)}({f'x{source}[index]' if isinstance(source, int) else source})"
            for source, dtype in self._inputs
        )
        text = f"{self._monoid(constants)}struct Rows {{\n  struct Row {{{members} }};\n"
        text += "".join(f"  {pointer};\n" for pointer in pointers)
        text += f"  INLINE Row load(i64 index, i64 position) const {{ return {{{loads}}}; }}\n"
        text += self._function(constants, "fold(State& a, const Row& x, Context cx)", self._fold)
        if not self.layout.has_arrays:
            text += self._function(
                constants, "lift(State& a, const Row& x, Context cx)", self._lift
            )
        source = (
            "".join(f"{pointer}, " for pointer in pointers),
            f"const Rows source{{{', '.join(f'x{k}' for k in numbers)}}}; ",
        )
        kernels = self._folds(*source)
        if self.counts_bins:
            signature = "count(Counters bins, const Row& x, Context cx)"
            text += self._function(constants, signature, self._count)
            counting = (
                f"count_bins<{len(self.monoid.identity)}>(source, valid, length, counts, cx);"
            )
            kernels += entry(
                "bins", ("const bool* valid, i64 length, u64* counts", counting), *source
            )
        return Unit.of(f"{text}}};\n{kernels}", constants.data)

    @cached_property
    def results(self) -> tuple[Unit, Any]:
        """The unit, and the result with an `ResultArray` for each number or array in it."""
        body, outputs = Body(ConstantPool()), list[str]()
        value = self._read(body, "a")
        if self.monoid.finalize is not None:
            value = self._call(body, "finalize", value)
        try:
            form = self._store(body, value, "true", outputs)
        except Unsupported as error:
            raise self._error("finalize", error) from None
        names = "".join(f", out{k}" for k in range(len(outputs)))
        pointers = "".join(f", {pointer} out{k}" for k, pointer in enumerate(outputs))
        function = body.text(f"store(State& a, i64 index{pointers}, Context cx)")
        kernel = (
            f"i64 count, State* states{pointers}",
            "const i64 i = thread_index(); "
            f"if (i < count) Results::store(states[i], i{names}, cx);",
        )
        text = f"{self._state}struct Results {{\n{function}}};\n{entry('finalize', kernel)}"
        return Unit.of(text, body.constants.data), form

    @property
    def counts_bins(self) -> bool:
        """Whether `update` does nothing to the state but add to its counts."""
        return isinstance(self.monoid, Histogram)

    def _field(self, name: str) -> str:
        field = self.layout.dtype[name]
        if field.ndim > 1:
            raise Unsupported("arrays on a GPU must be one-dimensional")
        return f" {c_type(field.base)} {name}{''.join(f'[{n}]' for n in field.shape)};"

    def _folds(self, parameters: str, source: str) -> str:
        tree = "" if self.layout.has_arrays else entry("tree", TREE, parameters, source)
        return tree + entry("runs", RUNS, parameters, source)

    def _monoid(self, constants: ConstantPool) -> str:
        return (
            f"{self._state}using Whole = State;\nstruct Monoid {{\n  using State = Whole;\n"
            f"  static constexpr bool commutative = {str(bool(self.monoid.commutative)).lower()};\n"
            + self._function(constants, "clear(State& a, Context cx)", self._clear)
            + self._function(
                constants, "combine(State& a, const State& b, Context cx)", self._merge
            )
            + "};\n"
        )

    def _function(
        self, constants: ConstantPool, signature: str, write: Callable[[Body], None]
    ) -> str:
        write(body := Body(constants))
        return body.text(signature)

    # The functions. Each leaves its result in the state `a`.

    def _clear(self, body: Body) -> None:
        for place, leaf in zip(_flat(self._fields("a")), _flat(self.monoid.identity), strict=True):
            if isinstance(place, Number):
                body.lines.append(f"{place.code} = {literal(leaf).code};")
            else:
                uniform = leaf.tobytes() == leaf[:1].tobytes() * len(leaf)
                item = literal(leaf[0]).code if uniform else f"{body.of(leaf).code}[i]"
                body.lines.append(for_each(place, f"{place.code}[i] = {item};"))

    def _merge(self, body: Body) -> None:
        result = self._call(body, "combine", self._read(body, "a"), self._read(body, "b"))
        self._write(body, "combine", result)

    def _fold(self, body: Body) -> None:
        if self.monoid.update is not None:
            result = self._call(body, "update", self._read(body, "a"), *self._row())
            self._write(body, "update", result)
        elif (lifted := self._lifted(body)) is not None:
            self._write(body, "combine", self._call(body, "combine", self._read(body, "a"), lifted))

    def _lift(self, body: Body) -> None:
        """`a` starts as the identity."""
        if self.monoid.lift is None and self.monoid.update is not None:
            self._fold(body)
        else:
            self._write(body, "lift", self._lifted(body))

    def _count(self, body: Body) -> None:
        state = self._fields("a")
        bins = Array(state.dtype, "bins", state.size, state.capacity, counters=True)
        self._call(body, "update", bins, *self._row())

    def _row(self) -> list[Number]:
        return [Number(dtype, f"x.v{k}") for k, (_, dtype) in enumerate(self._inputs)]

    def _lifted(self, body: Body) -> Value:
        row = self._row()
        if self.monoid.lift is not None:
            return self._conformed("lift", self._call(body, "lift", *row))
        return self._conformed("lift", row[0] if len(row) == 1 else tuple(row))

    # States

    def _fields(self, state: str) -> Value:
        """The places in a C++ state, shaped as the identity is."""

        def place(name: str) -> Number | Array:
            field, code = self.layout.dtype[name], f"{state}.{name}"
            if not field.shape:
                return Number(field, code)
            pointer, (size,) = f"(({c_type(field.base)}*){code})", field.shape
            return Array(field.base, pointer, literal(size), size)

        return self.layout.shaped(place)

    def _read(self, body: Body, state: str) -> Value:
        return map_leaves(
            lambda place: body.let(place.dtype, place.code) if isinstance(place, Number) else place,
            self._fields(state),
        )

    def _conformed(self, role: str, value: Value) -> Value:
        """`value`, its numbers of the state's types, unless that would change their kind."""

        def conform(place: Value, given: Value) -> Value:
            if isinstance(place, tuple) and isinstance(given, tuple) and len(place) == len(given):
                return like(place, list(map(conform, place, given)))
            alike = type(place) is type(given) and not isinstance(place, tuple)
            if alike and keeps_kind(given.dtype, place.dtype):
                return cast(given, place.dtype) if isinstance(place, Number) else given
            reason = f"the identity has {described(place)} where it gives {described(given)}"
            raise self._error(role, Unsupported(reason))

        return None if value is None else conform(self._fields("a"), value)

    def _write(self, body: Body, role: str, value: Value) -> None:
        if value is None:  # the function always raises
            return
        places = _flat(self._fields("a"))
        for place, leaf in zip(places, _flat(self._conformed(role, value)), strict=True):
            if isinstance(place, Number):
                body.lines.append(f"{place.code} = {leaf.code};")
            elif leaf != place:
                if leaf.size != place.size:
                    unequal = f"{leaf.size.code} != {place.size.code}"
                    body.fail(ValueError, WRONG_SHAPE, when=unequal)
                moved = f"(void*){leaf.code} != {place.code}"
                if sum(isinstance(other, Array) for other in places) > 1:
                    inside = f"{moved} && u64((u8*){leaf.code} - (u8*)&a) < sizeof a"
                    body.fail(UsageError, "on a GPU, a state's arrays cannot swap", when=inside)
                copy = for_each(place, f"{place.code}[i] = {leaf.code}[i];")
                body.lines.append(f"if ({moved}) {copy}")

    def _store(self, body: Body, value: Value, present: str, outputs: list[str]) -> Any:
        """Write a result to new outputs. A null is NaN, which only a float has."""
        if isinstance(value, tuple):
            return like(value, [self._store(body, item, present, outputs) for item in value])
        if isinstance(value, Maybe):
            return self._store(body, value.value, f"{present} && {value.present.code}", outputs)
        if not isinstance(value, Number | Array):
            raise Unsupported("its result is not made of numbers")
        out = f"out{len(outputs)}"
        outputs.append(f"{c_type(value.dtype)}*")
        if isinstance(value, Number) and value.dtype.kind == "f":
            body.lines.append(f"{out}[index] = {present} ? {value.code} : not_a_number();")
            return ResultArray(value.dtype)
        if present != "true":
            null = f"a result is null, which a GPU's array of {value.dtype} cannot hold"
            body.fail(UsageError, null, when=f"!({present})")
        if isinstance(value, Number):
            body.lines.append(f"{out}[index] = {value.code};")
            return ResultArray(value.dtype)
        body.lines.append(
            for_each(value, f"{out}[index * {value.capacity} + i] = {value.code}[i];")
        )
        if ragged := value.size.known != value.capacity:
            self._store(body, value.size, "true", outputs)
        return ResultArray(value.dtype, value.capacity, ragged)

    def _call(self, body: Body, role: str, *arguments: Value) -> Value:
        try:
            return translator.call(body, getattr(self.monoid, role), arguments)
        except Unsupported as error:
            raise self._error(role, error) from None

    def _error(self, role: str, error: Unsupported) -> CompileError:
        name = function_name(getattr(self.monoid, role) or self.monoid.combine)
        reason = ", at ".join(error.args)
        return CompileError(f"cannot run {name}, the {role} of {self.monoid}, on a GPU: {reason}")


def program_of(
    monoid: Monoid, columns: Sequence[np.dtype[Any]], inputs: Sequence[Input]
) -> Program:
    """A monoid's `Program`, cached by definition. Raises if it cannot be translated."""
    functions = [split_partial(getattr(monoid, role)) for role in ROLES]
    parts = [(function, args, [*keywords.items()]) for function, args, keywords in functions]
    key = fingerprint((repr(monoid), monoid.identity, monoid.commutative, parts, columns, inputs))
    if not monoid.compiled or (program := _programs.get(key)) is None:
        program = Program(monoid, columns, inputs)
        program.rows  # noqa: B018
        if len(_programs) >= _REMEMBERED:
            _programs.clear()
        _programs[key] = program
    return program


_programs: dict[str, Program] = {}


def _flat(nest: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(nest)]
