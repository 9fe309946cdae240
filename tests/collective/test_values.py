"""Values that NumPy would change, and monoids that do not fit an all-reduce."""

import http
import operator
import threading

import numpy as np
import pytest

import mrframe as mr
from mrframe.kernels.compiling.generated import _gist
from tests.collective.ranks import caught, on_ranks, same

VALUES = [b"ab\0\0", "x", "x\0", "", 3, 2**70, True, 0.1, 2j, np.float32(2), np.str_("x")]


@pytest.mark.parametrize("value", [*VALUES, http.HTTPMethod.GET], ids=repr)
def test_broadcast_gives_the_same_value_and_type(value):
    def check(comm):
        alone = comm.broadcast(value if comm.rank == 1 else None, root=1)
        like = value if value in (http.HTTPMethod.GET, 2**70) else type(value)()
        return alone, comm.broadcast({"a": [value if comm.rank == 0 else like]})["a"][0]

    for results in on_ranks(2, check):
        assert [(result, type(result)) for result in results] == [(value, type(value))] * 2


def test_text_keeps_its_zeros_and_may_differ_in_length():
    def check(comm):
        same(comm.all_gather("ab"[: comm.rank + 1]), np.array(["a", "ab"]))
        assert comm.all_gather(b"a\0"[: comm.rank + 1]).tolist() == [b"a", b"a\0"]
        assert comm.scatter([b"a\0", b"b\0\0"] if comm.rank else None, root=1)[1:] == b"\0" * (
            comm.rank + 1
        )
        assert comm.all_to_all(["a\0", "b\0"]).tolist() == ["ab"[comm.rank] + "\0"] * 2

    on_ranks(2, check)


@pytest.mark.parametrize("text", ["abc", b"abc"])
@pytest.mark.parametrize("other", [lambda text: text, np.array, lambda text: np.array(text)[()]])
def test_ranks_may_hold_text_in_different_ways(text, other):
    def check(comm):
        x, both = other(text) if comm.rank else text, np.array([text, text])
        blank = other(text.upper()) if comm.rank else text.upper()
        same(comm.all_gather(x), both)
        for one in range(2):
            mine = comm.rank == one
            same(comm.all_gather(x, out=np.zeros_like(both) if mine else None), both)
            gathered = comm.gather(x, root=one, out=np.zeros_like(both) if mine else None)
            assert gathered.tolist() == [text, text] if mine else gathered is None
            assert comm.broadcast(x if mine else blank, root=one) == text
            out = None if mine else np.zeros((), both.dtype)
            assert comm.broadcast(x if mine else None, root=one, out=out) == text
            assert comm.broadcast([x], root=one, out=[np.zeros((), both.dtype)]) == [text]

    on_ranks(2, check)


def test_an_array_of_one_string_keeps_its_dtype():
    def check(comm):
        x = np.array("abc", "U9")
        same(comm.broadcast(None if comm.rank else x), x)
        same(comm.all_gather(x), np.array(["abc", "abc"], "U9"))

    on_ranks(2, check)


@pytest.mark.parametrize("text", ["abcd", "ab\0", b"abc"])
def test_text_is_not_changed_to_fit_out(text):
    (error,) = on_ranks(1, lambda comm: caught(comm.all_gather, text, out=np.zeros(1, "U3")))
    assert "does not fit an array of <U3" in str(error)


def test_a_subclass_of_int_and_a_bytearray_match_the_arrays_that_numpy_makes_of_them():
    def check(comm):
        assert comm.broadcast(0 if comm.rank else http.HTTPStatus.OK) == 200
        received = comm.broadcast(np.zeros(2, np.uint8) if comm.rank else bytearray(b"a\0"))
        assert bytes(received) == b"a\0"

    on_ranks(2, check)


def test_an_async_call_takes_a_lists_contents_when_it_is_made():
    def check(comm):
        may_run = threading.Event()
        comm._guard.background.start(may_run.wait)
        kept, pending = [np.ones(2), np.ones(3)], []
        given = {"layers": list(kept)}
        pending += [comm.all_reduce_async(given), comm.all_reduce_async(given, out=given)]
        given["layers"].clear()
        may_run.set()
        assert [total.tolist() for total in pending[0].result()["layers"]] == [[2] * 2, [2] * 3]
        assert pending[1].result() is given and kept[1].tolist() == [2] * 3

    on_ranks(2, check)


