"""With this folder on PYTHONPATH, a new process gets the stand-in when it imports CuPy."""

import sys
from importlib import import_module
from pathlib import Path

_path = sys.path[:]
sys.path[:] = [entry for entry in _path if Path(entry).resolve() != Path(__file__).resolve().parent]
del sys.modules["cupy"]
import_module("cupy")  # the real one, for its signatures
sys.path[:] = _path
sys.modules.update(import_module("tests.gpu.standin.module").MODULES)
