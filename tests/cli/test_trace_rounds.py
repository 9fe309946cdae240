import pytest
from typer.testing import CliRunner

from mrframe.cli.app import app


def trace(line):
    result = CliRunner().invoke(app, ["trace", *line.split()], catch_exceptions=False)
    return [" ".join(row.split()) for row in result.stdout.splitlines()]


def test_the_strided_tree():
    assert trace("tree 3 1 4 1 5 9 2 6") == [
        "input: 3 1 4 1 5 9 2 6",
        "round 1: 8 10 6 7",
        "round 2: 14 17",
        "round 3: 31",
        "work: 7 combines; span: 3 rounds, against 7 serial steps",
    ]


def test_neighbours_pair_when_order_matters():
    assert trace("tree a b c --op concat")[1:3] == ["round 1: ab c", "round 2: abc"]
    assert trace("tree -1.5 -2 --op max")[1] == "round 1: -1.5"


@pytest.mark.parametrize(
    ("method", "work", "span"), [("pairwise", 11, 5), ("blelloch", 14, 6), ("hillis-steele", 17, 3)]
)
def test_scans(method, work, span):
    *rounds, cost, result = trace(f"scan 3 1 4 1 5 9 2 6 --method {method}")
    assert result == "result: 3 4 8 9 14 23 25 31"
    assert cost.startswith(f"work: {work} combines; span: {span} rounds")
    assert rounds[-1].startswith(f"round {span}:") and "3 4 8 9 14 23 25 31" in rounds[-1]
