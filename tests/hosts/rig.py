"""A Ray cluster of several hosts on this machine, for tests, benchmarks and the soak.

    with Rig(hosts=3, cpus=1) as rig:
        print(rig.run("import mrframe as mr; ...").stdout)     # a driver on the head
        driver = rig.start(source)                             # or one to talk to
        rig.hosts[2].kill()
        rig.add_host()

Each host has its own network, mount, UTS and PID namespaces: an address on a bridge with no route
out, a name, a /dev/shm, and its own files at the path `rig.private`. The namespaces have no names,
so they end with their processes, which end when this process does. Where namespaces are not
allowed the hosts are plain Ray nodes on loopback, `rig.isolated` is false, and they have no links.
"""

import secrets
import shutil
import socket
import tempfile
from pathlib import Path

from tests.hosts.host import SUBNET, Host
from tests.hosts.namespaces import (
    KEEPER,
    RigError,
    call,
    enter,
    keep,
    namespaces_allowed,
    user_namespace,
)

SYSTEM_CONFIG = {
    # A killed host refuses the check, and is given up within a second. A slow one is waited for.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 200,
    "health_check_timeout_ms": 60_000,
    "health_check_failure_threshold": 4,
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "worker_niceness": 0,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
}


class Rig:
    """`hosts` includes the head. `jobs` starts the Jobs server, `environment` is added to that of
    Ray's own processes, and `isolated=False` asks for the loopback nodes."""

    def __init__(
        self,
        hosts=2,
        *,
        cpus=1,
        head_cpus=None,
        object_store_memory=200 << 20,
        jobs=False,
        system_config=None,
        environment=None,
        isolated=True,
    ):
        self.isolated = isolated and namespaces_allowed()
        self.token = secrets.token_hex(32)
        self.hosts = []  # those with a Ray node, dead or alive; the first is the head
        self._machines = []
        self._jobs, self._environment = jobs, environment or {}
        self._sizes = {"cpus": cpus, "object_store_memory": object_store_memory}
        self._system_config = SYSTEM_CONFIG | (system_config or {})
        self.folder = Path(tempfile.mkdtemp(prefix="rig-", dir="/tmp"))  # short, for Unix sockets
        self.private = self.folder / "own"  # each host sees its own files here
        self.private.mkdir()
        unshare = ["unshare", *user_namespace(), "--net"] if self.isolated else []
        self._switch = None
        try:
            self._switch = keep([*unshare, *KEEPER, "switch", self.folder])
            if self.isolated:
                names = "".join(f"{SUBNET}.{n + 1} host{n}\n" for n in range(250))
                (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
                self._on_switch("ip link add name br0 type bridge && ip link set br0 up")
            self.add_host(cpus=head_cpus, wait=False)
            for _ in range(hosts - 1):
                self.add_host(wait=False)
            for host in self.hosts:
                host.wait()
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for machine in reversed(self._machines):
            machine.remove()
        if self._switch is None:
            shutil.rmtree(self.folder)
        elif self._switch.returncode is None:
            self._switch.communicate()

    @property
    def head(self):
        return self.hosts[0]

    @property
    def alive(self):
        return [host for host in self.hosts if host.alive]

    @property
    def address(self):
        """For `mr.init`. Drivers also find it in RAY_ADDRESS."""
        return self.head.wait()["address"]

    @property
    def jobs_url(self):
        return f"http://{self.head.wait()['jobs']}"

    def add_host(self, *, cpus=None, object_store_memory=None, resources=None, wait=True):
        """One more Ray node. It has plenty of a resource named after it, to place work by."""
        name = f"host{len(self._machines)}"
        node = {
            "report": str(self.folder / f"{name}.json"),
            "head_report": str(self.folder / "host0.json"),
            "jobs": self._jobs,
            "num_cpus": self._sizes["cpus"] if cpus is None else cpus,
            "object_store_memory": object_store_memory or self._sizes["object_store_memory"],
            "resources": {name: 1000, **(resources or {})},
        }
        if not self.hosts:
            node["_system_config"] = self._system_config
            node["dashboard_port"] = 8265 if self.isolated else _free_port()
        self.hosts.append(host := Host(self, node))
        if wait:
            host.wait()
        return host

    def add_laptop(self):
        """A machine on the network that is no part of the cluster, to submit jobs from."""
        return Host(self, None)

    def run(self, source, *arguments, **options):
        return self.head.run(source, *arguments, **options)

    def start(self, source, *arguments, **options):
        return self.head.start(source, *arguments, **options)

    def _require_links(self):
        if not self.isolated:
            raise RigError("nodes on loopback have no links")

    def _on_switch(self, line):
        self._require_links()
        call([*enter(self._switch.pid), "--net", "sh", "-c", line])


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
