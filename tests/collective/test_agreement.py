"""Ranks that disagree, and arguments that cannot be used."""

import numpy as np
import pytest

import mrframe as mr
from tests.collective.ranks import TRANSPORTS, caught, on_ranks

X = np.ones(4, np.float32)


def scaled(factor):
    return mr.Monoid(0, lambda a, b: a + b, finalize=lambda total: total * factor)


def wrapped(factor):
    inner = scaled(factor).finalize
    return mr.compose(mr.Monoid(0, max, finalize=lambda total: inner(total)))


# What most ranks call, what the odd one calls, and what the message says of each.
QUARRELS = [
    (lambda c: c.all_reduce(X), lambda c: c.all_reduce(np.ones(5, "f4")), "(4,)", "(5,)"),
    (lambda c: c.scan(np.ones((2, 3))), lambda c: c.scan(np.ones((3, 2))), "(2, 3)", "(3, 2)"),
    (lambda c: c.all_reduce(X), lambda c: c.all_reduce(X.astype("i4")), "float32", "int32"),
    (lambda c: c.all_reduce(X), lambda c: c.all_reduce(X, "max"), "op: sum", "op: max"),
    (lambda c: c.all_reduce(X), lambda c: c.barrier(), "all_reduce(", "barrier("),
    (lambda c: c.scan(X), lambda c: c.exscan(X), " scan(", "exscan("),
    (lambda c: c.gather(X), lambda c: c.gather(X, root=1), "root: 0", "root: 1"),
    (lambda c: c.broadcast(X), lambda c: c.broadcast(X[:1]), "(4,)", "(1,)"),
    (lambda c: c.broadcast(X), lambda c: c.scatter(None), "broadcast(", "scatter("),
    (lambda c: c.all_reduce(X), lambda c: c.all_reduce(X, algorithm="tree"), "auto", "tree"),
    (lambda c: c.reduce(X, "mean"), lambda c: c.reduce(X, "mean", weight=1), "none", "given"),
    (lambda c: c.scan({"a": X, "b": X}), lambda c: c.scan({"a": X, "c": X}), "x['b']", "x['c']"),
    (lambda c: c.scan(X, mr.Var()), lambda c: c.scan(X, mr.Var(ddof=0)), "Var() #", "Var() #"),
    (lambda c: c.scan(X, wrapped(1)), lambda c: c.scan(X, wrapped(2)), "compose[", "compose["),
    (lambda c: c.scan(X, scaled(1)), lambda c: c.scan(X, scaled(2)), "<lambda>", "<lambda>"),
]


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("size", "odd"), [(2, 1), (3, 1), (7, 4)])
def test_every_rank_hears_both_sides_and_the_next_call_works(size, odd, transport):
    def check(comm):
        for usual, unusual, usual_text, unusual_text in QUARRELS:
            error = caught(unusual if comm.rank == odd else usual, comm)
            assert isinstance(error, mr.CollectiveError) and error.ranks == (odd,)
            first, second = str(error).split("; ")
            assert usual_text in first and unusual_text in second
            assert second.startswith(f"rank {odd} called ")
            assert comm.all_reduce(1) == size

    on_ranks(size, check, transport)


def test_the_message_shows_only_what_differs_and_the_data_is_untouched():
    def check(comm):
        model = {f"w{i}": np.ones(3 + (i == 40 and comm.rank == 3)) for i in range(50)}
        error = caught(comm.all_reduce, model, out=model)
        assert all((array == 1).all() for array in model.values())
        return str(error)

    assert set(on_ranks(5, check)) == {
        "ranks disagree: ranks 0-2, 4 called all_reduce(x['w40']: float64 (3,)); "
        "rank 3 called all_reduce(x['w40']: float64 (4,))"
    }


MISTAKES = {
    "op must be one of": lambda c: c.all_reduce(X, "total"),
    "or a Monoid, not ['sum']": lambda c: c.all_reduce(X, ["sum"]),
    "algorithm must be one of": lambda c: c.all_reduce(X, algorithm=None),
    "does not apply to bool": lambda c: c.all_reduce(X > 0),
    "x is None": lambda c: c.all_reduce(None),
    "takes numbers, not <U1": lambda c: c.all_reduce("a", mr.Var()),
    "needs a range or edges": lambda c: c.all_reduce(X, mr.Histogram()),
    "mask would be lost": lambda c: c.all_reduce(np.ma.masked_array(X)),
    "out has shape (3,), but the result has (4,)": lambda c: c.all_reduce(X, out=X[:3].copy()),
    "out holds int64, but the result is float64": lambda c: c.scan(1, "mean", out=np.array(0)),
    "out is not an array that can be": lambda c: c.all_reduce(X, out=np.broadcast_to(X, 4)),
    "out is not an array that can": lambda c: c.all_reduce(range(4), out=range(4)),
    "out[1] is not an array that can be": lambda c: c.all_reduce(x := [X.copy(), 1.0], out=x),
    "have the items of": lambda c: c.all_reduce({"a": X}, out={"b": X.copy()}),
    "weight= goes with op='mean'": lambda c: c.all_reduce(X, weight=1),
    "not negative, not -1": lambda c: c.all_reduce(X, "mean", weight=-1),
    "not negative, not nan": lambda c: c.all_reduce(X, "mean", weight=np.nan),
    "root must be a rank from 0 to 2, not 3": lambda c: c.reduce(X, root=3),
    "rank 1 is the root, so it must pass x": lambda c: c.broadcast(None, root=1),
    "a row for each of 3 ranks, not shape (4,)": lambda c: c.all_to_all(X),
    "a scalar has none": lambda c: c.reduce_scatter(1.0),
    "cannot be used as an array": lambda c: c.all_gather([[1], [1, 2]]),
}


def test_one_ranks_mistake_still_counts_as_its_call():
    """Or else its next call would be paired with the others' last, and give a wrong sum."""

    def check(comm):
        for text, mistake in MISTAKES.items():
            error = caught(mistake, comm) if comm.rank == 1 else caught(comm.all_reduce, X)
            assert text in str(error)
            if comm.rank == 1:
                assert isinstance(error, mr.UsageError)
            else:
                assert error.ranks == (1,) and "rank 1 raised UsageError" in str(error)
            assert comm.all_reduce(X).tolist() == [3] * 4

    on_ranks(3, check)


def test_a_closed_communicator_says_so():
    (comm,) = on_ranks(1, lambda comm: comm)
    with pytest.raises(mr.CollectiveError, match="needs a new group, as rank 0 has left"):
        comm.barrier()
