"""Schedules, run on paper: a chunk's value is the list of ranks that went into it, in order."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrframe.collective import cost, schedules
from mrframe.collective.schedules import Merge

SIZES = [*range(1, 19), 31, 32, 33, 100]


def simulate(by_rank):
    held = [[[rank] for _ in range(schedule.chunks)] for rank, schedule in enumerate(by_rank)]
    for steps in zip(*(schedule.steps for schedule in by_rank), strict=True):
        sent = {
            (rank, send.peer): [held[rank][chunk] for chunk in send.chunks]
            for rank, (send, _) in enumerate(steps)
            if send
        }
        for rank, (_, receive) in enumerate(steps):
            if receive:
                for chunk, theirs in zip(
                    receive.chunks, sent.pop((receive.peer, rank)), strict=True
                ):
                    mine = held[rank][chunk]
                    merged = {Merge.BEFORE: theirs + mine, Merge.AFTER: mine + theirs}
                    held[rank][chunk] = merged.get(receive.merge, theirs)
        assert not sent, "a send must be received in its own step"
    return held


def run(schedule, size, *root):
    return simulate([schedule(rank, size, *root) for rank in range(size)])


def assert_all_reduced(held):
    assert all(chunks == held[0] for chunks in held), "every rank must get the same order"
    assert all(sorted(chunk) == list(range(len(held))) for chunk in held[0])


@pytest.mark.parametrize("algorithm", cost.FLAT)
def test_all_reduce_takes_every_rank_once_and_keeps_order_if_it_says_so(algorithm):
    for size in SIZES:
        held = run(cost.FLAT[algorithm], size)
        assert_all_reduced(held)
        if size > 1:
            in_order = all(chunk == sorted(chunk) for chunk in held[0])
            assert in_order == (algorithm in cost.KEEP_RANK_ORDER)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=20))
def test_hierarchical_suits_any_placement_and_each_node_sends_a_rings_share(placement):
    nodes = [[r for r, home in enumerate(placement) if home == node] for node in set(placement)]
    by_rank = [schedules.hierarchical(rank, nodes) for rank in range(len(placement))]
    assert_all_reduced(simulate(by_rank))
    for node in nodes:
        sends = [send for rank in node for send, _ in by_rank[rank].steps if send]
        leaving = sum(len(send.chunks) for send in sends if send.peer not in node)
        assert leaving * len(nodes) == 2 * (len(nodes) - 1) * by_rank[0].chunks


def test_the_rest_of_the_family():
    for size in SIZES[:12]:
        ranks = list(range(size))
        assert run(schedules.scan, size) == [[ranks[: rank + 1]] for rank in ranks]
        assert run(schedules.exscan, size)[1:] == [[ranks[:rank]] for rank in ranks[1:]]
        assert run(schedules.all_to_all, size) == [[[peer] for peer in ranks]] * size
        assert run(schedules.ring_all_gather, size) == [[[peer] for peer in ranks]] * size
        for rank in ranks:
            assert sorted(run(schedules.ring_reduce_scatter, size)[rank][rank]) == ranks
            assert run(schedules.ordered_reduce_scatter, size)[rank][rank] == ranks
            assert run(schedules.tree_reduce, size, rank)[rank] == [ranks]
            assert run(schedules.tree_broadcast, size, rank) == [[[rank]]] * size
            assert run(schedules.chain_broadcast, size, rank) == [[[rank]]] * size
            assert run(schedules.gather, size, rank)[rank] == [[peer] for peer in ranks]


@pytest.mark.parametrize("algorithm", cost.FLAT)
def test_the_cost_model_counts_what_the_schedule_does(algorithm):
    for size in SIZES:
        by_rank = [cost.FLAT[algorithm](rank, size) for rank in range(size)]
        rounds = list(zip(*(schedule.steps for schedule in by_rank), strict=True))
        arrivals = [[receive for _, receive in steps if receive] for steps in rounds]
        sent = sum(max(len(r.chunks) for r in step) for step in arrivals)
        combined = sum(
            max(len(r.chunks) * (r.merge is not Merge.REPLACE) for r in step) for step in arrivals
        )
        chunks = by_rank[0].chunks
        expected = (len(rounds), sent / chunks, combined / chunks)
        assert cost.work(algorithm, size) == pytest.approx(expected)


def topology(*crowds):
    ranks = iter(range(sum(crowds)))
    return cost.Topology([[next(ranks) for _ in range(crowd)] for crowd in crowds], cost.SHM)


@pytest.mark.parametrize(
    ("crowds", "nbytes", "commutative", "expected"),
    [
        ([8], 8, True, "recursive_doubling"),
        ([8], 2**26, True, "ring"),
        ([8], 2**26, False, "halving_doubling"),
        ([1] * 64, 2**20, True, "halving_doubling"),
        ([1] * 6, 2**26, True, "ring"),
        ([8] * 4, 2**26, True, "hierarchical"),
    ],
)
def test_auto_follows_the_model(crowds, nbytes, commutative, expected):
    assert cost.choose(nbytes, topology(*crowds), commutative=commutative) == expected
