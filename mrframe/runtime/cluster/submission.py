"""Send a job to a Jobs server, and read its log back."""

import json
import re
import secrets
import shlex
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path

from mrframe.errors import WorkerError
from mrframe.runtime.cluster import access, bundle, entry
from mrframe.runtime.cluster.jobs_server import JobsServer, JobState

_ENTRY = "_mrframe_entry.py"
_RAYS_OWN_LINE = re.compile(r"Running entrypoint for job |\d{4}-.*Runtime env is setting up")


@dataclass(frozen=True)
class Submission:
    """A job to submit: its command, files, pip requirements and environment variables."""

    name: str
    command: str  # as `mrframe status` shows it
    arguments: Sequence[str]  # Python's
    files: bundle.Files = field(default_factory=dict)
    requirements: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        stem = re.sub(r"\W+", "-", self.name, flags=re.ASCII)[:40].strip("-")
        return f"{stem or 'job'}-{secrets.token_hex(3)}"

    def send(self, server: JobsServer) -> None:
        _check_ray(server)
        files = bundle.zipped({**self.files, _ENTRY: Path(entry.__file__)})
        variables = {
            **self.variables,
            "MRFRAME_SUBMITTED_FROM": socket.gethostname(),
            "MRFRAME_SUBMISSION": json.dumps({"folder": str(Path.cwd()), **_own_requirements()}),
        }
        environment = {
            "working_dir": server.upload(files),
            "py_modules": [server.upload(bundle.zipped(bundle.own_files()))],
            "env_vars": variables,
            **({"pip": list(self.requirements)} if self.requirements else {}),
        }
        server.submit(
            submission_id=self.id,
            entrypoint=shlex.join(["python", _ENTRY, *self.arguments]),
            runtime_env=environment,
            metadata={"command": self.command},
        )


def streams(log: Iterable[str]) -> Iterator[tuple[bool, str]]:
    """Each line that the job printed, and whether it went to standard output."""
    for line in log:
        if line.startswith(entry.OUTPUT_MARK):
            yield True, line[1:]
        elif not _RAYS_OWN_LINE.match(line):
            yield False, line


def exit_status(state: JobState) -> int:
    """A finished job's exit status. Raises if it has none, as its log then does not say why."""
    if state.status == "succeeded":
        return 0
    if state.status == "stopped":
        raise WorkerError(f"job {state.id} was stopped")
    if state.exit_code:
        return state.exit_code if state.exit_code > 0 else 128 - state.exit_code
    lines = [line.strip() for line in state.message.splitlines() if line.strip()] or ["no reason"]
    from_pip = [line for line in lines if line.startswith("ERROR: ")]
    if from_pip:
        raise WorkerError(f"could not install job {state.id}'s requirements: {from_pip[-1][7:]}")
    reason = lines[0] if len(lines) == 1 else f"{lines[0]} ... {lines[-1]}"
    raise WorkerError(f"job {state.id} failed: {reason}")


def _check_ray(server: JobsServer) -> None:
    """Require the same minor version of Ray. Patches may differ, as the driver runs there."""
    ours = metadata.version("ray")
    if server.ray_version.split(".")[:2] != ours.split(".")[:2]:
        raise access.mismatch(server.address, "Ray", server.ray_version, ours)


def _own_requirements() -> dict[str, object]:
    try:
        about = metadata.metadata("mrframe")
    except metadata.PackageNotFoundError:  # a bare checkout
        return {"python": "", "needs": []}
    needs = [need for need in about.get_all("Requires-Dist") or () if ";" not in need]
    return {"python": about["Requires-Python"], "needs": needs}
