"""`Accumulator`, against a Frame of the same rows and against NumPy and scikit-learn."""

import operator
import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix

import mrframe as mr
from tests.collective.ranks import TRANSPORTS, caught, on_ranks
from tests.io.test_states import BOTH, EARLIER, EVERY_KIND, LATER, VERSION_1, reduced
from tests.support import close, examples, python

pytestmark = pytest.mark.usefixtures("in_process")

TABLE = pa.table(BOTH)


def plain(result):
    if isinstance(result, pa.Table):
        return sorted(result.to_pylist(), key=lambda row: repr(row["k"]))
    return {
        n: v.counts.tolist() if n == "histogram" else np.asarray(v).tolist()
        for n, v in result.items()
    }


def of_frame(keys, table=TABLE, aggregates=EVERY_KIND):
    frame = mr.from_arrow(table)
    return plain(
        frame.reduce_by_key(keys, **aggregates).to_arrow() if keys else frame.reduce(**aggregates)
    )


WELL_CONDITIONED = TABLE.set_column(1, "x", pa.array([1.5, 2.5, 1, None, -3, 7, 9, 0.5, 4, 6]))


@pytest.mark.parametrize("keys", [(), "k"])
@settings(max_examples=examples(8))
@given(cuts=st.lists(st.integers(0, len(TABLE)), max_size=5).map(sorted), merge=st.booleans())
def test_any_batches_give_a_frames_result(keys, cuts, merge):
    seen = mr.Accumulator(keys, **EVERY_KIND)
    for start, stop in zip([0, *cuts], [*cuts, len(TABLE)], strict=True):
        rows = WELL_CONDITIONED[start:stop]
        seen.merge(mr.Accumulator(keys, **EVERY_KIND).update(rows)) if merge else seen.update(rows)
        seen.result()
    assert close(plain(seen.result()), of_frame(keys, WELL_CONDITIONED))


@pytest.mark.parametrize("keys", [(), "k"])
def test_no_rows_give_a_frames_result(keys):
    aggregates = {"n": mr.Count(), "sum": mr.Sum("x"), "mean": mr.Mean("x"), "all": mr.Collect("i")}
    seen = mr.Accumulator(keys, **aggregates)
    assert plain(seen.result()) == of_frame(keys, TABLE[:0], aggregates)
    if keys:
        wanted = mr.from_arrow(TABLE[:0]).reduce_by_key(keys, **aggregates).to_arrow()
        assert seen.update(TABLE[:0]).result() == wanted


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_metrics_over_all_ranks_though_one_has_no_rows(transport):
    rng = np.random.default_rng(0)
    label, guess, score = rng.integers(0, 3, 1000), rng.integers(0, 3, 1000), rng.random(1000)
    cuts = [0, 300, 300, 1000]

    def evaluate(comm):
        matrix = mr.Accumulator(["label", "guess"], n=mr.Count())
        overall = mr.Accumulator(
            r=mr.Correlation("label", "score"),
            top=mr.TopK("score", k=3),
            median=mr.Median("score"),
            right=mr.Mean(mr.c.label == mr.c.guess),
            order=mr.Collect("score"),
        )
        for start in range(cuts[comm.rank], cuts[comm.rank + 1], 100):
            rows = slice(start, start + 100)
            batch = {"label": label[rows], "guess": guess[rows], "score": score[rows]}
            matrix.update(batch), overall.update(batch)
        pending = comm.all_reduce_async(overall, name="overall")
        overall.update({"label": 0, "guess": 0, "score": 99.0})
        own = matrix.result()
        assert (comm.reduce(matrix, root=1) is None) == (comm.rank != 1)
        assert comm.all_reduce(matrix) is not matrix and matrix.result() == own
        assert comm.all_reduce(matrix, out=matrix) is matrix
        return matrix.result(), pending.result().result()

    results = on_ranks(3, evaluate, transport)
    assert results[0] == results[1] == results[2]
    cells, overall = results[0]
    matrix = np.zeros((3, 3), int)
    matrix[cells["label"].to_numpy(), cells["guess"].to_numpy()] = cells["n"].to_numpy()
    assert matrix.tolist() == confusion_matrix(label, guess).tolist()
    assert overall == {
        "r": pytest.approx(np.corrcoef(label, score)[0, 1]),
        "top": sorted(score, reverse=True)[:3],
        "median": pytest.approx(np.median(score)),
        "right": np.mean(label == guess),
        "order": score.tolist(),
    }


def test_ranks_whose_aggregates_differ_are_told_how():
    def check(comm):
        seen = mr.Accumulator(h=mr.Histogram("x", bins=2, range=(0, 1 + comm.rank)))
        edges, op = caught(comm.all_reduce, seen), caught(comm.all_reduce, seen, "max")
        clash = mr.Accumulator("k").update({"k": ["a"] if comm.rank else [1]})
        assert "x['a'] is an Accumulator, which goes alone" in str(caught(comm.scan, {"a": seen}))
        return str(edges), str(op), str(caught(comm.all_reduce, clash)), comm.all_reduce(1)

    for edges, op, clash, total in on_ranks(2, check):
        assert "ranks disagree" in edges and "'0.5', '1.0']" in edges and "'1.0', '2.0']" in edges
        assert "takes no op" in op and "column 'k' holds both" in clash and total == 2


def test_a_lone_number_is_a_row():
    assert mr.Accumulator(s=mr.Sum("value")).update(0.5).update(2).result() == {"s": 2.5}


