"""`python -m mrframe.cli.script JOB.py ARGS`: run a job as Python would, wherever it was sent.

The difference is that trouble with the cluster or its files is one line, not a traceback.
"""

import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import NoReturn

from mrframe.cli.terminal import exit_on_sigterm, say
from mrframe.errors import InputError, OutputError, WorkerError

ARGUMENTS = ("-P", "-m", "mrframe.cli.script")  # -P: the working folder is not on the path


def exec_job(job: str, arguments: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals, input and the exit status are the job's own."""
    environment = {**os.environ, **variables}
    if (home := Path(__file__).parents[2]) == Path.cwd():  # a checkout, which -P would hide
        path = filter(None, [environment.get("PYTHONPATH"), str(home)])
        environment["PYTHONPATH"] = os.pathsep.join(path)
    os.execve(sys.executable, [sys.executable, *ARGUMENTS, job, *arguments], environment)


def run(job: str, *arguments: str) -> None:
    path = Path(os.environ.pop("MRFRAME_JOB_FOLDER", ""), job).absolute()
    sys.argv[:] = [str(path), *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    exit_on_sigterm()

    def explain(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if isinstance(error, InputError | OutputError | WorkerError):
            say(str(error))
            return
        while trace is not None and trace.tb_frame.f_code.co_filename != str(path):
            trace = trace.tb_next
        sys.__excepthook__(kind, error.with_traceback(trace), trace)

    sys.excepthook = explain
    runpy.run_path(str(path), run_name="__main__")


if __name__ == "__main__":
    run(*sys.argv[1:])
