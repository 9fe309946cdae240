"""The other tests here prove nothing unless the hosts really are apart, and must leave nothing."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import environment, is_running, script, wait_until


def test_hosts_share_no_name_files_or_memory_and_have_no_route_out(links, rig):
    source = """
        import json, pathlib, socket, sys
        name = socket.gethostname()
        folders = [pathlib.Path("/dev/shm"), pathlib.Path(sys.argv[1])]
        for folder in folders:
            (folder / f"mark-{name}").touch()
        marks = [mark.name for folder in folders for mark in folder.glob("mark-*")]
        routes = pathlib.Path("/proc/net/route").read_text().splitlines()[1:]
        print(json.dumps([marks, [route.split()[1] for route in routes]]))
    """
    for host in rig.hosts:
        marks, routes = json.loads(host.run(source, rig.private).stdout)
        assert marks == [f"mark-{host.name}"] * 2
        assert routes == ["00004D0A"]  # 10.77.0.0 alone
        assert f"mark-{host.name}" in host.shared_memory()
        host.run(["-c", f"import os; os.remove('/dev/shm/mark-{host.name}')"])


@pytest.mark.parametrize("isolated", [True, False], ids=["namespaces", "loopback"])
def test_nothing_outlives_a_test_that_is_killed(tmp_path, isolated):
    source = f"""
        import time
        from tests.hosts.rig import Rig
        rig = Rig(hosts=1, isolated={isolated})
        rig.start("import time; print(flush=True); time.sleep(3600)").stdout.readline()
        print(rig.folder, flush=True)
        time.sleep(3600)
    """
    command = [sys.executable, script(tmp_path, source)]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as test:
        try:
            folder = Path(test.stdout.readline().strip())
            family = psutil.Process(test.pid).children(recursive=True)
            names, ends = set(), set()
            for process in family:
                with suppress(psutil.NoSuchProcess):  # the one that started the node is ending
                    names.add(process.name())
                    ends |= {c.raddr.ip for c in process.net_connections() if c.raddr}
            assert folder.name.startswith("rig-") and "raylet" in names
            assert {ip.removeprefix("::ffff:") for ip in ends} <= {"127.0.0.1", "10.77.0.1"}
        finally:
            test.kill()
    wait_until(lambda: not folder.exists() and not any(is_running(p.pid) for p in family), 50)
