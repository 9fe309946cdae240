"""A script that clears up after a driver that was killed outright: `janitor.py FOLDER PID...`

The kernel ends Ray's own children with the driver, but theirs would linger for a minute, and Ray's
folder for good. It waits on its input, which the driver holds open.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def main(folder: str, *pids: str) -> None:
    handles = []  # unlike a process id, a handle cannot come to mean another process
    for pid in pids:
        with suppress(OSError, AttributeError):
            handles.append(os.pidfd_open(int(pid)))
    sys.stdin.read(1)
    for handle in handles:
        with suppress(OSError):
            signal.pidfd_send_signal(handle, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
