"""A script that starts a submitted job on the cluster: `entry.py ARGUMENT...`, which are Python's.

It first checks that mrframe can run here, so it imports none of it, and must load on any Python
that Ray supports. Ray keeps both of a job's streams in one log, so it marks the lines of standard
output, by which `mrframe submit` parts them again.
"""

import json
import os
import platform
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

OUTPUT_MARK = "\x02"  # which a terminal does not show
_writing = threading.Lock()


def main(arguments: list[str]) -> int:
    sent = json.loads(os.environ["MRFRAME_SUBMISSION"])
    if problem := unmet(sent["python"], sent["needs"]):
        return _say(problem)
    # Relative paths keep their meaning if the sender's folder is here too.
    shipped = Path.cwd()
    folder = Path(sent["folder"]) if os.access(sent["folder"], os.X_OK) else shipped
    before = _files(shipped)
    environment = {**os.environ, "MRFRAME_JOB_FOLDER": str(shipped), "PYTHONIOENCODING": "utf-8"}
    job = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="backslashreplace",  # Ray cannot serve a log that is not text
    )
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Ray tells the job too: relay its last words
    relays = [
        threading.Thread(target=_relay, args=pair, daemon=True)
        for pair in ((job.stdout, OUTPUT_MARK), (job.stderr, ""))
    ]
    for relay in relays:
        relay.start()
    status = job.wait()
    for relay in relays:
        relay.join(5)  # a process that the job left behind may hold the pipe
    if folder == shipped and (written := sorted(_files(shipped) - before)):
        _say(
            f"warning: {written[0]} is in a temporary folder on {socket.gethostname()}, which goes "
            "with the job: write to a shared file system or a store"
        )
    if status == -signal.SIGKILL:
        _say(f"the job's driver was killed: {socket.gethostname()} may have run out of memory")
    return status if status >= 0 else 128 - status


def unmet(python: str, needs: list[str]) -> str:
    """Why mrframe cannot run here, if it cannot."""
    from packaging.requirements import Requirement  # Ray depends on it
    from packaging.specifiers import SpecifierSet

    host = socket.gethostname()
    if not SpecifierSet(python).contains(platform.python_version(), prereleases=True):
        return f"{host} runs Python {platform.python_version()}, but mrframe needs {python}"
    problems = []
    for need in map(Requirement, needs):
        try:
            version = metadata.version(need.name)
        except metadata.PackageNotFoundError:
            problems.append(f"{need} (it has none)")
        else:
            if not need.specifier.contains(version, prereleases=True):
                problems.append(f"{need} (it has {version})")
    advice = "install that on every node, or list it in --requirements"
    return f"mrframe needs {', '.join(problems)} on {host}: {advice}" if problems else ""


def _files(folder: Path) -> set[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*"))
    return {str(path) for path in paths if "__pycache__" not in path.parts}


def _relay(lines: Iterable[str], mark: str) -> None:
    for line in lines:
        with _writing:
            sys.stdout.buffer.write((mark + line.removesuffix("\n") + "\n").encode())
            sys.stdout.buffer.flush()


def _say(message: str) -> int:
    _relay([f"mrframe: {message}"], "")
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
