"""The commands that submit and manage jobs: `submit`, `status`, `logs` and `stop`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from mrframe.errors import UsageError
from mrframe.runtime.cluster.access import is_jobs_address

JobId = Annotated[str, typer.Argument(metavar="ID", help="As `submit` or `status` printed it.")]
Server = Annotated[
    str | None,
    typer.Option(
        "--address",
        metavar="URL",
        help="The Jobs server. Default: RAY_API_SERVER_ADDRESS, else RAY_ADDRESS.",
    ),
]


def submit(
    job: Annotated[str, typer.Argument(metavar="JOB.py", help="A Python script.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The script's own.")
    ] = None,
    *,
    address: Annotated[
        str | None,
        typer.Option(
            "--address",
            metavar="ADDRESS",
            help="A Jobs server's URL, or a cluster to join: host:port or auto. "
            "Default: RAY_API_SERVER_ADDRESS, else RAY_ADDRESS, else an embedded Ray.",
        ),
    ] = None,
    requirements: Annotated[
        str | None,
        typer.Option("--requirements", "-r", metavar="FILE", help="Packages for pip to install."),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Send this from the job's folder too; repeatable."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="Set or pass on a variable; repeatable."),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id, and leave it running.")
    ] = False,
) -> None:
    """Run a job here or on a cluster, and exit with its status.

    A cluster is sent the job, the modules beside it and mrframe. Ctrl-C stops the job.

    \b
    Examples:
      mrframe submit job.py -- data/ --top 10
      mrframe submit job.py --address http://127.0.0.1:8265 -r requirements.txt -- s3://logs/
    """
    from mrframe.cli import remote, script
    from mrframe.runtime.cluster import bundle
    from mrframe.runtime.cluster.submission import Submission

    if not (path := Path(job)).is_file():
        raise UsageError(f"no such job file: {job}")
    arguments, variables = arguments or [], dict(map(_variable, env or ()))
    address = remote.chosen_address(address)
    if not is_jobs_address(address):
        for flag, given in {"--detach": detach, "--requirements": requirements}.items():
            if given:
                raise UsageError(f"{flag} needs a Jobs server: give --address http://HEAD:8265")
        script.exec_job(job, arguments, variables | ({"RAY_ADDRESS": address} if address else {}))
    path = path.resolve()
    packages, wheels = bundle.requirements(Path(requirements)) if requirements else ([], {})
    submission = Submission(
        path.stem,
        shlex.join([path.name, *arguments]),
        [*script.ARGUMENTS, path.name, *arguments],
        bundle.job_files(path, include or ()) | wheels,
        packages,
        variables,
    )
    server = remote.server_at(address)
    if detach:
        submission.send(server)
        print(submission.id)
    else:
        raise typer.Exit(remote.run(server, submission))


def status(
    job: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: all of them.")] = None,
    *,
    address: Server = None,
) -> None:
    """Show a submitted job's state, or list the jobs."""
    from mrframe.cli import remote

    server = remote.server_at(address)
    remote.print_states(server.jobs() if job is None else [server.state(job)])


def logs(
    job: JobId,
    *,
    address: Server = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on to its end, and exit with its status.")
    ] = False,
) -> None:
    """Print what a submitted job has printed."""
    from mrframe.cli import remote
    from mrframe.runtime.cluster.jobs_server import lines_of

    server = remote.server_at(address)
    if follow:
        raise typer.Exit(remote.follow(server, job))
    remote.print_log(lines_of(server.log(job)))


def stop(job: JobId, *, address: Server = None) -> None:
    """Stop a submitted job, and wait until it has ended."""
    from mrframe.cli import remote

    remote.print_states([remote.server_at(address).stop(job)])


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name.isidentifier():
        raise UsageError("write --env NAME=VALUE, or --env NAME to pass on this machine's")
    if not has_value and name not in os.environ:
        raise UsageError(f"--env {name}: there is no such variable here")
    return name, value if has_value else os.environ[name]
