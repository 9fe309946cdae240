"""CUDA translation units, and the entry points by which their kernels are launched."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from mrframe.kernels.cuda import compiler
from mrframe.kernels.cuda.compiler import digest
from mrframe.kernels.cuda.device import CuArray
from mrframe.kernels.cuda.values import c_type

_STORED_HALVES = {"float16": "f16", "bfloat16": "bf16"}
_CONTEXT = "const u8* constants, u32* status"

# Each kernel's parameters, between those of its source and of its context, and what it runs.
TREE = (
    "const bool* valid, i64 length, i64 blocks, State* out",
    "reduce_tree<Monoid>(source, valid, length, blocks, out, cx);",
)
RUNS = (
    "const bool* valid, const i64* order, i64 segments, const i64* offsets, i64 length, "
    "const i64* run_offsets, i64 runs, i64 run, const State* carries, State* totals, "
    "State* scanned, i64 exclusive",
    "fold_runs<Monoid>(source, valid, order, {segments, offsets, length}, "
    "{segments, run_offsets, runs}, run, carries, totals, scanned, exclusive, cx);",
)
MERGE = (
    "i64 count, State* left, const State* right, State* out, const i64* places",
    "merge<Monoid>(count, left, right, out, places, cx);",
)


@dataclass(frozen=True)
class Unit:
    """A CUDA translation unit. Kernel `k` is named f"{k}_{tag}", so units can compile together."""

    source: str
    tag: str
    constants: bytes

    @classmethod
    def of(cls, text: str, constants: bytes | bytearray = b"") -> "Unit":
        tag = digest(text)
        source = f"namespace unit_{tag} {{\n{text.replace('_TAG(', f'_{tag}(')}}}\n"
        return cls(source, tag, bytes(constants))

    @cached_property
    def may_raise(self) -> bool:
        return "cx.fail(" in self.source


def stored_type(dtype: np.dtype[Any]) -> str:
    return _STORED_HALVES.get((dtype.names or [dtype.name])[0]) or c_type(dtype)


def _kernel(name: str, parameters: str, body: str) -> str:
    head = f'extern "C" __global__ void __launch_bounds__(BLOCK) {name}_TAG({parameters})'
    return f"{head} {{\n  {body}\n}}\n"


def entry(name: str, kernel: tuple[str, str], leading: str = "", source: str = "") -> str:
    body = f"const Context cx{{constants, status}}; {source}{kernel[1]}"
    return _kernel(name, f"{leading}{kernel[0]}, {_CONTEXT}", body)


@cache
def rescaling(source: np.dtype[Any], target: np.dtype[Any]) -> Unit:
    work = "f64" if 8 in (source.itemsize, target.itemsize) else "f32"
    x, out = f"const {stored_type(source)}* x", f"{stored_type(target)}* out"
    body = f"rescale<{work}>(count, x, factor, divisor, out);"
    return Unit.of(_kernel("rescale", f"i64 count, {x}, f64 factor, f64 divisor, {out}", body))


def rescale(unit: Unit, x: CuArray, out: CuArray, factor: float = 1, divisor: float = 1) -> None:
    """out = x * factor / divisor, for contiguous arrays of the types of this `rescaling`."""
    arguments = (x.size, x, float(factor), float(divisor), out)
    compiler.launch(unit.source, f"rescale_{unit.tag}", compiler.blocks_for(x.size), arguments)
