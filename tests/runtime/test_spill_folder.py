import json
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import python, script, wait_until


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that is held in memory")
def test_the_embedded_ray_spills_to_disk_and_a_killed_driver_leaves_none_of_it(tmp_path):
    source = """
        import json, os, pathlib, numpy as np, ray
        from mrframe.runtime.connection import Connection

        Connection(None, object_store_memory=80 << 20).wait()
        kept = [ray.put(np.ones(30 << 20, np.uint8)) for _ in range(4)]
        folder = pathlib.Path(ray._private.worker._global_node._fallback_directory)
        spilled = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        print(json.dumps([str(folder), spilled]), flush=True)
        os.kill(os.getpid(), 9)
    """
    with tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory:
        done = python(script(tmp_path, source), env={"RAY_TMPDIR": in_memory})
        folder, spilled = json.loads(done.stdout)
        assert folder.startswith("/var/tmp/") and spilled >= 30 << 20
        wait_until(lambda: not Path(folder).exists() and not any(Path(in_memory).iterdir()))
