"""`mrframe submit` and its kin, from a laptop to a real Jobs server."""

import json
import signal

import pytest

from tests.support import script

MRFRAME = ["-m", "mrframe"]
SLEEPER = """
    import time
    try:
        print("asleep")
        time.sleep(3600)
    finally:
        print("tidied up")
"""


@pytest.fixture
def mrframe(rig, laptop):
    def run(command, *arguments, **options):
        address = ["--address", rig.jobs_url]
        return laptop.run(MRFRAME, command, *address, *arguments, check=False, **options)

    return run


def test_a_job_runs_on_every_host_with_all_that_it_needs(rig, laptop, mrframe):
    (folder := laptop.folder / "project").mkdir()
    (folder / "tools").mkdir()
    # The lock keeps the module from travelling by value, so every worker must import it.
    script(folder / "tools", """
        import pathlib, threading, time, ray
        lock = threading.Lock()

        def met(place):
            with lock:
                pathlib.Path(place, ray.get_runtime_context().get_node_id()).touch()
            while len(list(pathlib.Path(place).iterdir())) < 2:
                time.sleep(0.02)
            return 1
    """, "meeting.py")  # fmt: skip
    (folder / "factor.txt").write_text("7")
    script(folder, """
        import os, pathlib, sys, mrframe as mr
        from tools import meeting
        factor = int(pathlib.Path(__file__).with_name("factor.txt").read_text())
        places = mr.from_items([sys.argv[1]] * 4, partitions=4)
        print(factor * places.map(meeting.met).reduce(mr.Sum()))
        print(sys.argv[2:], os.environ["COLOUR"])
        print("a remark", file=sys.stderr)
        sys.exit(3)
    """, "job.py")  # fmt: skip
    (place := rig.folder / "meeting").mkdir()
    options = ["--include", "factor.txt", "--env", "COLOUR=red"]
    own = rig.private / "project" if rig.isolated else folder
    done = mrframe("submit", "job.py", *options, "--", place, "--a b", "$é'", cwd=own)
    assert (done.returncode, done.stderr) == (3, "a remark\n")
    assert done.stdout == f"28\n{['--a b', '$é' + chr(39)]} red\n"
    assert {path.name for path in place.iterdir()} == {host.node_id for host in rig.alive}


def test_a_detached_job_is_followed_up_and_stopped(rig, laptop, mrframe, tmp_path):
    job = mrframe("submit", script(tmp_path, SLEEPER, "nap.py"), "--detach").stdout.strip()
    assert job.startswith("nap-")
    following = laptop.start(MRFRAME, "logs", "-f", job, env={"RAY_ADDRESS": rig.jobs_url})
    assert following.stdout.readline() == "asleep\n"
    assert mrframe("status", job).stdout.splitlines()[1].split()[:2] == [job, "running"]
    assert mrframe("stop", job).stdout.splitlines()[1].split()[:2] == [job, "stopped"]
    assert following.communicate() == ("tidied up\n", f"mrframe: job {job} was stopped\n")
    assert following.returncode == 1
    assert mrframe("logs", job).stdout == "asleep\ntidied up\n"
    assert "there is no job nap at" in mrframe("logs", "nap").stderr


def test_ctrl_c_stops_the_job(rig, laptop, mrframe, tmp_path):
    job = script(tmp_path, SLEEPER, "doze.py")
    source = """
        import signal, mrframe.cli
        signal.signal(signal.SIGINT, signal.default_int_handler)
        mrframe.cli.main()
    """
    submitting = laptop.start(source, "submit", job, "--address", rig.jobs_url)
    assert submitting.stdout.readline() == "asleep\n"
    submitting.send_signal(signal.SIGINT)
    assert submitting.communicate()[1].startswith("mrframe: stopping doze-")
    assert submitting.returncode == 130
    last = mrframe("status").stdout.splitlines()[-1].split()
    assert (last[1], last[-1]) == ("stopped", "doze.py")


def test_a_built_in_command_delivers_its_results_to_the_laptop(rig, laptop, mrframe, tmp_path):
    (tmp_path / "t.csv").write_text("v\n1\n2\nmany\n3\n9\n")
    own = rig.private if rig.isolated else laptop.folder
    options = "--column v --bins 2 --range -1 5 --on-error skip --format json --workers 1"
    files = ["--bad-records", own / "bad.jsonl", "--plot", own / "v.svg"]
    done = mrframe("histogram", "t.csv", *options.split(), *files, cwd=tmp_path)
    assert [row["count"] for row in json.loads(done.stdout)] == [1, 2], done.stderr
    assert "1 bad record skipped" in done.stderr and "1 above" in done.stderr
    assert json.loads((laptop.folder / "bad.jsonl").read_text())["line"] == 4
    assert "1 above" in (laptop.folder / "v.svg").read_text()


def test_an_input_that_only_the_laptop_has(links, rig, laptop, mrframe, tmp_path):
    (laptop.folder / "mine.txt").write_text("a b")
    job = script(tmp_path, "import sys, mrframe as mr; mr.read_text(sys.argv[1]).to_arrow()")
    done = mrframe("submit", job, "--", path := rig.private / "mine.txt")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert f"{path} on host0, which runs the job and cannot see {laptop.name}'s" in done.stderr
    assert "use a file system that every node mounts" in done.stderr


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RAY_AUTH_TOKEN": "stale"}, "refused the token in RAY_AUTH_TOKEN: run `ray get-auth"),
        ({"RAY_AUTH_TOKEN": None}, "no token for Ray at http://"),
    ],
)
def test_a_token_that_is_refused(mrframe, variables, message):
    done = mrframe("status", env=variables)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr and "stale" not in done.stderr
