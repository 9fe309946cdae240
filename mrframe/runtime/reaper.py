"""A script that clears up after a driver that was killed outright: `reaper.py FOLDER...`

The kernel ends Ray's own children with the driver, but theirs would linger for a minute, and Ray's
folders for good. It reads a line of their ids, and then waits on its input, which the driver holds
open.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

ATTEMPTS = 20  # a process that is still dying may write one more file


def main(*folders: str) -> None:
    handles = []  # unlike a process id, a handle cannot come to mean another process
    for pid in sys.stdin.readline().split():
        with suppress(OSError, AttributeError):
            handles.append(os.pidfd_open(int(pid)))
    sys.stdin.read(1)
    for handle in handles:
        with suppress(OSError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
    for folder in folders:
        for _ in range(ATTEMPTS):
            shutil.rmtree(folder, ignore_errors=True)
            if not Path(folder).exists():
                break
            time.sleep(0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
