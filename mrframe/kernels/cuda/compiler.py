"""Compile CUDA source with NVRTC, cache the machine code on disk, and launch its kernels.

NVRTC is called directly. CuPy would add `-ftz=true`, which flushes small floats to zero, and needs
a device to compile at all.
"""

import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mrframe.errors import CompileError
from mrframe.kernels.compiling import cache_folder
from mrframe.kernels.cuda.device import cupy, current_gpu, require_gpu

# A fused multiply-add rounds once where the CPU rounds twice.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false")
BLOCK = 256  # threads, as in kernels.cuh


@cache
def header() -> str:
    names = ("numbers.cuh", "kernels.cuh")
    return "".join(Path(__file__).with_name(name).read_text() for name in names)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def compiled(source: str, target: str, *options: str) -> bytes:
    """A cubin for a target such as "sm_90", or PTX for one such as "compute_90"."""
    nvrtc = cupy().cuda.nvrtc
    program = nvrtc.createProgram(header() + source, "mrframe.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*OPTIONS, f"--gpu-architecture={target}", *options))
        if not target.startswith("sm_"):
            return bytes(nvrtc.getPTX(program))
        return bytes(nvrtc.getCUBIN(program)) + b"\0"  # CuPy drops the last byte, as if of text
    except nvrtc.NVRTCError as error:
        log = nvrtc.getProgramLog(program) or error
        raise CompileError(f"NVRTC cannot compile for {target}: {log}") from None
    finally:
        nvrtc.destroyProgram(program)


def target_for(capability: int) -> str:
    """The NVRTC target for a device: PTX, for the driver to compile, if NVRTC is older than it."""
    known = cupy().cuda.nvrtc.getSupportedArchs()
    if capability in known:
        return f"sm_{capability}"
    if capability < min(known):
        raise CompileError(f"this NVRTC needs a GPU of sm_{min(known)} or later: sm_{capability}")
    return f"compute_{max(arch for arch in known if arch < capability)}"


def load(source: str) -> Any:
    """The module of this source, on the current device."""
    return _module(source, current_gpu())


def launch(source: str, name: str, blocks: int, arguments: Sequence[Any]) -> None:
    """Launch on the current stream. An argument is an array, int64, float64 or null pointer."""
    if blocks:
        kernel = _kernel(source, name, current_gpu())
        kernel((blocks,), (BLOCK,), tuple(map(_argument, arguments)))


def blocks_for(threads: int) -> int:
    return -(-threads // BLOCK)


def _argument(value: Any) -> Any:
    """Widen a scalar to 8 bytes: CuPy passes a scalar's own bytes, whatever the kernel takes."""
    if value is None:
        return np.uint64(0)
    if isinstance(value, int | np.integer | np.bool_):
        return np.int64(value)
    return np.float64(value) if isinstance(value, float) else value


@cache
def _kernel(source: str, name: str, device: int) -> Any:
    return _module(source, device).get_function(name)


@cache
def _module(source: str, device: int) -> Any:
    require_gpu()
    cp = cupy()
    target = target_for(int(cp.cuda.Device(device).compute_capability))
    name = f"{target}_{digest(repr((header(), source, OPTIONS, cp.cuda.nvrtc.getVersion())))}"
    suffix = "cubin" if target.startswith("sm_") else "ptx"
    with cache_folder.lock(name):
        cache_folder.kept(f"{name}.{suffix}", lambda: compiled(source, target))
    return cp.RawModule(path=str(cache_folder.folder() / f"{name}.{suffix}"))
