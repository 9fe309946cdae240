"""Hosts and workers are killed in the middle of jobs, which must give the same bits regardless."""

import signal

import pytest

from tests.hosts.chaos import Chaos
from tests.hosts.rig import Rig


@pytest.fixture(scope="module")
def chaos():
    with Rig(hosts=3, cpus=1) as rig:
        yield Chaos(rig)


def settled(chaos, job):
    """The job's digest with every host at work; a laptop's, with no Ray, must be the same."""
    for host in chaos.rig.alive:
        host.wait()
    alone, spread = chaos.run(job, workers=0), chaos.run(job)
    assert spread["digest"] == alone["digest"]
    assert "combine" in spread["stages"] and "combine" not in alone["stages"]
    return alone["digest"]


@pytest.mark.parametrize(
    ("job", "stage", "after"),
    [
        ("written", "reduce", 1),
        ("chained", "map", 6),
        ("chained", "combine", 8),
        ("copies", "union", 1),
    ],
)
def test_a_killed_host_changes_no_bit(chaos, job, stage, after):
    expected = settled(chaos, job)
    answer = chaos.run(job, lambda: chaos.kill_host(which=0), stage=stage, after=after)
    assert answer.get("digest") == expected and answer["retries"], answer


def test_killing_every_worker_changes_no_bit(chaos):
    expected = settled(chaos, "written")
    answer = chaos.run("written", chaos.kill_workers, stage="reduce")
    assert answer.get("digest") == expected and answer["retries"], answer
    expected = settled(chaos, "copies")  # they die idle, just before they are to make the copies
    answer = chaos.run("copies", chaos.kill_workers, stage="reduce", after=4)
    assert answer.get("digest") == expected and answer["harmed"], answer


DRIVER = """
    import os, time
    import numpy as np, ray
    import mrframe as mr

    def where(_):
        time.sleep(0.3)
        return ray.get_runtime_context().get_node_id()

    def fill(batch):
        return {"x": np.arange(100_000) + batch["n"][0]}

    def vary(batch):
        return {"x": np.random.default_rng().permutation(100_000)}

    def say(*what):
        print(*what, flush=True)

    say("ready")
    nodes = set()
    while len(nodes) < 2:
        nodes = set(mr.from_items(range(8), partitions=8).map(where).collect())
    seeds = mr.from_arrow({"n": range(4)}, partitions=4)
    steady, varying = (seeds.map_batches(f, format="numpy").cache() for f in (fill, vary))
    say("spread")
    input()
    say(steady.reduce(n=mr.Count(), s=mr.Sum("x")), mr.last_report().retries > 0)
    try:
        varying.to_arrow()
    except mr.WorkerError as error:
        say(error)
    try:
        on = os.environ["HOME"] + "/on"
        mr.from_items([3600]).map(lambda n: open(on, "w") and time.sleep(n)).collect()
    except KeyboardInterrupt:
        say(mr.from_items([1, 2]).reduce(max))
"""


def test_the_pool_grows_and_shrinks_and_a_cache_is_rebuilt_or_says_why_not(make_rig):
    rig = make_rig(hosts=1, cpus=1)
    driver = rig.start(DRIVER)
    assert driver.stdout.readline() == "ready\n"
    newcomer = rig.add_host()
    assert driver.stdout.readline() == "spread\n", driver.stderr.read()
    newcomer.kill()
    print(file=driver.stdin, flush=True)
    total = 4 * sum(range(100_000)) + 6 * 100_000
    assert driver.stdout.readline() == f"{ {'n': 400_000, 's': total} } True\n", (
        driver.stderr.read()
    )
    assert "gave other rows the second time" in driver.stdout.readline()
    while not (rig.head.folder / "home" / "on").exists():
        assert driver.poll() is None
    driver.send_signal(signal.SIGINT)
    assert driver.communicate()[0] == "2\n"
