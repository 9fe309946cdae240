import platform

import llvmlite.binding as llvm
import ml_dtypes
import numba
import numpy as np
import pytest

from mrframe.kernels import atomics, floats

HALVES = [
    (np.float16, floats.widen_float16, floats.narrow_float16),
    (ml_dtypes.bfloat16, floats.widen_bfloat16, floats.narrow_bfloat16),
]


def assert_same_floats(actual, expected):
    nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), nan)
    assert actual[~nan].tobytes() == expected[~nan].tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "widen", "narrow"), HALVES)
def test_every_half_widens_and_every_tie_rounds_as_in_numpy(dtype, widen, narrow):
    halves = np.arange(2**16, dtype=np.uint16)
    widen(halves, singles := np.empty(2**16, np.float32))
    assert_same_floats(singles, halves.view(dtype).astype(np.float32))

    # Every pattern of the upper 20 bits, and its neighbours, holds every tie of both formats.
    bits = (np.arange(2**20, dtype=np.uint32) << 12)[:, None] + np.uint32([0, 1, 0xFFF])
    singles = bits.ravel().view(np.float32)
    narrow(singles, halves := np.empty(len(singles), np.uint16))
    assert_same_floats(halves.view(dtype), singles.astype(dtype))


def test_on_arm_the_atomics_are_acquires_and_releases(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()

    def instructions(kernel, arity):
        compiled = numba.njit([(numba.int64,) * arity], no_cpython_wrapper=True)(kernel.py_func)
        (source,) = compiled.inspect_llvm().values()
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = arm.triple, str(arm.target_data)
        words = arm.emit_assembly(module).split()
        return [word for word in words if word in ("ldar", "stlr")]

    assert set(instructions(atomics.find, 4)) == {"ldar"}
    assert set(instructions(atomics.read_tagged, 3)) == {"ldar"}
    assert instructions(atomics.post, 3)[:2] == ["stlr", "ldar"]
