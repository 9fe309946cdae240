"""What crosses the links between hosts, and what happens when nothing can."""

import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import wait_until

MIB = 1 << 20


def step(driver):
    """Let the driver go on to its next line of JSON."""
    print(file=driver.stdin, flush=True)
    line = driver.stdout.readline()
    assert line, driver.stderr.read()
    return json.loads(line)


def test_a_shuffle_crosses_hosts(links, rig, tmp_path):
    """Every file has every key, with values that cannot be compressed; the answer is tiny.

    Each stage has one call for each worker, and none is doubled, so each host has half of both.
    With more calls, a quick host might take most of the mappers, and so all of the reducers.
    """
    keys, files = 400_000, 4
    values = np.random.default_rng(0).integers(0, 1 << 40, (files, keys))
    for number, row in enumerate(values):
        pq.write_table(pa.table({"k": np.arange(keys), "v": row}), tmp_path / f"{number}.parquet")
    source = """
        import json, sys, ray, mrframe as mr
        from mrframe.runtime import scheduler
        scheduler.STRAGGLER_SECONDS = float("inf")
        mr.init()
        hello = ray.remote(resources={"host1": 1})(lambda: None)
        ray.get(hello.remote())  # so that mrframe itself has crossed already
        input(); print(0, flush=True); input()
        rows = mr.read_parquet(sys.argv[1], partitions=4).with_options(partitions=4)
        totals = rows.reduce_by_key("k", v=mr.Sum("v"))
        found = totals.reduce(n=mr.Count(), top=mr.Max("v"), low=mr.Min("v"))
        stages = [[stage.calls, stage.workers] for stage in mr.last_report().stages]
        print(json.dumps([found, stages]), flush=True)
    """
    with rig.start(source, tmp_path) as driver:
        step(driver)
        before = rig.alive[1].traffic()
        found, stages = step(driver)
        sent, received = np.subtract(rig.alive[1].traffic(), before)
    totals = values.sum(axis=0)
    assert found == {"n": keys, "top": totals.max(), "low": totals.min()}
    assert stages[:2] == [[4, 4], [4, 4]]
    # However well a host combines, about half of the keys leave it, each with five random bytes.
    assert min(sent, received) > 2 * keys


def test_a_hierarchical_all_reduce_sends_one_copy_across(rig):
    source = """
        import json, numpy as np, ray, mrframe as mr

        def place(comm):
            return ray.get_runtime_context().get_node_id()

        def reduce(comm, algorithm):
            x = np.arange(2 << 20) * (comm.rank + 1)
            return bool((comm.all_reduce(x, algorithm=algorithm) == np.arange(2 << 20) * 10).all())

        with mr.Group(4, cpus_per_rank=1) as group:
            input(); print(json.dumps(group.run(place)), flush=True)
            for algorithm in ("hierarchical", "ring"):
                input(); print(json.dumps(group.run(reduce, algorithm)), flush=True)
    """
    with rig.start(source) as driver:
        a, b, c, d = step(driver)
        assert a == b != c == d
        for copies in (1, 1.5):  # a ring of four sends 2 * 3/4 of the array over each of its links
            before = rig.isolated and rig.alive[1].traffic()
            assert step(driver) == [True] * 4
            if rig.isolated:
                crossed = np.subtract(rig.alive[1].traffic(), before) / (16 * MIB)
                assert all(copies <= share < copies + 0.2 for share in crossed), crossed


def test_a_cut_link_ends_a_collective_at_its_timeout(links, make_rig, tmp_path):
    source = """
        import pathlib, sys, numpy as np, mrframe as mr
        from tests.support import wait_until

        def train(comm, folder):
            x, watch = np.ones(1 << 20), comm._mesh.watch
            timeout, watch.timeout = watch.timeout, 120  # until the cut, slowness is no fault
            comm.all_reduce(x, out=x)
            watch.timeout = timeout
            (folder / str(comm.rank)).write_text(str(x.min()))
            wait_until((folder / "cut").exists)
            comm.all_reduce(x, out=x)

        with mr.Group(2, timeout=1, cpus_per_rank=1) as group:
            try:
                group.run(train, pathlib.Path(sys.argv[1]))
            except mr.CollectiveError as error:
                print(error, flush=True)
    """
    rig = make_rig(hosts=2)
    host, marks = rig.hosts[1], [tmp_path / "0", tmp_path / "1"]
    with rig.start(source, tmp_path) as driver:
        wait_until(lambda: all(map(Path.exists, marks)) or driver.poll() is not None)
        host.cut()
        cut = time.monotonic()
        (tmp_path / "cut").touch()
        message = driver.stdout.readline()
        assert time.monotonic() - cut >= 1
        host.restore()
    assert [mark.read_text() for mark in marks] == ["2.0"] * 2
    assert message == "all_reduce failed: rank 1 did not take part within 1 s\n"
    assert driver.returncode == 0
