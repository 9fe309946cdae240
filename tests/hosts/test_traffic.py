"""What crosses the links between hosts, and what happens when nothing can."""

import json
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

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
        from mrframe.runtime import dispatch
        dispatch.STRAGGLER_SECONDS = float("inf")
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


def test_a_cut_link_ends_a_collective_at_its_timeout(links, make_rig):
    source = """
        import json, time, numpy as np, mrframe as mr

        def train(comm):
            x = np.ones(1 << 20)
            while True:
                comm.all_reduce(x, op="max", out=x)

        with mr.Group(2, timeout=2, cpus_per_rank=1) as group:
            input(); print(group.run(lambda comm: int(comm.all_reduce(1))), flush=True)
            try:
                group.run(train)
            except mr.CollectiveError as error:
                print(json.dumps(str(error)), flush=True)
    """
    # Ray must not be the one to notice.
    rig = make_rig(hosts=2, system_config={"health_check_failure_threshold": 1000})
    host = rig.hosts[1]
    with rig.start(source) as driver:
        assert step(driver) == [2, 2]
        while host.traffic().sent < 20 * MIB:
            assert driver.poll() is None
            time.sleep(0.01)
        host.cut()
        cut = time.monotonic()
        message = json.loads(driver.stdout.readline())
        assert time.monotonic() - cut > 1.5
        host.restore()
    assert "rank 1" in message and "2 s" in message, message
    assert driver.returncode == 0
