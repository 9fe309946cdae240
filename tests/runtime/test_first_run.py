"""What is compiled, how often, and what is said of it."""

from tests.support import python, script

NOTICE = "mrframe: compiling for this machine"
JOB = """
    import sys

    import mrframe as mr
    from mrframe.runtime import scheduler

    scheduler.STRAGGLER_SECONDS = float("inf")  # doubling would kill a worker, and start a third
    mr.init(workers=int(sys.argv[1]))
    triple = mr.Monoid(0, lambda a, b: a + b, lift=lambda x: 3 * x, compiled=True)
    for last in (4, 5):
        frame = mr.from_arrow({"x": [1, 2, 3, last]}, partitions=4)
        print("total", frame.reduce(r=triple.on("x"))["r"])
"""


def test_workers_compile_a_monoid_once_between_them_and_say_so_once(tmp_path):
    path = script(tmp_path, JOB)
    env = {"MRFRAME_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    first = python(path, 2, env=env)
    assert first.stderr.startswith(NOTICE) and first.stderr.count("\n") == 1
    lines = first.stdout.splitlines()
    assert [line for line in lines if line.startswith("total")] == ["total 30", "total 33"]
    saved = [line.split()[-1] for line in lines if "data saved" in line]
    loaded = [line.split()[-1] for line in lines if "data loaded" in line]
    # Each loop is compiled by one worker, and loaded once at most by the other.
    assert 0 < len(saved) == len(set(saved)) and len(loaded) == len(set(loaded))

    second = python(path, 0, env=env)
    assert second.stderr == "" and "data saved" not in second.stdout


def test_the_notice_is_given_in_process_too(tmp_path):
    source = "from mrframe.kernels.strings.utf8 import *; assert is_utf8(np.zeros(9, 'u1'))"
    env = {"MRFRAME_CACHE_DIR": str(tmp_path)}
    assert python("-c", source, env=env).stderr.startswith(NOTICE)
