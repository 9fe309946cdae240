"""How a compiled monoid's state lies in memory, and the source code that reads and writes it.

A state is a number, an array or a tuple of those. Its *leaves* are the fields of one NumPy record,
scalars first. Only scalars' offsets are compiled in; arrays' offsets and shapes are passed at run
time, as the `geometry`, so that histograms of 10 and of 100 bins share their machine code.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from mrframe.errors import CompileError
from mrframe.kernels.jit import array_type

Path = tuple[int, ...]  # the indices that lead from a state to one of its leaves
States = NDArray[Any]

_WIDENING = "biufc"  # a value converts to a leaf of its own kind or of a later one


class Layout:
    def __init__(self, identity: Any) -> None:
        self.identity = identity
        leaves = dict(_leaves(identity))
        self._scalars = {path: leaf for path, leaf in leaves.items() if not leaf.ndim}
        self._arrays = {path: leaf for path, leaf in leaves.items() if leaf.ndim}
        self._leaves = self._scalars | self._arrays
        fields = [(_field(path), leaf.dtype, leaf.shape) for path, leaf in self._leaves.items()]
        self.dtype = np.dtype(fields, align=True)
        self._blank = np.zeros(1, self.dtype)
        for path, leaf in leaves.items():
            self._blank[_field(path)] = leaf
        self.has_arrays = bool(self._arrays)
        self.classes: dict[str, type] = {}  # the named tuples that generated code constructs
        self._assemble(lambda path: "", self._tuple_source)
        geometry, self._places = [self.dtype.itemsize], {}
        for path, leaf in self._arrays.items():
            self._places[path] = len(geometry)
            geometry += [self._offset(path), *leaf.shape]
        self.geometry = tuple(geometry)

    def fill(self, states: States) -> None:
        """Set every state to the identity."""
        blank = self._blank.view(np.uint8)
        states.view(np.uint8).reshape(-1, len(blank))[:] = blank if blank.any() else 0

    def unpack(self, record: np.void) -> Any:
        """One state, as the Python value that the monoid's functions take."""

        def leaf(path: Path) -> Any:
            value = record[_field(path)]
            return value.copy() if path in self._arrays else value.item()

        return self._assemble(leaf, lambda like, path, items: _tuple_like(like, items))

    def numba_type(self) -> Any:
        def leaf(path: Path) -> Any:
            value = self._leaves[path]
            if value.ndim:
                return array_type(value.dtype, value.ndim, writable=True)
            return numba.from_dtype(value.dtype)

        return self._assemble(
            leaf, lambda like, path, items: types.BaseTuple.from_types(items, type(like))
        )

    def mismatch(self, given: Any) -> str | None:
        """Why a value of the Numba type `given` cannot be a state without loss, if it cannot."""
        return _mismatch(self.numba_type(), given, "the state")

    def read(self, states: str, index: str) -> str:
        """An expression for `states[index]`, whose arrays are views."""
        return self._assemble(lambda path: self._leaf(states, index, path), self._tuple_source)  # type: ignore[no-any-return]

    def convert(self, value: str) -> str:
        """An expression for the variable `value`, with exactly the state's type."""

        def leaf(path: Path) -> str:
            item, dtype = value + _subscripts(path), self._type_source(path)
            if path in self._arrays:
                return f"conformed({item}, {dtype}, {self._shape(path)})"
            return f"{dtype}({item})"

        return self._assemble(leaf, self._tuple_source)  # type: ignore[no-any-return]

    def write(self, states: str, index: str, value: str) -> list[str]:
        """Statements for `states[index] = value`."""
        lines = []
        for path in self._arrays:
            view, item = self._leaf(states, index, path), value + _subscripts(path)
            # One leaf's new value may be a view of another, which is about to be overwritten.
            source = f"detached({view}, {item})" if len(self._arrays) > 1 else item
            lines.append(f"{_field(path)} = {source}")
        for path in self._arrays:
            lines.append(f"assign({self._leaf(states, index, path)}, {_field(path)})")
        for path in self._scalars:
            place = f"{states}, {self.start(index)} + {self._offset(path)}"
            lines.append(f"store({place}, {self._type_source(path)}, {value}{_subscripts(path)})")
        return lines

    def _leaf(self, states: str, index: str, path: Path) -> str:
        start, dtype = self.start(index), self._type_source(path)
        if path in self._scalars:
            return f"load({states}, {start} + {self._offset(path)}, {dtype})"
        pointer = f"pointer_to({states}, {start} + geometry[{self._places[path]}])"
        return f"carray({pointer}, {self._shape(path)}, {dtype})"

    def start(self, index: str) -> str:
        """An expression for the byte at which a state starts."""
        return f"{index} * {'geometry[0]' if self._arrays else self.dtype.itemsize}"

    def _shape(self, path: Path) -> str:
        first = self._places[path] + 1
        return f"geometry[{first}:{first + self._arrays[path].ndim}]"

    def _offset(self, path: Path) -> int:
        assert self.dtype.fields is not None
        return int(self.dtype.fields[_field(path)][1])

    def _type_source(self, path: Path) -> str:
        return f"np.{self._leaves[path].dtype.name.replace('bool', 'bool_')}"

    def _tuple_source(self, like: tuple[Any, ...], path: Path, items: list[str]) -> str:
        name = ""
        if hasattr(like, "_fields"):
            name = _field(path).capitalize()
            self.classes[name] = type(like)
        return f"{name}({', '.join(items)},)"

    def _assemble(self, leaf: Callable[[Path], Any], node: Callable[..., Any]) -> Any:
        """Rebuild the identity's nest of tuples from the bottom up."""

        def build(like: Any, path: Path) -> Any:
            if not isinstance(like, tuple):
                return leaf(path)
            return node(like, path, [build(item, (*path, i)) for i, item in enumerate(like)])

        return build(self.identity, ())


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, NDArray[Any]]]:
    if isinstance(value, tuple) and value:
        for i, item in enumerate(value):
            yield from _leaves(item, (*path, i))
        return
    if isinstance(value, int | float | complex | np.generic | np.ndarray):
        leaf = np.asarray(value)
        if leaf.dtype.kind in _WIDENING and leaf.dtype != np.float16 and leaf.size:
            yield path, leaf
            return
    raise CompileError(
        f"a compiled state is a number, a NumPy array of numbers or a tuple of those, not {value!r}"
    )


