"""Run a chain of map functions, compiled, over a batch."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mrframe.compiler import loops
from mrframe.compiler.gathering import buffer
from mrframe.compiler.inputs import Input, Types
from mrframe.compiler.layout import RecordLayout, width_for
from mrframe.compiler.library.counters import COUNTER_WORDS, CounterName
from mrframe.compiler.library.regex import GroupRead
from mrframe.compiler.packed import Packed, blank_words
from mrframe.compiler.program import NativeProgram, address_of, cached
from mrframe.compiler.tapes import Query, Tape
from mrframe.compiler.values import WORD, Shape

# For one call of a program: few enough to stay in cache, and enough to be worth the call.
RESULTS, RESULT_WORDS, ARENA_BYTES = 1 << 16, 1 << 19, 1 << 21
MAX_GROWTH = 16  # of both, for one large record; a larger one is left to the interpreter


@dataclass(frozen=True)
class Chain:
    """Map functions as one program, for records of certain types."""

    program: NativeProgram
    shapes: list[Shape]  # of its results
    width: int  # the words that each takes


class Piece(NamedTuple):
    """The results of the rows from `start` to `stop`. A row that bailed out has a vacant place."""

    results: Packed
    start: int
    stop: int
    vacant: int  # how many did
    counters: dict[str, int]  # what the others added


def chain_for(steps: loops.Steps, fingerprint: Hashable, types: Types) -> Chain:
    """Raises `NotCompilable` if it cannot be compiled."""

    def translate() -> Chain:
        source, results = RecordLayout(types) if isinstance(types, list) else types, RecordLayout()
        program = NativeProgram(
            loops.map_records, source, steps, results, recover=loops.leave_vacant
        )
        return Chain(program, results.shapes, width_for(results.shapes))

    given = ("packed", *types) if isinstance(types, list) else types
    return cached((Chain, tuple(verb for verb, _ in steps), fingerprint, given), translate)


def run(chain: Chain, records: Input) -> Iterator[Piece]:
    program, start, growth = chain.program, 0, 1
    registers, tapes = records.registers(program), _tapes(program)
    registers["input"] = list(registers.values())  # for the results to keep alive
    answered = 0  # the row before which the tapes have their answers
    while start < records.size:
        stop = answered if start < answered else records.size
        for passes_left in reversed(range(len(tapes) + 2)):
            for tape in tapes:
                registers |= tape.rewound(RESULTS * growth)
            piece = _run_once(chain, registers, start, stop, growth)
            asking = next((tape for tape in tapes if tape.has_misses), None)
            if asking is None or not passes_left or piece.stop == start:
                break
            asking.answer(
                piece.results.buffers
            )  # the later ones' questions may depend on its answers
            answered = stop = piece.stop
        if piece.stop == start and growth < MAX_GROWTH:
            growth *= 4
            continue
        if piece.stop == start:
            piece = Piece(Packed.vacant(chain.shapes, start), start, start + 1, 1, {})
        piece.results.buffers = [piece.results.buffers, *(tape.buffers for tape in tapes)]
        piece.results.sources, start = records.objects, piece.stop
        yield piece


def _run_once(chain: Chain, given: dict[str, Any], start: int, stop: int, growth: int) -> Piece:
    program, names = chain.program, chain.program.needs(CounterName)
    room = min(RESULTS, RESULT_WORDS // chain.width + 1) * growth
    results = Packed(chain.shapes, blank_words(room, chain.width))
    arena = buffer(ARENA_BYTES * growth)
    counters, saved = (buffer(WORD * COUNTER_WORDS * len(names)) for _ in range(2))
    counters[:], out, top = 0, address_of(results.words), address_of(arena)
    after = program.run(
        given
        | {"row": start, "stop": stop, "top": top, "end": top + len(arena)}
        | {"out": out, "last_out": out + results.words.nbytes, "out_stride": results.stride}
        | {"counters": counters, "saved_counters": saved, "counter_bytes": len(counters)}
    )
    results = results.take(slice((after["out"] - out) // results.stride))
    results.buffers = [arena, given["input"], program]
    counts = zip(names, counters.view(np.int64).reshape(-1, COUNTER_WORDS).tolist(), strict=True)
    added = {counter.name: total for counter, (total, used) in counts if used}
    return Piece(results, start, after["row"], after["vacant"], added)


def _tapes(program: NativeProgram) -> list[Tape]:
    reads = [read for read in program.needs(GroupRead) if read.operand in program.used]
    return [
        Tape(number, query, {read.group for read in reads if read.query == query})
        for number, query in enumerate(program.needs(Query))
    ]
