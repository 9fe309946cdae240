"""Skipping, and counters."""

import os

import pytest

import mrframe as mr
from tests.support import rows


@pytest.mark.usefixtures("in_process")
class TestInProcess:
    def test_a_files_bad_records_are_counted_and_kept(self, saved):
        path = saved('k,v\na,1\nbroken\n"open,5\na,2\n')
        for partitions in (1, 4):
            frame = mr.read_csv(path, partitions=partitions)
            skipping = frame.with_options(on_error="skip")
            assert rows(skipping.reduce_by_key("k", v=mr.Sum("v"))) == [("a", 3)]
            first, second = (report := mr.last_report()).bad_records
            assert first == mr.BadRecord(str(path), 3, "1 field, not 2", "broken")
            assert (second.line, report.skipped, report.rows_read) == (4, 2, 2)
            with pytest.raises(mr.InputError, match=r"more than 1 .*max_errors.*line 3"):
                skipping.with_options(max_errors=1).to_arrow()
            for strict in (frame, skipping.with_options(on_error="raise")):
                with pytest.raises(mr.InputError, match="line 3: 1 field"):
                    strict.to_arrow()

    def test_a_line_that_is_not_text(self, saved):
        frame = mr.read_text(saved(b"\xc3\xa9 a\nb \xff c\nd")).with_options(on_error="skip")
        assert frame.words().records("word").collect() == ["é", "a", "d"]
        assert [(bad.line, bad.text) for bad in mr.last_report().bad_records] == [(2, r"b \xff c")]

    def test_a_record_that_a_function_raises_on(self):
        def halves(x):
            yield x
            yield 1 / x

        items = mr.from_items([1, 0, 2, 0], partitions=2)
        skipping = items.with_options(on_error="skip")
        assert skipping.flat_map(halves).collect() == [1, 1, 2, 0.5]
        assert skipping.filter(lambda x: 1 / x < 1).map(str).collect() == ["2"]
        assert "ZeroDivisionError" in mr.last_report().bad_records[1].cause
        with pytest.raises(mr.TaskError):
            items.flat_map(halves).with_options(on_error="skip").collect()

    def test_a_row_that_a_batchs_function_raises_on(self):
        def inverse(batch):
            mr.increment("rows", batch.num_rows)
            return {"y": [1 / x for x in batch["x"].to_pylist()]}

        frame = mr.from_arrow({"x": [1, 2, 0, 4, 5]}).with_options(on_error="skip")
        assert frame.map_batches(inverse).records("y").collect() == [1, 0.5, 0.25, 0.2]
        assert mr.last_report().counters == {"rows": 4}
        assert mr.last_report().bad_records[0].text == "{'x': 0}"

    def test_neither_a_first_pass_nor_a_wider_type_counts_twice(self, saved):
        def counted(batch):
            mr.increment("rows", batch.num_rows)
            return batch

        path = saved("k,v\nbroken\n" + "a,1\n" * 300_000 + "a,2.5\n")
        for partitions in (1, 2):
            frame = mr.read_csv(path, partitions=partitions).with_options(on_error="skip")
            frame.map_batches(counted).reduce(h=mr.Histogram("v"))
            assert (mr.last_report().counters, mr.last_report().skipped) == ({"rows": 300_001}, 1)
        twice = mr.from_arrow({"k": [1, 2]}, partitions=2).map_groups("k", counted)
        twice.map_groups("k", counted).repartition(2).reduce(h=mr.Histogram("k"))
        assert mr.last_report().counters == {"rows": 4}
        with pytest.raises(mr.UsageError, match="only in a function that a job runs"):
            mr.increment("rows")


def test_a_task_that_dies_does_not_count_twice(ray_session, tmp_path):
    def count(item):
        if item == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        mr.increment("seen")
        return 1 / item

    records = mr.from_items(range(10), partitions=1).with_options(on_error="skip")
    assert len(records.map(count).collect()) == 9
    report = mr.last_report()
    assert (report.counters, report.skipped, report.retries) == ({"seen": 10}, 1, 1)