def _mismatch(wanted: Any, given: Any, where: str) -> str | None:
    given = types.unliteral(given)
    if isinstance(wanted, types.BaseTuple):
        if isinstance(given, types.BaseTuple) and len(given) == len(wanted):
            pairs = enumerate(zip(wanted, given, strict=True))
            reasons = (_mismatch(a, b, f"item {i} of {where}") for i, (a, b) in pairs)
            return next(filter(None, reasons), None)
        return f"{where} is a tuple of {len(wanted)}, not {given}"
    if isinstance(wanted, types.Array):
        if isinstance(given, types.Array) and given.ndim == wanted.ndim:
            return _mismatch(wanted.dtype, given.dtype, f"each element of {where}")
        return f"{where} is a {wanted.ndim}-dimensional array, not {given}"
    if isinstance(given, types.Number | types.Boolean):
        ours, theirs = (np.dtype(str(type_)).kind.replace("u", "i") for type_ in (wanted, given))
        if _WIDENING.index(theirs) <= _WIDENING.index(ours):
            return None
    return f"the identity makes {where} {wanted}, which cannot hold {given}"


def _tuple_like(like: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


def _field(path: Path) -> str:
    return "_".join(["leaf", *map(str, path)])


def _subscripts(path: Path) -> str:
    return "".join(f"[{i}]" for i in path)
