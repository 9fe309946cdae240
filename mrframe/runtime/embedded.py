"""A private Ray on this machine that listens on loopback, contacts nothing and prints nothing.

Stock Ray has no supported way to be that quiet, so its private names are replaced while it starts.
They are all here, in `_replacements`; a Ray that lacks one is refused, not started noisily.
"""

import logging
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import ray

from mrframe.errors import WorkerError

MAX_TEMP_ROOT = 24  # Ray's socket paths add about 80 bytes, and Unix allows 107 in all
SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,  # there is no dashboard to read them
    "worker_niceness": 0,  # by default any other process would take the workers' CPUs
}


class EmbeddedRay:
    """Starts Ray on a thread that lasts until `stop`.

    Linux kills Ray's processes when the *thread* that started them ends, which a caller's might.
    And Ctrl-C cannot then land in the middle of the start.
    """

    def __init__(self) -> None:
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
            self._stopped.wait()

    def _start(self) -> None:
        root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
        folder = tempfile.mkdtemp(prefix="mr-", dir=root if len(root) <= MAX_TEMP_ROOT else "/tmp")
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ):
            # A token of its own, or Ray would write one into the user's home.
            forget_token = import_module("ray._raylet").AuthenticationTokenLoader.instance
            forget_token().reset_cache()
            self._cleanup.callback(lambda: forget_token().reset_cache())
            _set_variable(self._cleanup, "RAY_AUTH_TOKEN", secrets.token_hex(32))
        with ExitStack() as starting:
            for name, value in _variables().items():
                _set_variable(starting, name, value)
            for (module, path), value in _replacements().items():
                *parents, name = path.split(".")
                owner = import_module(f"ray._private.{module}")
                for parent in parents:
                    owner = getattr(owner, parent)
                starting.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            ray.init(
                address="local",
                num_cpus=_usable_cpus(),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=folder,
                _system_config=dict(SYSTEM_CONFIG),
            )
        janitor = _start_janitor(folder)
        self._cleanup.callback(janitor.communicate, b"done")


def _start_janitor(folder: str) -> "subprocess.Popen[bytes]":
    (raylet,) = import_module("ray._private.worker")._global_node.all_processes["raylet"]
    psutil = import_module("psutil")  # Ray brings its own
    pids = [str(child.pid) for child in psutil.Process(raylet.process.pid).children()]
    command = [sys.executable, "-IS", str(Path(__file__).with_name("janitor.py")), folder, *pids]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _replacements() -> dict[tuple[str, str], Any]:
    def nothing(*_: Any, **__: Any) -> None:
        pass

    return {
        # This process asks cloud metadata addresses who the provider is, whatever the settings.
        ("services", "start_api_server"): lambda *_, **__: (None, None),
        ("ray_constants", "ENABLE_RAY_CLUSTER"): False,  # bind loopback
        ("ray_constants", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"): False,  # do not upload the folder
        # This thread prints to standard output what mrframe reports as an error or retries.
        ("worker", "listen_error_messages"): nothing,
        # One machine needs no autoscaler, log relay or metrics server, and each slows the start.
        ("node", "Node.start_monitor"): nothing,
        ("node", "Node.start_log_monitor"): nothing,
        ("utils", "get_dashboard_dependency_error"): ImportError,
    }


def _variables() -> dict[str, str]:
    """What Ray's processes inherit."""
    variables = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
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
