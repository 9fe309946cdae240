"""Gathers and all-to-all of arrays whose lengths differ."""

import numpy as np
import pytest

from tests.collective.ranks import TRANSPORTS, caught, on_ranks, rows, same


def part(length, row, dtype, seed):
    return rows(length, row, seed=seed).astype(dtype)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_uneven_calls_are_numpys_concatenations(size, transport, tiny_segments):
    rng = np.random.default_rng(size)
    cases = [((), "f4"), ((3,), "i2"), ((0,), "i8"), ((2, 2), "U4"), ((2,), object), ((), "u1")]
    lengths = rng.choice([0, 0, 1, 7, 90], (len(cases), size, size))
    lengths[-1] = 0

    def check(comm):
        for (row, dtype), table in zip(cases, lengths, strict=True):
            parts = [
                [part(table[a, b], row, dtype, 9 * a + b) for b in range(size)] for a in range(size)
            ]
            mine, whole = parts[comm.rank][0], np.concatenate([sent[0] for sent in parts])
            same(comm.all_gather(mine, concatenate=True), whole)
            strided = np.empty((2 * len(whole), *row), dtype)[::2]
            same(comm.all_gather(mine, concatenate=True, out=strided), whole)
            gathered = comm.gather(mine, root=size - 1, concatenate=True)
            same(gathered, whole if comm.rank == size - 1 else None)

            wanted = [sent[comm.rank] for sent in parts]
            out = [np.empty_like(array) for array in wanted]
            assert comm.all_to_all(parts[comm.rank], uneven=True, out=out) is out
            for results in (out, comm.all_to_all(parts[comm.rank], uneven=True)):
                assert type(results) is list
                for result, array in zip(results, wanted, strict=True):
                    same(result, array)

    on_ranks(size, check, transport)


def test_concatenating_undoes_reduce_scatter():
    def total(comm):
        return comm.all_gather(comm.reduce_scatter(np.arange(7.0)), concatenate=True)

    for result in on_ranks(3, total):
        same(result, 3 * np.arange(7.0))


def test_only_the_lengths_may_differ():
    def check(comm):
        def refusal(call, x, **options):
            return str(caught(call, x, **options))

        text = refusal(comm.all_gather, np.ones((4, 2 + comm.rank)), concatenate=True)
        assert "float64 (-1, 2)" in text and "float64 (-1, 3)" in text
        assert "concatenate: True" in refusal(comm.all_gather, np.ones(2), concatenate=comm.rank)
        assert "x has none" in refusal(comm.all_gather, 1, concatenate=True)
        out = np.empty(3 + comm.rank)
        text = refusal(comm.all_gather, np.ones(1 + comm.rank), concatenate=True, out=out)
        assert "out has shape (4,), but the result has (3,)" in text
        assert "a list of 2 arrays" in refusal(comm.all_to_all, [[1]], uneven=True)
        assert "x[1] is float64" in refusal(comm.all_to_all, [[1], [2.0]], uneven=True)
        return comm.all_reduce(1)

    assert on_ranks(2, check) == [2, 2]
