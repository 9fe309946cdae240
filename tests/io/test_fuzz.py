"""A brief run of each fuzzer, in a process of its own, as a fault may be a crash."""

import json

import pytest

from tests.support import python

MUTANTS = {"pages": 200, "footers": 500, "snappy": 5000, "csv": 200, "json": 200, "npy": 500}


@pytest.mark.parametrize(("target", "mutants"), [*MUTANTS.items(), ("arrow", 300)])
@pytest.mark.slow
def test_a_mutant_is_read_alike_or_refused_by_name(target, mutants):
    done = python("-m", "tests.io.fuzz", target, "--mutants", mutants)
    assert done.returncode == 0, done.stdout + done.stderr
    counts = json.loads(done.stdout.splitlines()[-1])
    assert counts["read"] > 5 < counts["refused"]


def test_bounds_checks_cover_the_unchecked_moves(tmp_path):
    source = """
import numpy as np
from mrframe.kernels.compiling.intrinsics import load
from mrframe.kernels.compiling.jit import Bytes, kernel

@kernel
def word(data: Bytes, at: int) -> int:
    return load(data, at, np.uint32)

for at in (4, 5, -1):
    try:
        print(word(np.zeros(8, np.uint8), at))
    except IndexError:
        print("outside")
"""
    done = python("-c", source, env={"NUMBA_BOUNDSCHECK": "1", "MRFRAME_CACHE_DIR": str(tmp_path)})
    assert done.stdout.split() == ["0", "outside", "outside"]
