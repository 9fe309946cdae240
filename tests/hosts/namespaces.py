"""Make and enter namespaces, with util-linux and iproute2."""

import os
import shlex
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

KEEPER = [sys.executable, Path(__file__).with_name("keeper.py")]
PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
UNSHARE_HOST = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


class RigError(RuntimeError):
    pass


def namespaces_allowed():
    """If not, say so, or fail under MRFRAME_REQUIRE_RIG=1."""
    if user_namespace() is not None:
        return True
    reason = "network namespaces need Linux, iproute2, and root or user namespaces"
    if os.environ.get("MRFRAME_REQUIRE_RIG") == "1":
        raise RigError(f"MRFRAME_REQUIRE_RIG is set, but {reason}")
    warnings.warn(f"the hosts are only Ray nodes on loopback: {reason}", stacklevel=3)
    return False


@cache
def user_namespace():
    """The options with which `unshare` may do all that a host needs, or None."""
    trial = (
        "ip link add name br0 type bridge && ip link add name v0 type veth peer name v1 && "
        "tc qdisc add dev v0 root tbf rate 1gbit burst 256kb latency 50ms && "
        "hostname trial && mount -t tmpfs shm /dev/shm && nsenter --version"
    )
    for options in ([], ["--user", "--map-root-user"]):
        with suppress(OSError, RigError):
            call([UNSHARE_HOST[0], *options, *UNSHARE_HOST[1:], "sh", "-c", trial])
            return options
    return None


def enter(pid):
    user = ["--user", "--preserve-credentials"] if user_namespace() else []
    return ["nsenter", f"--target={pid}", *user]


def call(command):
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": PATH})
    if done.returncode:
        raise RigError(f"{shlex.join(command)}: {done.stderr}")


def keep(command, **options):
    """In a session of its own, so that Ctrl-C cannot stop it before it has cleared up."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    keeper = subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options)
    if not keeper.stdout.readline():
        raise RigError(f"could not run {shlex.join(map(str, command))}")
    return keeper
