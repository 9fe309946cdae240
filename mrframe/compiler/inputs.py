"""A batch as the input of compiled code: a Frame's columns, or packed records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import is_number
from mrframe.compiler.emitter import BLOCK
from mrframe.compiler.gathering import padded
from mrframe.compiler.intrinsics import register_name
from mrframe.compiler.packed import Packed, Words
from mrframe.compiler.program import NativeProgram
from mrframe.compiler.values import Column, Shape
from mrframe.kernels import columns
from mrframe.kernels.python_values import to_python

# What a program is specialised to: one column, a row's columns, or in a list, packed shapes.
Types = Column | tuple[Column, ...] | list[Shape]


class Input(ABC):
    """Some records, which both compiled code and the interpreter can read."""

    types: Types
    size: int  # how many there are

    @abstractmethod
    def registers(self, program: NativeProgram) -> dict[str, Any]:
        """The arrays that the program reads."""

    @abstractmethod
    def objects(self, source: Any, rows: Words) -> list[Any]:
        """What its opaque values stand for."""

    @abstractmethod
    def records(self, rows: Words) -> list[Any]:
        """Those records, for the interpreter."""


def column_for(name: str, type_: pa.DataType, nullable: bool = False) -> Column:
    type_ = columns.decoded(type_)
    form: Any = None if pa.types.is_null(type_) else str if columns.is_text(type_) else object
    if is_number(type_):
        form = columns.dtype_of(type_)
    return Column(name, form, nullable, f"the column {name!r} of {type_}")


class ColumnInput(Input):
    """One column of a batch or, if that is None, its rows. `convert` makes them Python's."""

    def __init__(
        self, batch: pa.RecordBatch, column: str | None, convert: Callable[[pa.RecordBatch], Any]
    ) -> None:
        self._batch, self._convert, self.size = batch, convert, batch.num_rows
        self._arrays = {
            name: _readable(batch.column(name))
            for name in (batch.schema.names if column is None else [column])
        }
        found = [column_for(n, a.type, len(_validity(a)) > 0) for n, a in self._arrays.items()]
        self.types = tuple(found) if column is None else found[0]

    def widen(self, earlier: Types) -> None:
        """A column that has had nulls stays nullable, so that few programs are compiled."""
        if isinstance(self.types, Column):
            self.types = earlier if earlier == replace(self.types, nullable=True) else self.types
        elif isinstance(earlier, tuple):
            nullable = (replace(column, nullable=True) for column in self.types)
            self.types = tuple(
                n if n in earlier else c for c, n in zip(self.types, nullable, strict=True)
            )

    def registers(self, program: NativeProgram) -> dict[str, Any]:
        registers = {}
        for number, column in enumerate(program.needs(Column)):
            for part, array in _buffers(self._arrays[column.name], column).items():
                registers[register_name(part, number)] = array
        return registers

    def objects(self, source: str | None, rows: Words) -> list[Any]:
        if source is None:
            return self.records(rows)
        return to_python(self._arrays[source].take(columns.from_numpy(rows)))

    def records(self, rows: Words) -> list[Any]:
        if not self._batch.num_columns:
            return [{} for _ in rows]
        return list(self._convert(self._batch.take(columns.from_numpy(rows))))


def _validity(array: pa.Array) -> NDArray[np.bool_]:
    """Empty if it has no nulls. A union's or a run's are not in a bitmap of its own."""
    if pa.types.is_union(array.type) or pa.types.is_run_end_encoded(array.type):
        return np.array([value is not None for value in array.to_pylist()])
    return columns.validity([array])


def _readable(array: pa.Array) -> pa.Array:
    """Only a dictionary of text with no nulls in it stays encoded."""
    if not pa.types.is_dictionary(array.type):
        type_ = columns.decoded(array.type)
        return columns.cast(array, type_) if columns.is_text(type_) or is_number(type_) else array
    if columns.is_text(array.type.value_type) and not array.dictionary.null_count:
        return array
    return columns.cast(array, columns.decoded(array.type))


def _buffers(array: pa.Array, column: Column) -> dict[str, Any]:
    buffers = {}
    if column.nullable:
        buffers["valid"] = valid if len(valid := _validity(array)) else np.ones(len(array), bool)
    if column.form is str:
        if pa.types.is_dictionary(array.type):
            buffers["picks"] = columns.values(array.indices).astype(np.int32, copy=False)
            array = array.dictionary
        data, offsets = columns.spans(array)
        # Text that is not UTF-8 must not lead a search for a character's start out of the buffer.
        if len(data) < offsets[-1] + BLOCK or data[0] & 0xC0 == 0x80:
            data, offsets = padded(data[offsets[0] : offsets[-1]]), offsets - offsets[0]
        buffers["values"], buffers["offsets"] = data, offsets
    elif isinstance(column.form, np.dtype):
        buffers["values"] = columns.values(array)
    return buffers


class PackedInput(Input):
    """Packed records, and the Python objects that they were made of, if they were."""

    def __init__(self, packed: Packed, originals: Sequence[Any] | None = None) -> None:
        self._packed, self._originals = packed, originals
        self.types, self.size = list(packed.shapes), len(packed)

    def registers(self, program: NativeProgram) -> dict[str, Any]:
        packed = self._packed
        return {"records": packed.words, "stride": packed.stride, "buffers": packed.buffers}

    def objects(self, source: Any, rows: Words) -> list[Any]:
        assert self._packed.sources is not None
        return self._packed.sources(source, rows)

    def records(self, rows: Words) -> list[Any]:
        if self._originals is None:
            return self._packed.take(rows).to_list()
        return [self._originals[row] for row in rows.tolist()]
