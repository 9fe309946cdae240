"""`node.py SETTINGS`: one of a rig's Ray nodes, much as `ray start` would run it.

It leaves out what would contact anything or slow the start: the usage reporter, which also asks
the cloud metadata addresses, the autoscaler, and all of the dashboard but the Jobs server.
"""

import json
import signal
import sys
import time
from pathlib import Path

from ray._private import services, utils
from ray._private.node import Node
from ray._private.parameter import RayParams


def start(*, report, head_report, jobs, **options):
    is_head = report == head_report
    if is_head and jobs:
        services.start_ray_process = only_the_jobs_server(services.start_ray_process)
    else:
        services.start_api_server = lambda *_, **__: (None, None)
        utils.get_dashboard_dependency_error = ImportError
    if not is_head:
        while not Path(head_report).exists():
            time.sleep(0.02)
        options["gcs_address"] = json.loads(Path(head_report).read_text())["address"]
    parameters = RayParams(
        no_monitor=True,
        include_log_monitor=False,
        include_dashboard=jobs,
        num_gpus=0,
        dashboard_agent_listen_port=0,
        webui=None if is_head else "",
        **options,
    )
    node = Node(parameters, head=is_head, shutdown_at_exit=False, spawn_reaper=False)
    if is_head:
        utils.write_ray_address(node.address, None)  # for address="auto"
    found = {"address": node.address, "node_id": node.node_id, "jobs": node.webui_url}
    staging = Path(f"{report}.draft")
    staging.write_text(json.dumps(found))
    staging.rename(report)


def only_the_jobs_server(start_process):
    def start_with(command, kind, **options):
        if kind == "dashboard":
            command.append("--modules-to-load=JobHead,NodeHead")
        return start_process(command, kind, **options)

    return start_with


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    start(**json.loads(sys.argv[1]))
    if sys.platform != "linux":  # where nothing would adopt Ray's processes
        signal.pause()
