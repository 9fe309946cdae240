"""Skipping that is asked for too late to cover the step that fails."""

import pytest

import mrframe as mr

pytestmark = pytest.mark.usefixtures("in_process")

HINT = "options hold only from where they are set"


def fail(_):
    raise KeyError("no")


def skipping(rows):
    return rows.with_options(on_error="skip")


def message(run, kind=mr.TaskError):
    with pytest.raises(kind) as caught:
        run()
    return str(caught.value)


@pytest.mark.parametrize("verb", ["map", "flat_map", "filter", "map_values"])
def test_a_records_function_says_why_it_was_not_skipped(verb):
    failing = getattr(mr.from_items([(1, 2)]), verb)(fail)
    for run in skipping(failing).collect, skipping(failing.distinct()).map(str).count:
        assert message(run).count(HINT) == 1
    assert HINT not in message(failing.collect)
    assert HINT not in message(skipping(failing).with_options(on_error="raise").collect)


def test_so_does_a_batchs_function_on_ray(ray_session, tmp_path):
    late = skipping(mr.from_arrow({"x": [1]}).map_batches(fail).sort("x")).limit(1)
    for run in late.count, late.cache, lambda: late.write_parquet(tmp_path / "out"):
        assert HINT in message(run)


def test_so_does_a_file_that_is_read_before_a_shuffle(tmp_path):
    (tmp_path / "t.csv").write_text("k,v\na,1\nbroken\na,2\n")
    assert HINT in message(skipping(mr.read_csv(tmp_path).distinct()).count, mr.InputError)


def test_so_does_the_other_side_of_a_join_or_a_union():
    sound = mr.from_items([(1, 2)])
    late = skipping(sound.map(fail))
    for rows in sound.join(late, "semi"), sound.union(late).distinct():
        assert HINT in message(rows.count)


def test_what_skipping_never_covers_does_not_blame_its_place():
    def exhaust(_):
        raise MemoryError

    items = skipping(mr.from_items([1]))
    groups = skipping(mr.from_arrow({"k": [1]}).map_groups("k", fail))
    for rows in items.map_partitions(fail), items.map(exhaust), groups:
        assert HINT not in message(rows.count)
