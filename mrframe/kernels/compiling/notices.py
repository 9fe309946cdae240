"""Show the user a notice, such as that code is compiling, while a task is still running.

What a worker prints is shown only once its task has ended. So the embedded Ray names a file for its
workers to write to instead, and the driver watches that.
"""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

VARIABLE = "MRFRAME_NOTICE_FILE"
POLL_SECONDS = 0.2


def post(message: str) -> None:
    line = f"mrframe: {message}\n"
    if path := os.environ.get(VARIABLE):
        draft = Path(f"{path}.{os.getpid()}")
        draft.write_text(line)
        draft.replace(path)
    else:
        print(line, end="", file=sys.stderr, flush=True)


def relay(path: Path, stopped: threading.Event) -> None:
    """Show the first notice that a worker posts. Returns only once `stopped`."""
    while not stopped.wait(POLL_SECONDS):
        with suppress(FileNotFoundError):
            print(path.read_text(), end="", file=sys.stderr, flush=True)
            stopped.wait()
