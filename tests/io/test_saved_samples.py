"""States that release 0.1 saved, of every aggregate over every type that it took, still open."""

from contextlib import nullcontext
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import mrframe as mr
from tests.io.saved_states import EARLIER, LATER, TYPES, file_name, reduced
from tests.support import close

SAMPLES = Path(__file__).parent / "samples" / "states-v1"


@pytest.mark.parametrize("name", TYPES)
def test_version_1_gives_what_one_run_over_all_the_rows_gives(name, in_process):
    path = SAMPLES / file_name(name)
    aggregates = pq.read_schema(path).names[1:]
    ranked = name.startswith("ordered")  # which that release took for plain values
    with pytest.warns(mr.InputWarning, match="order is not used") if ranked else nullcontext():
        merged = reduced(name, LATER, aggregates, len(EARLIER)).merge_states(path)
    whole = reduced(name, EARLIER + LATER, aggregates, decoded=ranked)
    found, expected = merged.to_arrow().sort_by("k"), whole.to_arrow().sort_by("k")
    assert aggregates and found.schema == expected.schema
    differing = [column for column in found.column_names if found[column] != expected[column]]
    assert [c for c in differing if not close(found[c].to_pylist(), expected[c].to_pylist())] == []
