import json
import math
from itertools import pairwise, product

import numpy as np
import pytest


@pytest.fixture
def decode(run_job, tmp_path):
    def run(model, observations):
        (tmp_path / "model.json").write_text(json.dumps(model))
        path, score = run_job("viterbi", tmp_path / "model.json", *observations).splitlines()
        return path.split(), float(score)

    return run


@pytest.mark.parametrize("length", [1, 2, 7])
def test_agrees_with_trying_every_path(decode, length):
    rng = np.random.default_rng(length)

    def distribution(outcomes):
        return dict(
            zip(map(str, rng.permutation([*outcomes])), rng.dirichlet([1, 1]), strict=False)
        )

    model = {
        "start": distribution("ABC"),
        "transition": {state: distribution("ABC") for state in "ABC"},
        "emission": {state: distribution("xy") for state in "ABC"},
    }
    seen = rng.choice(["x", "y"], length)

    def probability(path):
        moves = (model["transition"][s].get(t, 0) for s, t in pairwise(path))
        emissions = (model["emission"][s][o] for s, o in zip(path, seen, strict=True))
        return math.prod([model["start"].get(path[0], 0), *moves, *emissions])

    path, score = decode(model, seen)
    best = max(map(probability, product("ABC", repeat=length)))
    assert probability(path) == pytest.approx(best, rel=1e-12)
    assert score == pytest.approx(math.log(best))


def test_a_long_sequence_does_not_underflow_and_an_impossible_one_fails(decode):
    model = {"start": {"A": 1}, "transition": {"A": {"A": 1}}, "emission": {"A": {"x": 0.1}}}
    assert decode(model, "x" * 400) == (["A"] * 400, pytest.approx(400 * math.log(0.1)))
    with pytest.raises(SystemExit, match="cannot produce"):
        decode(model, "xy")
