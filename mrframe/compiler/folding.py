"""The compiled combiner of Records: it folds packed pairs into a packed state for each key."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.compiler import loops
from mrframe.compiler.gathering import buffer, padded
from mrframe.compiler.layout import FIRST_TAG, VACANT, RecordLayout
from mrframe.compiler.library.counters import CounterName
from mrframe.compiler.packed import Packed
from mrframe.compiler.program import NativeProgram, address_of, cached
from mrframe.compiler.tapes import Query
from mrframe.compiler.values import Display, List, NotCompilable, Opaque, Row, Shape, leaves, within
from mrframe.kernels import columns, record_keys

ARENA_BYTES = 1 << 22
KEY_BYTES = 32  # a first guess
SPARE_BYTES, SPARE_OBJECTS = 1 << 24, 1 << 12  # that no state needs may be kept for a while

Encoded = tuple[NDArray[np.uint8], NDArray[np.int64]]  # keys end to end, and their offsets


@dataclass(frozen=True)
class Fold:
    """From a first value to a state, and from a state and a value to the next."""

    first: Callable[[Any], Any]
    step: Callable[[Any, Any], Any]
    fingerprint: Hashable
    keyed: bool

    def translated(
        self, records: list[Shape], states: list[Shape]
    ) -> tuple[NativeProgram, list[Shape]]:
        """The loop, and the shapes of its states, which start with those given."""

        def translate() -> tuple[NativeProgram, list[Shape]]:
            layout, known = RecordLayout(states), -1
            while known < len(layout.shapes):  # a step may make a state of a new shape
                known = len(layout.shapes)
                arguments = RecordLayout(records), layout, self.first, self.step, self.keyed
                program = NativeProgram(loops.fold, *arguments, recover=loops.defer)
                _require_plain(layout.shapes)
            if any(map(program.needs, (Query, CounterName))):
                raise NotCompilable("it uses re or increment, as only a mapper can when compiled")
            if self.keyed:
                _encoder(records)
            return program, layout.shapes

        return cached(
            (Fold, self.fingerprint, self.keyed, tuple(records), tuple(states)), translate
        )


def _require_plain(shapes: list[Shape]) -> None:
    parts = list(within(tuple(shapes)))
    if len({len(part.items) for part in parts if isinstance(part, Display)}) > 1:
        raise NotCompilable("its states hold lists of several lengths")
    for part in parts:
        if isinstance(part, List | Opaque | Row):
            what = getattr(
                part, "description", "a whole row" if isinstance(part, Row) else "a list"
            )
            raise NotCompilable(f"its keys or its states hold {what}")


class States:
    """A (key, state) pair for each id, in order of first appearance."""

    def __init__(self, fold: Fold) -> None:
        self._fold, self._all, self.count = fold, Packed.blank([], 0), 0
        self._programs: dict[tuple[Shape, ...], NativeProgram] = {}
        self._borrowed = self._owned = 0  # bytes of other batches that it holds, and its own
        self._holds_text = False

    @property
    def pairs(self) -> Packed:
        return self._all.take(slice(self.count))

    @property
    def nbytes(self) -> int:
        return self.count * self._all.stride + self._owned

    def prepare(self, records: Packed) -> NativeProgram:
        """Raises `NotCompilable` if records of those shapes cannot be folded compiled."""
        if (key := tuple(records.shapes)) not in self._programs:
            program, shapes = self._fold.translated(list(key), list(self._all.shapes))
            if shapes != self._all.shapes:
                self._programs.clear()
                self._resize(shapes, len(self._all))
            self._programs[key] = program
        return self._programs[key]

    def fold(
        self,
        records: Packed,
        ids: NDArray[np.int32],
        count: int,
        interpret: Callable[[list[int], list[Any], dict[int, Any]], None],
    ) -> int:
        """Fold them in, and return how many were left to `interpret`.

        That gets their ids, the records, and the pairs to update by id: None for a new key.
        """
        program, known = self.prepare(records), self.count
        if count > len(self._all):
            self._resize(self._all.shapes, 2 * count)
        states, self.count = self._all, count
        states.words[known:count, 0] = VACANT
        deferred, arena = columns.allocate(len(records), np.int64), buffer(ARENA_BYTES)
        after = program.run(
            {"records": records.words, "stride": records.stride, "stop": len(records), "ids": ids}
            | {"states": states.words, "state_stride": states.stride, "deferred": deferred}
            | {"top": arena, "end": address_of(arena) + len(arena)}
        )
        if len(rows := deferred[: after["count"]]):
            held = np.unique(ids[rows])
            states.words[held, 0] = ~states.words[held, 0]
            pairs = dict(zip(held.tolist(), states.take(held).to_list(), strict=True))
            interpret(ids[rows].tolist(), records.take(rows).to_list(), pairs)
            states.put(held, list(pairs.values()))
        self._keep(known, [records.buffers, arena, program])
        return len(rows)

    def _keep(self, known: int, borrowed: list[Any]) -> None:
        """New keys' texts are copied. A state's may be replaced soon, so they are copied seldom."""
        states = self._all
        if self._holds_text:
            states.buffers.append(borrowed)
            self._borrowed += 2 * ARENA_BYTES
        elif known < self.count:
            copies = states.take(slice(known, self.count)).own()
            states.buffers += copies
            self._owned += sum(map(len, copies))
        if (
            self._borrowed > self._owned + SPARE_BYTES
            or len(states.objects) > self.count + SPARE_OBJECTS
        ):
            (pairs := self.pairs).detach()
            self._all = replace(pairs, words=states.words)
            self._borrowed, self._owned = 0, sum(map(len, pairs.buffers))

    def _resize(self, shapes: Any, room: int) -> None:
        words, old = Packed.blank(shapes, room).words, self._all.words[: self.count]
        words[: self.count, : old.shape[1]] = old
        self._all = replace(self._all, shapes=shapes, words=words)
        self._holds_text = any(leaf is str for _, state in shapes for leaf in leaves(state))


def _encoder(shapes: Any) -> NativeProgram:
    def translate() -> NativeProgram:
        return NativeProgram(loops.encode_keys, RecordLayout(shapes), recover=loops.take_given_key)

    return cached((loops.encode_keys, tuple(shapes)), translate)


def encoded_keys(pairs: Packed, key_of: Callable[[Any], Any]) -> Encoded:
    """`key_of` takes the key from a record that compiled code does not see as a pair."""
    tags = [FIRST_TAG + n for n, s in enumerate(pairs.shapes) if type(s) is tuple and len(s) == 2]
    given = np.zeros((1, 2), np.int64)
    if pairs.objects or len(tags) < len(pairs.shapes):
        others = pairs.take(np.flatnonzero(~np.isin(pairs.words[:, 0], tags)))
        codes = [record_keys.encode(key_of(record)) for record in others]
        sizes, text = np.array([*map(len, codes), 0]), padded(b"".join(codes))
        given = np.stack([np.cumsum(sizes) - sizes + address_of(text), sizes], axis=1)
    offsets, size = columns.allocate(len(pairs) + 1, np.int64), KEY_BYTES * (len(pairs) + 1)
    offsets[0] = 0
    while True:
        data = buffer(size)
        after = _encoder(pairs.shapes).run(
            {"records": pairs.words, "stride": pairs.stride, "stop": len(pairs), "given": given}
            | {"data": data, "top": data, "end": address_of(data) + size, "offsets": offsets}
        )
        if after["row"] == len(pairs):
            return data, offsets
        size *= 4


def partitions_of(keys: Encoded, partitions: int) -> NDArray[np.int64]:
    program = cached(loops.find_partitions, lambda: NativeProgram(loops.find_partitions))
    found = np.empty(len(keys[1]) - 1, np.int64)
    program.run(
        {"data": keys[0], "offsets": keys[1], "stop": len(found)}
        | {"partitions": partitions, "out": found}
    )
    return found
