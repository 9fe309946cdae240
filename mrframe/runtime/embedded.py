"""A private Ray on this machine that listens on loopback, contacts nothing and prints nothing.

Stock Ray has no supported way to be that quiet, so its private names are replaced while it starts.
They are all here, in `_replacements`; a Ray that lacks one is refused, not started noisily.
"""

import logging
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import ray

from mrframe.errors import WorkerError
from mrframe.kernels.compiling import notices

T = TypeVar("T")

EAGER_SECONDS = 10.0  # of looking for the raylet often, before Ray is left to wait in its way
MAX_TEMP_ROOT = 24  # Ray's socket paths add about 80 bytes, and Unix allows 107 in all
SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "enable_pipe_based_agent_to_parent_health_check": True,  # `_without_dashboard` relies on it
    "task_events_report_interval_ms": 0,  # there is no dashboard to read them
    "worker_niceness": 0,  # by default any other process would take the workers' CPUs
}


class EmbeddedRay:
    """Starts Ray on a thread that lasts until `stop`.

    Linux kills Ray's processes when the *thread* that started them ends, which a caller's might.
    And Ctrl-C cannot then land in the middle of the start.
    """

    def __init__(self, object_store_memory: int | None = None) -> None:
        self._object_store_memory = object_store_memory
        self._started: Future[None] = Future()
        self._stopped = threading.Event()
        self._cleanup = ExitStack()
        threading.Thread(target=self._host, name="mrframe-ray", daemon=True).start()

    def wait(self) -> None:
        self._started.result()

    def stop(self, *, disconnect: bool = True) -> None:
        self._started.exception()
        if disconnect:
            ray.shutdown(wait_for_processes=True)
        self._stopped.set()
        self._cleanup.close()

    def _host(self) -> None:
        try:
            self._start()
        except BaseException as error:
            failure = WorkerError(f"could not start Ray {ray.__version__}: {error}")
            failure.__cause__ = error
            self._started.set_exception(failure)
        else:
            self._started.set_result(None)
            notices.relay(self._notice, self._stopped)

    def _start(self) -> None:
        root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
        folder = tempfile.mkdtemp(prefix="mr-", dir=root if len(root) <= MAX_TEMP_ROOT else "/tmp")
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        self._notice = Path(folder, "notice")
        spill = tempfile.mkdtemp(prefix="mr-spill-", dir=_spill_root(root))
        self._cleanup.callback(shutil.rmtree, spill, ignore_errors=True)
        janitor = _start_janitor(folder, spill)
        self._cleanup.callback(janitor.communicate, "\ndone")
        if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ):
            # A token of its own, or Ray would write one into the user's home.
            forget_token = import_module("ray._raylet").AuthenticationTokenLoader.instance
            forget_token().reset_cache()
            self._cleanup.callback(lambda: forget_token().reset_cache())
            _set_variable(self._cleanup, "RAY_AUTH_TOKEN", secrets.token_hex(32))
        with ExitStack() as starting:
            for name, value in (_variables() | {notices.VARIABLE: str(self._notice)}).items():
                _set_variable(starting, name, value)
            _replace(starting, _replacements())
            ray.init(
                address="local",
                num_cpus=_usable_cpus(),
                object_store_memory=self._object_store_memory,
                object_spilling_directory=spill,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=folder,
                _system_config=dict(SYSTEM_CONFIG),
            )
        print(*_agents(), file=janitor.stdin, flush=True)


def _spill_root(temporary: str) -> str:
    """Spilling to a /tmp that is held in memory would free none."""
    if chosen := os.environ.get("RAY_object_spilling_directory"):  # noqa: SIM112
        Path(chosen).mkdir(parents=True, exist_ok=True)
        return chosen
    mounts = import_module("psutil").disk_partitions(all=True)  # Ray brings its own psutil

    def on_disk(folder: str) -> bool:
        kinds = {m.mountpoint: m.fstype for m in mounts}
        path = Path(folder).resolve()
        kind = next((kinds[str(p)] for p in (path, *path.parents) if str(p) in kinds), None)
        return kind not in ("tmpfs", "ramfs") and os.access(folder, os.W_OK)

    return next(filter(on_disk, (temporary, "/var/tmp")), temporary)


