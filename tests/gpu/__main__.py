"""Run the GPU tests on this machine's GPU, and then the GPU benchmark.

python -m tests.gpu [the benchmark's options]
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from mrframe.errors import Error
from mrframe.kernels.cuda.device import require_gpu

if __name__ == "__main__":
    try:
        require_gpu()  # or every test would skip, and that would pass for success
    except Error as error:
        raise SystemExit(str(error)) from None
    tests = ["pytest", "-q", "-rs", Path(__file__).parent, "-k", "real_gpu"]
    if find_spec("xdist"):  # most of their time goes on compiling, and on starting ranks
        tests += ["-n", "auto", "--maxprocesses", "6"]
    commands = [tests, ["benchmarks.gpu", *sys.argv[1:]]]
    codes = [subprocess.run([sys.executable, "-m", *command]).returncode for command in commands]
    raise SystemExit(any(codes))
