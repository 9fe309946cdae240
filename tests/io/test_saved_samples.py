"""States that each release saved, of every aggregate over every type that it took, still open."""

from contextlib import nullcontext
from itertools import product
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import mrframe as mr
from tests.io.saved_states import DECIMALS, EARLIER, LATER, TYPES, file_name, reduced
from tests.support import close

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize(("version", "name"), [*product([1], TYPES), *product([2], DECIMALS)])
def test_they_give_what_one_run_over_all_the_rows_gives(version, name, in_process):
    path = SAMPLES / f"states-v{version}" / file_name(name)
    aggregates = pq.read_schema(path).names[1:]
    ranked = name.startswith("ordered")  # which that release took for plain values
    with pytest.warns(mr.InputWarning, match="order is not used") if ranked else nullcontext():
        merged = reduced(name, LATER, aggregates, len(EARLIER)).merge_states(path)
    whole = reduced(name, EARLIER + LATER, aggregates, decoded=ranked)
    found, expected = merged.to_arrow().sort_by("k"), whole.to_arrow().sort_by("k")
    assert aggregates and found.schema == expected.schema
    differing = [column for column in found.column_names if found[column] != expected[column]]
    assert [c for c in differing if not close(found[c].to_pylist(), expected[c].to_pylist())] == []