def test_a_callback_may_wait_for_a_later_call_and_its_own_comes_after_that():
    def check(comm):
        may_run, results = threading.Event(), []
        comm._guard.background.start(may_run.wait)
        first, second = (comm.all_reduce_async(x) for x in (1, 1000))
        if comm.rank:
            may_run.set(), first.result()
        first.add_done_callback(lambda _: results.extend([comm.all_reduce(10), second.result(60)]))
        may_run.set(), comm.barrier()
        return results

    assert on_ranks(2, check) == [[20, 2000]] * 2


def test_an_item_that_cannot_be_reduced_is_named_by_its_key():
    def check(comm):
        masked = np.ma.masked_array([1.0])
        gradients = [
            {"weight": np.ones(2), "bias": bad} for bad in (None, np.ones(2, bool), masked)
        ]
        return [str(caught(comm.all_reduce, given)) for given in gradients]

    none, booleans, masked = on_ranks(1, check)[0]
    assert none == "x['bias'] is None, which cannot be reduced"
    assert booleans.startswith("x['bias']: op 'sum' does not apply to bool")
    assert masked.startswith("x['bias'] cannot be used")


def add_in_place(state, value):
    state += value
    return state


@pytest.mark.parametrize(
    "monoid",
    [
        mr.Monoid(np.zeros(3), operator.add),
        mr.Monoid(np.zeros(3), lambda a, b: a + b, compiled=True),
        mr.Monoid(np.zeros(3), operator.add, update=add_in_place),
        mr.Monoid(np.zeros((3, 3)), operator.add, lift=lambda v: np.outer(v, v)),
        mr.Monoid((0, np.zeros(3)), lambda a, b: (a[0] + b[0], a[1] + b[1]), lift=lambda v: (1, v)),
        mr.Correlation("a", "b"),
    ],
)
def test_a_monoid_over_whole_vectors_points_to_the_accumulator(monoid):
    for error in on_ranks(2, lambda comm: caught(comm.all_reduce, np.zeros(3), monoid)):
        assert "use mr.Accumulator" in str(error)


def test_a_monoid_that_makes_a_vector_of_each_number_is_not_refused():
    powers = mr.Monoid(np.zeros(3), operator.add, lift=lambda v: v ** np.arange(3))
    least = mr.Monoid(np.full(3, np.inf), lambda a, b: np.sort(np.append(a, b))[:3])

    def check(comm):
        x = np.arange(3.0) + comm.rank
        return [comm.all_reduce(x, monoid)[1].tolist() for monoid in (powers, least)]

    assert on_ranks(2, check)[0] == [[2, 3, 5], [1, 2, np.inf]]


def add_to_first(state, value):
    state[0] += value
    return state


def add_to_all(state, value):
    state[:] = state + value
    return state


def fill(state, value):
    state.fill(state[0] + value)
    return state


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("update", [add_to_first, add_to_all, fill])
def test_an_identity_of_integers_does_not_truncate_floats(update):
    monoid = mr.Monoid(np.zeros(2, int), lambda a, b: a + b, update=update, compiled=True)
    frame = mr.from_numpy({"whole": np.array([1.0, 2.0]), "half": np.array([1.0, 2.5])})
    with pytest.raises(mr.Error, match="stored a fraction in an array of integers"):
        frame.reduce(total=monoid.on("half"))
    assert frame.reduce(total=monoid.on("whole"))["total"][0] == 3
    with pytest.raises(ValueError, match="stored a fraction"):
        on_ranks(1, lambda comm: comm.all_reduce(np.array([0.5]), monoid))


def test_adding_floats_in_place_to_integers_does_not_compile():
    monoid = mr.Monoid(np.zeros(2, int), lambda a, b: a + b, update=add_in_place, compiled=True)
    (error,) = on_ranks(1, lambda comm: caught(comm.all_reduce, 0.5, monoid))
    assert "floats are added in place to an array of integers" in str(error)


def test_a_compile_error_gives_the_function_and_the_line():
    def merge(a, b):
        total = a + b
        return total + "x"

    monoid = mr.Monoid(0.0, merge, compiled=True)
    (error,) = on_ranks(1, lambda comm: caught(comm.all_reduce, 1.0, monoid))
    assert str(error).startswith("cannot compile merge, the combine of")
    assert str(error).endswith(f"({__file__}, line {merge.__code__.co_firstlineno + 2})")
    assert _gist(TypeError("\x1b[1m\x1b[1mNo such thing\x1b[0m")) == "No such thing"
    assert _gist(AssertionError()) == "Numba stopped with AssertionError (no reason given)"
