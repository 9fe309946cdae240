"""Kill workers and hosts of a rig, under the jobs of `disturbed.py`."""

import json
import select
from contextlib import suppress
from pathlib import Path

import psutil

WORKERS = 3
JOB_SECONDS = 150


class Chaos:
    def __init__(self, rig):
        self.rig, self.folder = rig, rig.folder / "data"
        self.folder.mkdir()
        with (rig.folder / "driver.log").open("w") as log:
            script = Path(__file__).with_name("disturbed.py")
            self.driver = rig.start(script, self.folder, stderr=log)

    def run(self, job, harm=None, *, stage=None, after=1, workers=WORKERS):
        """`harm` is called while the job is paused. The answer says whether it came to that."""
        request = {"job": job, "stage": stage, "after": after if harm else None}
        answer = self._ask(json.dumps(request | {"workers": workers}))
        if harmed := answer == "now":
            harm()
            answer = self._ask("")
        return json.loads(answer) | {"harmed": harmed}

    def kill_host(self, *, silently=False, which=-1):
        """And start another in its place, which joins while the job goes on."""
        self.rig.alive[1:][which].kill(silently=silently)
        self.rig.add_host(wait=False)

    def workers(self):
        found = []
        for process in (process for host in self.rig.alive for process in host.processes()):
            with suppress(psutil.Error):
                if "".join(process.cmdline()).startswith(("ray::Worker", "ray::Rank")):
                    found.append(process)
        return found

    def kill_workers(self, chosen=None):
        for process in self.workers() if chosen is None else chosen:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _ask(self, line):
        print(line, file=self.driver.stdin, flush=True)
        if not select.select([self.driver.stdout], [], [], JOB_SECONDS)[0]:
            raise TimeoutError(f"no answer to {line!r} in {JOB_SECONDS} s")
        if not (answer := self.driver.stdout.readline().strip()):
            raise RuntimeError((self.rig.folder / "driver.log").read_text())
        return answer