def test_types_widen_from_batch_to_batch():
    aggregates = {
        "sum": mr.Sum("x"),
        "max": mr.Max("x"),
        "all": mr.Collect("x"),
        "var": mr.Var("x"),
    }
    batches = [([None], [None]), (np.int8([1]), np.int8([3])), ([1, 300], [200, 1]), ([1], [0.5])]
    for order in (batches, batches[::-1]):
        seen = mr.Accumulator("k", **aggregates)
        for keys, values in order:
            seen.update({"k": keys, "x": values})
        whole = {
            name: [v for one in order for v in np.asarray(one[i]).tolist()]
            for i, name in enumerate("kx")
        }
        assert close(plain(seen.result()), of_frame("k", pa.table(whole), aggregates))


def test_a_monoid_over_whole_vectors():
    gram = mr.Monoid(np.zeros((3, 3)), operator.add, lift=lambda v: np.outer(v, v)).on("value")
    vectors = np.random.default_rng(0).normal(size=(2, 50, 3))
    results = on_ranks(
        2, lambda c: c.all_reduce(mr.Accumulator(g=gram).update(vectors[c.rank])).result()
    )
    np.testing.assert_allclose(results[0]["g"], vectors.reshape(-1, 3).T @ vectors.reshape(-1, 3))


def test_a_call_that_raises_changes_nothing_and_states_are_never_shared():
    def extended(a, b):
        a.extend(b)
        return a

    inverses = mr.Monoid([], extended, lift=lambda x: [1 // x], finalize=lambda s: s.append(0) or s)
    seen = mr.Accumulator(n=mr.Count(), all=inverses.on("x")).update({"x": [1]})
    with pytest.raises(ZeroDivisionError):
        seen.update({"x": [1, 0]})
    other = mr.Accumulator(n=mr.Count(), all=inverses.on("x")).merge(seen).merge(seen)
    for _ in range(2):
        assert (seen.result(), other.result()) == (
            {"n": 1, "all": [1, 0]},
            {"n": 2, "all": [1, 1, 0]},
        )


def test_memory_follows_the_keys_and_not_the_batches():
    seen = mr.Accumulator("k", n=mr.Count())
    for _ in range(300):
        seen.update({"k": np.arange(1000)})
    assert len(pickle.dumps(seen)) < 100_000
    assert pickle.loads(pickle.dumps(seen)).result()["n"].to_pylist() == [300] * 1000


def test_states_pass_between_accumulators_and_frames(tmp_path):
    wanted = plain(reduced(LATER, **EVERY_KIND).merge_states(VERSION_1).to_arrow())
    from_release = mr.Accumulator("k", **EVERY_KIND).update(LATER).merge_states(VERSION_1)
    assert close(plain(from_release.result()), wanted)
    mr.Accumulator("k", **EVERY_KIND).update(EARLIER).write_states(tmp_path / "earlier")
    resumed = reduced(LATER, **EVERY_KIND).merge_states(tmp_path / "earlier")
    assert close(plain(resumed.to_arrow()), wanted)
    with pytest.raises(mr.InputError, match=r"has the keys \['k'\], not \[\]"):
        mr.Accumulator(**EVERY_KIND).merge_states(tmp_path / "earlier")


def test_states_without_keys_or_without_rows_are_saved(tmp_path):
    paths = [tmp_path / "none", tmp_path / "some.parquet"]
    mr.Accumulator(**EVERY_KIND).write_states(paths[0])
    mr.Accumulator(**EVERY_KIND).update(WELL_CONDITIONED[:6]).write_states(paths[1])
    seen = mr.Accumulator(**EVERY_KIND).update(WELL_CONDITIONED[6:]).merge_states(paths)
    assert close(plain(seen.result()), of_frame((), WELL_CONDITIONED))
    with pytest.raises(mr.OutputError, match="exists"):
        seen.write_states(paths[0])


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: mr.Accumulator(), "needs an aggregate"),
        (lambda: mr.Accumulator(n=len), "must be a Monoid"),
        (lambda: mr.Accumulator(h=mr.Histogram("x")), "needs a range"),
        (lambda: mr.Accumulator(s=mr.Sum("x")).update({"y": [1]}), "'x'"),
        (lambda: mr.Accumulator(s=mr.Sum("x")).update({"x": ["a"]}), "string"),
        (lambda: mr.Accumulator(s=mr.Sum("x")).update([1]), "cannot make a table"),
        (lambda: mr.Accumulator("k").merge(3), "takes another Accumulator"),
        (lambda: mr.Accumulator(s=mr.Sum("x")).merge(mr.Accumulator(s=mr.Max("x"))), "differ in s"),
    ],
)
def test_mistakes(mistake, text):
    with pytest.raises(mr.UsageError, match=text):
        mistake()


def test_it_needs_no_ray(tmp_path):
    program = (
        "import sys, mrframe as mr; seen = mr.Accumulator(n=mr.Count()).update({'x': [1, 2]}); "
        "seen.write_states(sys.argv[1]); print(seen.merge_states(sys.argv[1]).result(), "
        "'ray' in sys.modules)"
    )
    assert python("-c", program, tmp_path / "states").stdout == "{'n': 4} False\n"


def test_states_of_the_users_own_classes_cross_a_group(ray_session):
    class Tally:
        def __init__(self, words=()):
            self.words = list(words)

    tally = mr.Monoid(Tally(), lambda a, b: Tally(a.words + b.words), lift=lambda w: Tally([w]))

    def count(comm):
        return comm.all_reduce(mr.Accumulator(t=tally.on("w")).update({"w": "ab"[comm.rank]}))

    with mr.Group(2) as group:
        assert [seen.result()["t"].words for seen in group.run(count)] == [["a", "b"]] * 2
