import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from tests.support import frame_of, rows

pytestmark = pytest.mark.usefixtures("in_process")


def listed(group):
    return {"k": group["k"][:1], "rows": [group["row"].to_pylist()]}


@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 3), st.sampled_from([None, "t"]))
def test_a_function_gets_each_whole_group_in_order(seed, mappers, reducers, order_by):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "k": rng.choice(["a", "b", "c"], 40),
            "t": rng.choice([1, 2, np.nan], 40),
            "row": range(40),
        }
    )
    frame = mr.from_pandas(data, partitions=mappers).with_options(partitions=reducers)
    expected = data.sort_values(order_by or "row", kind="stable").groupby("k")["row"].agg(list)
    assert dict(rows(frame.map_groups("k", listed, order_by=order_by))) == expected.to_dict()


def test_keys_meet_as_they_do_in_reduce_by_key():
    frame = frame_of(
        {"k": [0, None], "row": [0, 1]}, {"k": [np.nan, -0.0, -np.nan, None], "row": [2, 3, 4, 5]}
    )
    for partitioner in None, lambda keys, n: np.signbit(keys["k"].fill_null(1)):
        result = frame.with_options(partitions=2, partitioner=partitioner).map_groups("k", listed)
        assert repr(rows(result)) == "[(0.0, [0, 3]), (None, [1, 5]), (nan, [2, 4])]"


def test_numpy_groups_on_actors(ray_session):
    frame = mr.from_numpy({"k": np.arange(9000) % 3, "x": np.arange(9000)})
    centred = frame.map_groups("k", lambda g: {"x": g["x"] - g["x"].mean()}, format="numpy")
    assert centred.reduce(n=mr.Count(), s=mr.Sum("x"), top=mr.Max("x")) == {
        "n": 9000,
        "s": 0,
        "top": 4498.5,
    }


def test_an_error_names_the_group():
    with pytest.raises(mr.TaskError, match=r"ZeroDivisionError.* on the group \{'k': 'a'\}"):
        mr.from_arrow({"k": ["a"]}).map_groups("k", lambda group: 1 / 0).to_arrow()


def test_no_groups_keep_their_columns():
    nothing = mr.from_arrow({"k": [1], "x": [1]}, partitions=2).filter(mr.col("x") > 5)
    assert nothing.map_groups("k", lambda group: group).to_arrow().to_pydict() == {"k": [], "x": []}
