"""The fold kernel for a GPU: which CUDA kernels run, and on what grids, on the current stream.

States are a CuPy array of bytes with a row for each, laid out as the CPU's records are.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import is_list, machine_dtype
from mrframe.algebra.histogram import ABOVE, BELOW, NAN, HistogramResult
from mrframe.algebra.monoid import Binding
from mrframe.errors import CompileError, Error, UsageError
from mrframe.kernels.compiling.state_layout import States
from mrframe.kernels.compiling.tuples import leaves, map_leaves
from mrframe.kernels.cuda import compiler
from mrframe.kernels.cuda.compiler import BLOCK, blocks_for
from mrframe.kernels.cuda.device import CuArray, cupy
from mrframe.kernels.cuda.program import PRESENT, ResultArray, program_of
from mrframe.kernels.cuda.units import Unit
from mrframe.kernels.cuda.values import FAILURES

# These four are part of the tree's shape, so of the results' bits. None depends on the device.
TILE = 8 * BLOCK  # rows that a block has in flight at once
MAX_BLOCKS = 4096  # for one lane: a few waves on the largest devices
MIN_TREE_ROWS = 1024  # a shorter lane would leave most of its block idle
RUN = 32  # rows that one thread folds


class Rows(NamedTuple):
    """A fold's input: contiguous columns, a validity mask, and the order in which to take rows."""

    columns: Sequence[CuArray]
    valid: CuArray | None = None
    order: CuArray | None = None


