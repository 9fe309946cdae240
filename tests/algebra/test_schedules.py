"""Rounds and operation counts, against theory. `test_arrays.py` shows that the schedules work."""

import pytest

from mrframe.algebra import schedules


def work_and_span(rounds):
    sizes = [len(round_.out) for round_ in rounds if round_.out]
    return sum(sizes), len(sizes)


@pytest.mark.parametrize("log", range(1, 12))
def test_the_scans_cost_what_theory_says(log):
    n = 2**log
    assert work_and_span(schedules.pairwise(n).rounds) == (2 * n - 2 - log, 2 * log - 1)
    assert work_and_span(schedules.blelloch(n).rounds) == (2 * (n - 1), 2 * log)
    assert work_and_span(schedules.hillis_steele(n).rounds) == (n * log - n + 1, log)


@pytest.mark.parametrize("commutative", [False, True])
def test_a_tree_wastes_no_combine(commutative):
    for n in range(1, 200):
        assert work_and_span(schedules.tree(n, commutative=commutative)) == (
            n - 1,
            (n - 1).bit_length(),
        )
