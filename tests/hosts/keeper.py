"""The processes that a rig's parts live in. Each lasts until its input closes, as it does when the
test ends in any way, and then takes everything that it kept with it.

    keeper.py switch FOLDER     holds the bridge's namespace, and removes the rig's folder
    keeper.py host SETTINGS     holds a host's namespaces and its Ray node
"""

import ctypes
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36


def keep_switch(folder):
    print("ready", flush=True)
    sys.stdin.read()  # the hosts hold this pipe too, so nothing writes to the folder any more
    shutil.rmtree(folder, ignore_errors=True)


def keep_host(settings):
    """Input: a line once the link is up, then the ids of other processes to end with the host."""
    if sys.platform == "linux":  # without a PID namespace, this is what keeps orphans in the family
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    guests = []
    try:
        print("ready", flush=True)
        if sys.stdin.readline() and settings != "null":
            subprocess.Popen(
                [sys.executable, Path(__file__).with_name("node.py"), settings],
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
            )
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # leave no zombies
        for line in sys.stdin:
            with suppress(psutil.NoSuchProcess):
                guests.append(psutil.Process(int(line)))
    finally:
        end(guests)


def end(guests):
    while family := [*psutil.Process().children(recursive=True), *descendants(guests)]:
        guests = []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def descendants(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield from [process, *process.children(recursive=True)]


if __name__ == "__main__":
    {"switch": keep_switch, "host": keep_host}[sys.argv[1]](sys.argv[2])