class Segments(NamedTuple):
    """A split of rows into segments: at the int64 `offsets` or, with none, every `longest` rows."""

    count: int  # type: ignore[assignment]
    rows: int  # in all, or more
    longest: int  # or more
    offsets: CuArray | None = None

    @classmethod
    def lanes(cls, count: int, length: int) -> "Segments":
        return cls(count, count * length, length)

    @classmethod
    def at(cls, offsets: CuArray, rows: int) -> "Segments":
        longest = (offsets[1:] - offsets[:-1]).max().item() if len(offsets) > 1 else 0
        return cls(len(offsets) - 1, rows, longest, offsets)

    def runs(self, run: int) -> "Segments":
        """Segments of runs of `run` rows. Each has as many as it needs, or one more."""
        if self.offsets is None or self.longest <= run:
            return Segments.lanes(self.count, max(-(-self.longest // run), 1))
        offsets = self.offsets // run + cupy().arange(self.count + 1, dtype=np.int64)
        return Segments(self.count, self.rows // run + self.count, self.longest // run + 2, offsets)


def sorted_segments(keys: CuArray) -> tuple[CuArray, Segments, CuArray]:
    """A stable order by integer key, the segments of equal keys in it, and each one's key."""
    cp, rows = cupy(), len(keys)
    if not rows:
        return cp.empty(0, np.int64), Segments.lanes(0, 0), cp.empty(0, keys.dtype)
    order = cp.argsort(keys)
    keys, edges = keys[order], cp.full(rows + 1, True, np.bool_)
    edges[1:rows] = keys[1:] != keys[:-1]
    offsets = cp.flatnonzero(edges)
    return order, Segments.at(offsets, rows), keys[offsets[:-1]]


class DeviceKernel:
    """Runs a monoid's reductions and scans over device arrays.

    `sources` says where each of the binding's inputs comes from: by default, a column each.
    """

    def __init__(
        self,
        binding: Binding,
        columns: Sequence[np.dtype[Any]] | None = None,
        sources: Sequence[int | str] | None = None,
    ) -> None:
        self.binding, self.monoid = binding, binding.monoid
        types = [machine_dtype(type_) for type_ in binding.inputs]
        if binding.coordinates is not None or any(dtype is None for dtype in types):
            raise CompileError(f"{self.monoid} cannot run on a GPU, which takes only plain numbers")
        dtypes = [dtype for dtype in types if dtype is not None]
        sources = range(len(dtypes)) if sources is None else sources
        inputs = list(zip(sources, dtypes, strict=True))
        self.program = program_of(self.monoid, dtypes if columns is None else columns, inputs)
        self.dtype = self.program.layout.dtype

    @classmethod
    def over(
        cls, binding: Binding, columns: Sequence[np.dtype[Any]], given: Sequence[int | str]
    ) -> "DeviceKernel":
        """A kernel for columns with no nulls. `given` has the source of each bound column."""
        return cls(binding, columns, [given[k] if k >= 0 else PRESENT for k in binding.taken])

    def empty(self, count: int) -> CuArray:
        """`count` copies of the identity."""
        with self._checked() as status:
            return self._runs(status, self._allocate(0), Segments.lanes(count, 0), RUN)

    def reduce(self, rows: Rows, segments: Segments, *, left: bool = False) -> CuArray:
        """A state for each segment. If `left`, one thread folds each, in order."""
        with self._checked() as status:
            if not left and segments.offsets is None and segments.longest >= MIN_TREE_ROWS:
                if not self.program.layout.has_arrays:
                    return self._tree(status, rows, segments.count, segments.longest)
                if self.program.counts_bins and segments.count == 1:
                    return self._count_bins(status, rows, segments.rows)
            # A state that holds arrays is worth keeping only for many rows.
            run = max(RUN, self.dtype.itemsize) if self.program.layout.has_arrays else RUN
            source, run = rows, max(segments.longest, 1) if left else run
            while segments.longest > run:
                source, segments = self._runs(status, source, segments, run), segments.runs(run)
                run = RUN
            return self._runs(status, source, segments, run)

    def scan(
        self, rows: Rows, segments: Segments, exclusive: bool, *, left: bool = False
    ) -> CuArray:
        """A state for each row."""
        run = max(segments.longest, 1) if left else RUN
        with self._checked() as status:
            return self._scan(status, rows, segments, run, exclusive)

    def lift(self, rows: Rows, out: CuArray) -> None:
        with self._checked() as status:
            self._runs(status, rows, Segments.lanes(len(out), 1), 1, totals=out)

    def merge(
        self, left: CuArray, right: CuArray, out: CuArray, places: CuArray | None = None
    ) -> None:
        """out = combine(left, right); at the distinct `places` of `out` and `left`, if given."""
        with self._checked() as status:
            count, unit = len(right), self.program.states
            _launch(unit, "merge", blocks_for(count), status, count, left, right, out, places)

    def finalize(self, states: CuArray) -> Any:
        """An array with a result for each state, or a tuple of them. The states are used up."""
        if self.program.counts_bins:
            return self._histograms(states.view(np.int64))
        if self.monoid.finalize is None and np.isscalar(self.monoid.identity):
            return states.view(self.dtype[0]).reshape(len(states))
        (unit, form), count, arrays = self.program.results, len(states), list[CuArray]()
        for _, output in leaves(form):
            shape = (count,) if output.width is None else (count, output.width)
            arrays.append(cupy().empty(shape, output.dtype))
            if output.ragged:
                arrays.append(cupy().empty(count, np.int64))
        with self._checked(unit) as status:
            _launch(unit, "finalize", blocks_for(count), status, count, states, *arrays)
        return self._typed(map_leaves(partial(self._result, iter(arrays)), form))

    def to_host(self, states: CuArray) -> States:
        return states.get().reshape(-1).view(self.dtype)  # type: ignore[no-any-return]

    def _allocate(self, count: int) -> CuArray:
        return cupy().empty((count, self.dtype.itemsize), np.uint8)

    def _tree(self, status: CuArray, rows: Rows, lanes: int, length: int) -> CuArray:
        blocks = min(-(-length // TILE), MAX_BLOCKS)
        states = self._allocate(lanes * blocks)
        shape = (rows.valid, length, blocks, states)
        _launch(self.program.rows, "tree", lanes * blocks, status, *rows.columns, *shape)
        if blocks == 1:
            return states
        totals = self._allocate(lanes)
        _launch(self.program.states, "tree", lanes, status, states, None, blocks, 1, totals)
        return totals

    def _count_bins(self, status: CuArray, rows: Rows, length: int) -> CuArray:
        counts = cupy().zeros((1, self.dtype.itemsize), np.uint8)
        # A block's rows must repay its clearing and adding up of every bin.
        blocks = min(-(-length // max(TILE, self.dtype.itemsize)), MAX_BLOCKS)
        _launch(
            self.program.rows, "bins", blocks, status, *rows.columns, rows.valid, length, counts
        )
        return counts

    def _runs(
        self,
        status: CuArray,
        source: Rows | CuArray,
        segments: Segments,
        run: int,
        *,
        carries: CuArray | None = None,
        totals: CuArray | None = None,
        scanned: CuArray | None = None,
        exclusive: bool = False,
    ) -> CuArray:
        """The total of each of `segments.runs(run)`."""
        unit = self.program.rows if isinstance(source, Rows) else self.program.states
        columns, valid, order = source if isinstance(source, Rows) else Rows([source])
        runs = segments.runs(run)
        totals = self._allocate(runs.rows) if totals is None else totals
        cuts = (segments.count, segments.offsets, segments.longest, runs.offsets, runs.longest, run)
        states = (carries, totals, scanned, exclusive)
        _launch(unit, "runs", blocks_for(runs.rows), status, *columns, valid, order, *cuts, *states)
        return totals

    def _scan(
        self, status: CuArray, source: Rows | CuArray, segments: Segments, run: int, exclusive: bool
    ) -> CuArray:
        """Total each run, scan those totals, and go through each run again from its carry."""
        carries = None
        if segments.longest > run:
            totals = self._runs(status, source, segments, run)
            carries = self._scan(status, totals, segments.runs(run), RUN, True)
        scanned = self._allocate(segments.rows)
        self._runs(
            status, source, segments, run, carries=carries, scanned=scanned, exclusive=exclusive
        )
        return scanned

    def _histograms(self, counts: CuArray) -> HistogramResult:
        edges = self.monoid._result(self.monoid.identity).edges
        edges = cupy().broadcast_to(cupy().asarray(edges), (len(counts), len(edges)))
        return HistogramResult(
            counts[:, :BELOW], edges, *(counts[:, k] for k in (BELOW, ABOVE, NAN))
        )

    def _result(self, arrays: Iterator[CuArray], output: ResultArray) -> CuArray:
        array = next(arrays)
        if not output.ragged or not len(sizes := next(arrays)):
            return array
        shortest, longest = sizes.min().item(), sizes.max().item()
        if shortest != longest:
            raise UsageError(
                f"the results of {self.monoid} have from {shortest} to {longest} numbers, and a "
                "GPU's array cannot be ragged"
            )
        return array[:, :longest]

    def _typed(self, results: Any) -> Any:
        """Convert float16 results back, since the kernels work on them as float32."""
        type_ = self.binding.result
        type_ = type_.value_type if type_ is not None and is_list(type_) else type_
        return results.astype(np.float16) if type_ == pa.float16() else results

    @contextmanager
    def _checked(self, *units: Unit) -> Iterator[CuArray | None]:
        """Yield a status word for kernels' errors, and raise any. Only reading it synchronises."""
        if not any(unit.may_raise for unit in units or [self.program.rows]):
            yield None
            return
        yield (status := cupy().zeros(1, np.uint32))
        if code := status.item():
            kind, arguments = FAILURES[code]
            error = kind(*arguments)
            raise kind(f"{self.monoid}: {error}") if isinstance(error, Error) else error


def _launch(unit: Unit, kernel: str, blocks: int, status: CuArray | None, *arguments: Any) -> None:
    # Sent anew each time, so that no stream depends on another's copy.
    constants = cupy().asarray(np.frombuffer(unit.constants, np.uint8)) if unit.constants else None
    compiler.launch(unit.source, f"{kernel}_{unit.tag}", blocks, [*arguments, constants, status])
