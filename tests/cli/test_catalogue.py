import json

import pytest
from typer.testing import CliRunner

import mrframe as mr
from mrframe.algebra.builtin import Aggregate
from mrframe.cli import catalogue
from mrframe.cli.app import app


def test_every_built_in_has_a_name():
    public = (getattr(mr, name) for name in mr.__all__)
    kinds = {
        kind.__name__ for kind in public if isinstance(kind, type) and issubclass(kind, Aggregate)
    }
    assert kinds == {usage.split()[0] for usage in catalogue._KINDS.values()}


def test_aggregate(tmp_path):
    (tmp_path / "t.csv").write_text("k,x,who\na,1e16,p\na,1.0,q\na,-1e16,r\na,1.0,s\n")
    wanted = [
        "count",
        "sum:x",
        "mid=quantile:x:0.5",
        "argmin:x:who",
        "all=concat:who::",
        "TopK:x:1",
    ]
    line = ["aggregate", str(tmp_path), "--by", "k", "--exact", "--format", "json"]
    result = CliRunner().invoke(
        app, [*line, *(f"--agg={text}" for text in wanted)], catch_exceptions=False
    )
    assert json.loads(result.stdout) == [
        {
            "k": "a",
            "count": 4,
            "sum_x": 2,
            "mid": 1,
            "argmin_x_who": "r",
            "all": "p:q:r:s",
            "topk_x_1": [1e16],
        }
    ]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["total:x"], "no aggregate is called 'total'; there are: count, sum"),
        (["quantile:x"], "write quantile:X:q, not quantile:x"),
        (["topk:x:many"], "write topk:X:k"),
        (["quantile:x:2"], "q must be a number from 0 to 1"),
        (["sum:x", "sum:x"], "two aggregates are named 'sum_x'"),
    ],
)
def test_misuse_is_named(texts, message):
    with pytest.raises(mr.UsageError, match=message):
        catalogue.parse(texts, exact=False)
