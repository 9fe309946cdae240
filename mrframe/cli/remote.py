"""Show a job that runs on a Jobs server as if it ran here."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta

from mrframe.cli.terminal import aligned, say
from mrframe.errors import UsageError, escaped
from mrframe.runtime.cluster.jobs_server import JobsServer, JobState
from mrframe.runtime.cluster.submission import Submission, exit_status, streams


def chosen_address(address: str | None) -> str | None:
    return address or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS")


def server_at(address: str | None) -> JobsServer:
    if not (address := chosen_address(address)):
        raise UsageError("which cluster? Give --address http://HEAD:8265")
    return JobsServer(address)


def run(
    server: JobsServer, submission: Submission, output: Callable[[str], object] | None = None
) -> int:
    """Submit and follow a job; return its exit status. Interrupting this process stops the job."""
    job = submission.id
    try:
        submission.send(server)
        if sys.stderr.isatty():
            say(f"submitted {job}")
        return follow(server, job, output)
    except (KeyboardInterrupt, SystemExit, BrokenPipeError):
        say(f"stopping {job}")
        with suppress(UsageError):  # it had not arrived yet
            server.stop(job)
        raise


def follow(server: JobsServer, job: str, output: Callable[[str], object] | None = None) -> int:
    print_log(server.follow(job), output)
    return exit_status(server.state(job))


def print_log(log: Iterable[str], output: Callable[[str], object] | None = None) -> None:
    """Print a job's log to its original streams, or pass its standard output to `output`."""
    for is_output, line in streams(log):
        if is_output and output is not None:
            output(line)
        else:
            print(line, file=sys.stdout if is_output else sys.stderr, flush=True)


def print_states(states: Sequence[JobState]) -> None:
    rows = [("id", "status", "exit", "started", "time", "command"), *map(_row, states)]
    print(*map(escaped, aligned(rows)), sep="\n")


def _row(state: JobState) -> tuple[str, ...]:
    started = state.started or time.time()
    seconds = max(0, round((state.ended or time.time()) - started))
    return (
        state.id,
        state.status,
        "-" if state.exit_code is None else str(state.exit_code),
        time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(started)),
        str(timedelta(seconds=seconds)),
        state.command,
    )
