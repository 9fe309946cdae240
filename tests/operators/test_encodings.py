"""However Arrow encodes a column, and at whatever depth, its values give the same results."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mrframe as mr

pytestmark = pytest.mark.usefixtures("in_process")

CHUNKS, ROWS = 3, 100


def words(chunk):
    """More in all than an index of 8 bits can tell apart."""
    return [None if row == 2 else f"word {chunk} {row}" for row in range(ROWS)]


def with_narrow_indices(values):
    return pa.array(values).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string()))


ENCODINGS = {
    "view": lambda values: pa.array(values, pa.string_view()),
    "runs": lambda values: pc.run_end_encode(pa.array(values)),
    "null in a dictionary": lambda values: pa.array(values).dictionary_encode("encode"),
    "narrow indices": with_narrow_indices,
}
OFFSETS = pa.array(range(ROWS + 1), pa.int32())
NESTS = {
    "bare": lambda items: items,
    "list": lambda items: pa.ListArray.from_arrays(OFFSETS, items),
    "large list": lambda items: pa.LargeListArray.from_arrays(OFFSETS, items),
    "vector": lambda items: pa.FixedSizeListArray.from_arrays(items, 1),
    "struct": lambda items: pa.StructArray.from_arrays([items], ["inner"]),
    "map": lambda items: pa.MapArray.from_arrays(OFFSETS, pa.array(range(ROWS)), items),
    "list of structs": lambda items: NESTS["list"](NESTS["struct"](items)),
}
STEPS = {
    "filter": lambda frame: frame.filter(mr.col("k") > 0),
    "sort": lambda frame: frame.sort("id", descending=True),
    "repartition": lambda frame: frame.repartition(2),
    "sample": lambda frame: frame.sample(0.5, seed=1),
    "join": lambda frame: frame.join(mr.from_arrow({"k": [1], "other": [2]}), "k"),
    "semi join": lambda frame: frame.join(mr.from_arrow({"k": [1]}), "k", how="semi"),
    "count": lambda frame: frame.reduce_by_key("k", id=mr.Min("id"), n=mr.Count("x")),
    "groups": lambda frame: frame.map_groups("k", lambda rows: rows),
    "numpy": lambda frame: frame.map_batches(lambda rows: rows, format="numpy"),
}


@pytest.mark.parametrize(
    ("encoding", "nest"),
    [(e, nest) for e in ENCODINGS for nest in NESTS if e != "runs" or nest == "bare"],
)
def test_an_encoded_column_acts_as_its_plain_twin(encoding, nest):
    def results(encode):
        column = pa.chunked_array([NESTS[nest](encode(words(n)))[1:] for n in range(CHUNKS)])
        ids = range(len(column))
        frame = mr.from_arrow({"id": ids, "k": [id_ % 3 for id_ in ids], "x": column})
        return {
            name: sorted(step(frame).to_arrow().to_pylist(), key=lambda row: row["id"])
            for name, step in STEPS.items()
        }

    expected = results(pa.array)
    assert len(expected["sort"]) == CHUNKS * (ROWS - 1)
    assert results(ENCODINGS[encoding]) == expected


def test_only_the_named_levels_of_an_index_are_columns():
    index = pd.MultiIndex.from_tuples([("a", 7), ("b", 8)], names=["key", None])
    frame = mr.from_pandas(pd.DataFrame({"x": [1, 2]}, index=index))
    assert frame.to_arrow().to_pydict() == {"x": [1, 2], "key": ["a", "b"]}
