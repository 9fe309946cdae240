"""The loops over records that users' functions are inlined into. Like the library, they are only
translated. Each goes from the register `row` to `stop`, and has a function to recover with.
"""

from typing import Any

import numpy as np

from mrframe.compiler import library
from mrframe.compiler.intrinsics import (
    R,
    copy,
    form,
    hand_over,
    load,
    out_of_room,
    prefetch,
    read,
    require,
    word,
    write,
)
from mrframe.compiler.layout import VACANT, RecordLayout, load_record, store_record
from mrframe.compiler.library import keys
from mrframe.compiler.values import WORD, Column, Row

FUEL = 1 << 32  # turns of loops for one record: some seconds
MAX_WORK = 1 << 26  # and for one call, during which Ctrl-C waits
PREFETCHED = 24  # rows ahead

Steps = tuple[tuple[str, Any], ...]  # each a method of Records, and its function
Source = Column | tuple[Column, ...] | RecordLayout


def map_records(source: Source, steps: Steps, results: RecordLayout) -> None:
    """Write each record's results at `out`. One that bails out leaves a vacant place instead."""
    while R.row < R.stop and R.work < MAX_WORK:
        R.first_out, R.fuel, R.guessed = R.out, FUEL, 0
        copy(R.saved_counters, R.counters, R.counter_bytes)
        _apply(steps, _record(source), results)
        require(R.guessed == 0)
        R.row, R.work = R.row + 1, R.work + FUEL - R.fuel


def leave_vacant() -> bool:
    R.out = R.first_out
    copy(R.counters, R.saved_counters, R.counter_bytes)
    if R.full or R.out == R.last_out:
        return False
    write(R.out, (VACANT, R.row))
    R.out, R.row, R.vacant = R.out + R.out_stride, R.row + 1, R.vacant + 1
    R.work += 0 if R.guessed else FUEL - R.fuel
    return True


def _record(source: Any) -> Any:
    if form(source) is RecordLayout:
        return load_record(source, R.records + R.row * R.stride)
    return Row(source, R.row) if form(source) is tuple else library.dicts.field(source, R.row)


def _apply(steps: Steps, record: Any, results: RecordLayout) -> None:
    if not steps:
        if R.out == R.last_out:
            out_of_room()
        store_record(results, R.out, record)
        R.out += R.out_stride
        return
    hand_over(record, library.regex.Match)
    (verb, function), rest = steps[0], steps[1:]
    if verb == "map":
        _apply(rest, function(record), results)
    elif verb == "map_values":
        key, value = _pair(record)
        _apply(rest, (key, function(value)), results)
    elif verb == "flat_map":
        for result in function(record):
            _apply(rest, result, results)
    elif function(record):
        _apply(rest, record, results)


def _pair(record: Any) -> tuple[Any, Any]:
    require(type(record) is tuple and len(record) == 2)
    return record


def encode_keys(pairs: RecordLayout) -> None:
    """Write the pairs' keys to the arena, and the offset at which each ends."""
    while R.row < R.stop:
        keys.encode(_pair(_record(pairs))[0])
        _end_key()


def take_given_key() -> bool:
    """For a record that only Python can read, the caller has encoded the key."""
    if R.full or R.end - R.top < word(R.given + WORD):
        R.full = 1
        return False
    address, size = read((int, int), R.given)
    copy(R.top, address, size)
    R.top, R.given = R.top + size, R.given + 2 * WORD
    _end_key()
    return True


def _end_key() -> None:
    R.row += 1
    write(R.offsets + WORD * R.row, R.top - R.data)


def find_partitions() -> None:
    while R.row < R.stop:
        start, stop = read((int, int), R.offsets + WORD * R.row)
        partition = keys.partition_of(R.data + start, R.data + stop, R.partitions)
        write(R.out + WORD * R.row, partition)
        R.row += 1


def fold(records: RecordLayout, states: RecordLayout, first: Any, step: Any, keyed: bool) -> None:
    """Fold each pair's value into the state that its id says. A state is a pair too."""
    while R.row < R.stop:
        R.state, R.fuel = _state_of(R.row) if keyed else R.states, FUEL
        if keyed and R.row + PREFETCHED < R.stop:
            prefetch(_state_of(R.row + PREFETCHED))
        if word(R.state) == VACANT:
            key, value = _pair(_record(records)) if keyed else (None, _record(records))
            store_record(states, R.state, (keys.canonical(key), first(value)))
        else:
            value = _pair(_record(records))[1] if keyed else _record(records)
            key, state = load_record(states, R.state)
            store_record(states, R.state, (key, step(state, value)))
        R.row += 1


def _state_of(row: int) -> int:
    return R.states + R.state_stride * load(np.int32, R.ids + 4 * row)


def defer() -> bool:
    """List the row, and invert its state's tag, so that the key's later rows are listed too."""
    if word(R.state) >= 0:
        write(R.state, -1 - word(R.state))
    write(R.deferred + WORD * R.count, R.row)
    R.row, R.count = R.row + 1, R.count + 1
    return True
