"""`cache` and `broadcast`, on real actors and in process."""

import gc
import os
import signal

import numpy as np
import pytest
import ray

import mrframe as mr
from mrframe.runtime.task_queue import WAIT_SECONDS, TaskQueue, home
from tests.support import python, rows, script, wait_until


def test_a_cache_is_computed_once_and_outlives_its_workers(ray_session, tmp_path):
    def logged(batch):
        with (tmp_path / "calls").open("a") as log:
            log.write(f"{os.getpid()}\n")
        return batch

    cached = mr.from_arrow({"x": np.arange(300_000)}).map_batches(logged).cache()
    assert repr(cached) == "Frame(x: int64)" and "a cache of 300,000 rows" in cached.explain()
    for pid in set((calls := (tmp_path / "calls").read_text()).split()):
        os.kill(int(pid), signal.SIGKILL)
    for _ in range(2):
        assert cached.reduce(s=mr.Sum("x")) == {"s": sum(range(300_000))}
    assert (tmp_path / "calls").read_text() == calls
    mr.init(workers=0)
    assert cached.limit(2).records("x").collect() == [0, 1]


@pytest.mark.parametrize("where", ["in_process", "ray_session"])
def test_nobody_can_change_cached_records(where, request):
    request.getfixturevalue(where)
    cached = mr.from_items(range(4)).map(lambda n: (n % 2, [n])).cache()
    cached.collect()[0][1].clear()
    cached.map(lambda pair: pair[1].clear()).collect()
    assert sorted(cached.reduce_by_key(lambda a, b: a.extend(b) or a).collect())[0] == (0, [0, 2])
    assert cached.collect() == [(0, [0]), (1, [1]), (0, [2]), (1, [3])]


def test_an_empty_cache_keeps_its_columns(in_process):
    empty = mr.from_arrow({"k": ["a"], "x": [1]}).filter(mr.col("x") < 0).cache()
    assert empty.sort("k").join(empty, "k").to_arrow().column_names == ["k", "x", "x_right"]
    assert rows(empty.reduce_by_key("k", n=mr.Count())) == []
    assert mr.from_items([]).cache().sort().collect() == []


def test_rounds_let_go_of_what_is_behind_them(ray_session):
    def references():
        gc.collect()
        return len(ray._private.worker.global_worker.core_worker.get_all_reference_counts())

    state, counts = mr.from_arrow({"k": np.arange(99), "x": np.zeros(99)}).cache(), []
    for _ in range(20):
        step = mr.broadcast(np.ones(99))
        moved = state.map_batches(
            lambda b, s=step: b | {"x": b["x"] + s.value[b["k"]]}, format="numpy"
        )
        state = moved.reduce_by_key("k", x=mr.Sum("x")).cache()
        counts.append(references())
    assert state.reduce(x=mr.Min("x")) == {"x": 20}
    wait_until(lambda: references() <= counts[5] + 4)  # workers let go of theirs a little later


def test_a_broadcast_arrives_read_only_as_it_is_shared(ray_session):
    table = mr.broadcast(np.arange(1_000_000))
    seen = mr.from_items([5, 7]).map(lambda n: (int(table.value[n]), table.value.flags.writeable))
    assert seen.collect() == [(5, False), (7, False)]
    mr.init(workers=0)
    assert seen.collect() == [(5, False), (7, False)]


def test_a_node_takes_whole_groups_and_waits_before_it_takes_anothers_input():
    waiting = TaskQueue()
    for number in range(6):
        waiting.add(number, number // 3)
    assert [waiting.take(node) for node in "ababbb"] == [0, 3, 1, 4, 5, 2]
    waiting.add(6, node=home([("a", 1 << 20), ("b", 1 << 10)]))
    assert waiting.offers("a", 0) and not waiting.offers("b", 0)
    assert waiting.offers("b", WAIT_SECONDS) and waiting.take("b") == 6 and not waiting
    assert home([("a", 1 << 20), ("b", 1 << 20)]) is None


def test_rows_kept_on_a_ray_that_is_gone_are_an_error_and_a_broadcast_is_sent_again(tmp_path):
    source = """
        import mrframe as mr
        mr.init(workers=1, object_store_memory="100MB")
        import ray
        print(ray.cluster_resources()["object_store_memory"])
        value = mr.broadcast(3)
        cached = mr.from_items([1]).map(lambda n: n * value.value).cache()
        mr.shutdown()
        print(mr.from_items([1]).map(lambda n: n * value.value).collect())
        for use in cached, cached.map(str):
            try:
                use.collect()
            except mr.WorkerError as error:
                print(error)
    """
    gone = "these rows were kept on a Ray that has since been shut down"
    assert python(script(tmp_path, source)).stdout.splitlines() == [
        "100000000.0",
        "[3]",
        gone,
        gone,
    ]