def _start_janitor(*folders: str) -> "subprocess.Popen[str]":
    command = [sys.executable, "-IS", str(Path(__file__).with_name("janitor.py")), *folders]
    return subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)


def _agents() -> list[int]:
    (raylet,) = import_module("ray._private.worker")._global_node.all_processes["raylet"]
    return [child.pid for child in import_module("psutil").Process(raylet.process.pid).children()]


def quiet_driver(undo: ExitStack) -> None:
    """Until `undo` closes, `ray.init` makes a driver as quiet as the embedded Ray's."""
    _replace(undo, _DRIVER_REPLACEMENTS)


def _replace(undo: ExitStack, replacements: dict[tuple[str, str], Any]) -> None:
    for (module, path), value in replacements.items():
        *parents, name = path.split(".")
        owner = import_module(f"ray._private.{module}")
        for parent in parents:
            owner = getattr(owner, parent)
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def _nothing(*_: Any, **__: Any) -> None:
    pass


_DRIVER_REPLACEMENTS: dict[tuple[str, str], Any] = {
    ("ray_constants", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"): False,  # do not upload the folder
    # This thread prints to standard output what mrframe reports as an error or retries.
    ("worker", "listen_error_messages"): _nothing,
}


def _replacements() -> dict[tuple[str, str], Any]:
    services = import_module("ray._private.services")
    return _DRIVER_REPLACEMENTS | {
        # This process asks cloud metadata addresses who the provider is, whatever the settings.
        ("services", "start_api_server"): lambda *_, **__: (None, None),
        ("ray_constants", "ENABLE_RAY_CLUSTER"): False,  # bind loopback
        # One machine needs no autoscaler, log relay or metrics server, and each slows the start.
        ("node", "Node.start_monitor"): _nothing,
        ("node", "Node.start_log_monitor"): _nothing,
        ("utils", "get_dashboard_dependency_error"): ImportError,
        ("services", "start_ray_process"): partial(_without_dashboard, services.start_ray_process),
        ("services", "get_node"): partial(_once_registered, services.get_node),
    }


def _without_dashboard(start: Callable[..., T], command: list[str], kind: str, **options: Any) -> T:
    """The raylet insists on a dashboard agent. It gets an idle one, with no ports to wait for."""
    if kind != "raylet":
        return start(command, kind, **options)
    idle = shlex.join([sys.executable, "-IS", "-c", "open(0).read()"])  # ends with the raylet
    ports = ("metrics-agent-port", "metrics_export_port", "dashboard_agent_listen_port")
    flags = {"--dashboard_agent_command": idle} | {f"--{port}": "-1" for port in ports}
    kept = [part for part in command if part.partition("=")[0] not in flags]
    return start([*kept, *map("=".join, flags.items())], kind, **options)


def _once_registered(get_node: Callable[[str, str], T], address: str, node: str) -> T:
    """Asked too soon, `get_node` sleeps a whole second before it looks again."""
    server = import_module("ray._raylet").GcsClient(address=address)
    deadline = time.monotonic() + EAGER_SECONDS
    while not server.get_all_node_info(timeout=EAGER_SECONDS) and time.monotonic() < deadline:
        time.sleep(0.01)
    return get_node(address, node)


def _variables() -> dict[str, str]:
    """What Ray's processes inherit."""
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Every worker must iterate a set alike, or what one rebuilds would differ from what was lost.
    variables["PYTHONHASHSEED"] = os.environ.get("PYTHONHASHSEED") or "0"
    home = Path(__file__).parents[2]
    if not home.name.endswith("-packages"):  # a checkout, which only this process may know of
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [os.getenv("PYTHONPATH"), str(home)])
        )
    return variables


def _usable_cpus() -> int:
    """Ray respects a container's quota, but not `taskset`."""
    cpus = int(import_module("ray._private.utils").get_num_cpus(True))
    return max(
        1, min(cpus, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cpus
    )


def _set_variable(undo: ExitStack, name: str, value: str) -> None:
    if name in os.environ:
        undo.callback(os.environ.__setitem__, name, os.environ[name])
    else:
        undo.callback(os.environ.pop, name, None)
    os.environ[name] = value
