"""Compiled functions in whole jobs: the two modes, what is refused, and what is reported."""

import datetime as dt
import functools
import json
import math
import operator
import re
import sys
from collections import Counter, defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrframe as mr
from benchmarks.programs import jobs
from mrframe.compiler import mapping
from mrframe.compiler.tapes import Query
from mrframe.operators.records import counting
from mrframe.optimizer import compile_functions
from tests.compiler.oracle import check_map, exactly

pytestmark = pytest.mark.usefixtures("in_process")

SEEN, TOTAL = [], 0


@pytest.fixture(autouse=True)
def no_input_is_small(monkeypatch):
    monkeypatch.setattr(compile_functions, "MIN_BYTES", 0)
    monkeypatch.setattr(sys, "gettrace", lambda: None)


def lines(*texts, times=1):
    return mr.from_arrow(pa.table({"line": list(texts) * times})).records("line")


def same_both_ways(job):
    """The records, and the report of the compiled run."""
    expected = job.with_options(compile=False).collect()
    counters = mr.last_report().counters
    found = job.collect()
    assert exactly(found) == exactly(expected)
    assert mr.last_report().counters == counters
    return found, mr.last_report()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("programs"), np.random.default_rng(0)
    request = '10.0.0.{} - - [04/Mar/2025:0{}:00:00 +0000] "GET /{}?page=2 HTTP/1.1" {} {} "-"'
    texts = {
        "word_count": [" ".join(f"wé{n}" for n in rng.zipf(1.5, 9)) for _ in range(3000)],
        "temperatures": [f"s{n % 50};{rng.normal(9, 20):.1f}" for n in range(9000)],
        "traffic": [
            request.format(n, n % 7, n % 11, 200 + n % 4 * 100, n % 3 or "-") for n in range(4000)
        ],
    }
    texts["traffic"][5::500] = ["cut short"] * 8
    for name, some in texts.items():
        (root / name).mkdir()
        for part in range(3):
            (root / name / f"{part}.txt").write_text("\n".join(some[part::3]), encoding="utf-8")
    table = {"id1": [f"id{n}" for n in rng.integers(0, 9, 50_000)], "unread": rng.random(50_000)}
    table |= {name: rng.integers(1, 6, 50_000, np.int32) for name in ("v1", "v2")}
    (root / "banded_mean").mkdir()
    pq.write_table(
        pa.table(table | {"v3": rng.uniform(0, 100, 50_000)}),
        root / "banded_mean/a.parquet",
        10_000,
    )
    return root


PROGRAMS = ["word_count", "temperatures", "traffic", "banded_mean"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_benchmarks_programs_are_wholly_compiled_with_the_same_bits(inputs, name):
    job = getattr(jobs, name)(inputs / name).with_options(compile=True)
    assert "interpreted" not in job.explain() and "allow" not in job.explain()
    found, report = same_both_ways(job)
    assert len(found) > 20 and report.interpreted_rows == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_they_give_the_same_on_ray(ray_session, inputs, name):
    found, report = same_both_ways(getattr(jobs, name)(inputs / name).with_options(compile=True))
    assert found and report.interpreted_rows == 0 and report.records_shuffled


def test_only_the_columns_that_functions_read_are_read(inputs):
    def band(row):
        return row["v3"] // 10

    rows = mr.read_parquet(inputs / "banded_mean").records()
    assert "columns: id1, v1, v2, v3\n" in jobs.banded_mean(inputs / "banded_mean").explain()
    assert "columns: v1, v3\n" in rows.map(lambda r: (band(r), r.get("v1", 0))).explain()
    assert "columns: v2\n" in rows.flat_map(lambda r: [r["v2"] * n for n in (1, 2)]).explain()
    name = "v2"
    for escaping in (
        lambda r: r,
        lambda r: len(r),
        lambda r: r[name],
        lambda r: r.get("v" + name[1]),
    ):
        assert "columns:" not in rows.map(escaping).explain()
    assert len(rows.filter(lambda r: r["v1"] > 4).limit(1).collect()[0]) == 5
    assert rows.count() == 50_000


def test_a_handler_may_read_a_column_that_compiled_code_does_not():
    def ratio(row):
        try:
            return row["a"] / row["b"]
        except ZeroDivisionError:
            return row["note"]

    table = pa.table({"a": [1, 2, 3], "b": [2, 0, 4], "note": ["x", "y", "z"], "other": [0] * 3})
    found, report = same_both_ways(mr.from_arrow(table).records().map(ratio))
    assert found == [0.5, "y", 0.75] and report.interpreted_rows == 1


def test_columns_of_every_kind_with_nulls_are_read_or_passed_on():
    columns = {
        "small": pa.array([1, None, -3], pa.int8()),
        "huge": pa.array([1, 2**64 - 1, None], pa.uint64()),
        "single": pa.array([0.1, None, math.nan], pa.float32()),
        "flag": [True, None, False],
        "text": pa.array(["a", None, "é"]).dictionary_encode(),
        "view": pa.array([None, "b", ""], pa.string_view()),
        "nothing": pa.nulls(3),
        "day": [dt.date(2020, 1, 2), None, dt.date(1, 1, 1)],
        "money": [Decimal("1.50"), None, Decimal("2.25")],
        "tags": [["a"], None, []],
    }
    frame = mr.from_arrow(pa.concat_tables([pa.table(columns)] * 3)[1:])
    for name in columns:
        for records in frame.records(name), frame.records().map(operator.itemgetter(name)):
            _, report = same_both_ways(
                records.map(lambda v: (v, v is None)).with_options(compile=True)
            )
            assert report.interpreted_rows == 3 * (name == "huge")
    assert len(same_both_ways(frame.records().filter(lambda row: row["flag"]))[0]) == 2


def test_the_interpreters_results_take_their_places_in_order():
    def numbers(line):
        for word in line.split():
            mr.increment("words")
            try:
                yield int(word)
            except ValueError:
                mr.increment("bad", len(word))
                yield from word

    job = lines("1 2", "3 ab 4", "", "٥", "9" * 25, "6", times=5000).flat_map(numbers)
    found, report = same_both_ways(job.map(lambda n: n * 2))
    assert found[:10] == [2, 4, 6, "aa", "bb", 8, 10, 2 * int("9" * 25), 12, 2]
    assert report.interpreted_rows == 15_000
    assert report.counters == {"bad": 10_000, "words": 40_000}


def test_the_first_bad_record_fails_the_job_as_it_would_have():
    job = lines("1", "2", "x", "4", "y").map(lambda line: 1 / int(line))
    with pytest.raises(mr.TaskError, match=r"ValueError.*test_jobs.py:\d+.*record 'x'") as caught:
        job.collect()
    assert isinstance(caught.value.__cause__, ValueError)


def test_bad_records_are_skipped_while_the_rest_stay_compiled():
    job = lines("a;1", "cut", "b;2", times=300).with_options(on_error="skip")
    pairs = job.map(lambda line: line.split(";")).map(lambda parts: (parts[0], int(parts[1])))
    found, report = same_both_ways(pairs.reduce_by_key(operator.add))
    assert found == [("a", 300), ("b", 600)]
    assert report.skipped == report.interpreted_rows == 300


def test_a_function_outside_the_subset_leaves_its_neighbours_compiled():
    job = lines(' {"k": "a", "n": [1, 2]}', '{"k": "b", "n": [], "x": 0.5}', times=500)
    job = job.map(str.strip).map(json.loads).flat_map(lambda d: [(d["k"], n) for n in d["n"]])
    text = (job := job.reduce_by_key(max)).explain()
    assert "map strip: compiled\n" in text and "map loads: interpreted: it calls json.loads" in text
    assert "flat_map <lambda>: compiled, if its records' types allow" in text
    found, report = same_both_ways(job)
    assert found == [("a", 2)] and report.interpreted_rows == 1000


def test_types_that_show_only_in_a_task_are_reported():
    job = lines("1.5").map(Decimal).map(lambda money: money * 2).map(lambda m: (m, 1))
    found, report = same_both_ways(job)
    assert found == [(Decimal(3), 1)]
    known, line = report.not_compiled
    assert known.startswith("map Decimal: it calls decimal.Decimal")
    assert re.match(r"map <lambda>: line \d+ of test_jobs.py: it uses an object .* Decimal", line)
    assert f"not compiled: {line}" in str(report)


def appends(line):
    SEEN.append(line)


def assigns(line):
    global TOTAL
    TOTAL += 1


def prints_in_a_handler(line):
    try:
        return int(line)
    except ValueError:
        print(line)


def recurses(line):
    return line and recurses(line[1:])


def make_counter():
    count = 0

    def counts(line):
        nonlocal count
        count += 1

    return counts


def collects_in_a_handler(line, errors=[]):  # noqa: B006
    try:
        return int(line), len(errors)
    except ValueError:
        errors += [line]


def merges_in_place(line):
    row = same = {"a": line}
    row |= {"b": 1}
    return same


def cleans_up(line):
    try:
        yield line
    finally:
        mr.increment("closed")


def nests_without_end(line):
    words = iter(line)
    for stop in line:
        words = filter(lambda word, stop=stop: word != stop, words)
    return list(words)


COUNTS = defaultdict(int)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (appends, "it calls append, which changes its object"),
        (lambda line, seen=SEEN: seen.append(line), "it calls append, which changes its object"),
        (collects_in_a_handler, "it changes a container from outside it"),
        (merges_in_place, "it changes a dict in place"),
        (lambda line: next(cleans_up(line)), "it is a generator with a finally"),
        (nests_without_end, "it is too long"),
        (lambda line: line or isinstance(line, list[int]), "translating it raised TypeError"),
        (assigns, "it assigns to TOTAL, which is outside it"),
        (make_counter(), "it assigns to count, which is outside it"),
        (prints_in_a_handler, "it calls print, which is not in the compiled subset"),
        (recurses, "it calls recurses, which is recursive"),
        (lambda line: COUNTS[line], "it uses COUNTS, whose type defaultdict is not"),
        (lambda line: breakpoint() if not line else 0, "it calls breakpoint"),
        (lambda line: np.sqrt(len(line)), "it calls np.sqrt"),
        (lambda line: {c for c in line}, "it makes a set"),  # noqa: C416
        (lambda line: line.encode(), "it uses str.encode"),
        (lambda line: re.match(line, "a"), "a pattern is not a constant"),
        (lambda line: re.match(r"(?=a)", line) is None, "its pattern '(?=a)' has a look-around"),
        (lambda line: mr.increment(line), "a counter's name is not a constant"),
    ],
)
def test_explain_gives_the_line_and_the_reason_and_compile_true_raises_it(function, reason):
    job = lines("1").map(function)
    assert re.search(rf"interpreted: line \d+ of test_jobs.py: {re.escape(reason)}", job.explain())
    with pytest.raises(mr.CompileError, match=re.escape(reason)):
        job.with_options(compile=True).collect()
    assert len(job.collect()) == 1 == mr.last_report().interpreted_rows


def test_what_an_interpreted_function_changes_is_not_taken_for_a_constant():
    seen = {}

    def note(word):
        seen[word] = len(word)
        return word

    job = lines(*(f"w{n}" for n in range(3000))).map(note).map(lambda word: seen.get(word))
    assert "it reads seen, which map note may change" in job.explain()
    assert None not in job.collect()


def test_nor_is_what_it_changes_by_another_way():
    class Totals:
        count = 0

        def __init__(self, seen):
            self.seen = seen

        def __call__(self, n):
            Totals.count += 1
            self.seen.append(n)
            return n

    def bump(n):
        Totals.count += 1
        return n

    outer = {"seen": []}
    numbers = mr.from_items(range(3000), partitions=1)
    assert all(numbers.map(bump).map(lambda n: Totals.count > n).collect())
    assert all(numbers.map(Totals(outer["seen"])).map(lambda n: len(outer["seen"]) > n).collect())


def test_a_list_is_not_changed_once_the_next_function_has_it():
    def prefixes(line):
        so_far = []
        for word in line.split():
            so_far.append(word)
            yield so_far

    assert same_both_ways(lines("a b c").flat_map(prefixes).map(len))[0] == [3, 3, 3]


def test_a_column_is_kept_unless_it_is_surely_unread():
    def first(row):
        return row["a"]

    def second(row):
        return row["b"]

    def chooses(row):
        value = (second if row["a"] else first)(row)
        return value, 1, 2

    def shadows(row):
        return (lambda first: (lambda: first(row))())(second) if first(row) else 0

    def in_a_class(row):
        class Holder:
            value = row["b"]

        return Holder.value

    rows = mr.from_arrow({"a": [1], "b": [2]}).records()
    assert [rows.map(f).collect() for f in (chooses, shadows, in_a_class)] == [
        [(2, 1, 2)],
        [2],
        [2],
    ]


def test_many_nullable_columns_send_only_their_nulls_to_the_interpreter():
    table = {name: [None if n == ord(name) else n for n in range(200)] for name in "abcdefg"}
    job = mr.from_arrow(table).records().map(lambda row: {**row, "h": 1})
    assert same_both_ways(job.with_options(compile=True))[1].interpreted_rows == 7


def test_patterns_take_other_scripts_and_a_match_can_be_passed_on():
    def words(line):
        import re

        return re.findall(r"\b[a-z]{2,}\b", line)

    request = re.compile(r'(\S+) "([^"]*)"')
    texts = ["it’s café au lait", 'né "日本 語" 😀']
    assert check_map(words, texts).interpreted_rows == 0
    job = lines(*texts).map(request.match).filter(bool).map(lambda m: (m[2], m.span(2)))
    assert "interpreted" not in job.explain()
    found, report = same_both_ways(job)
    assert found == [("日本 語", (4, 8))] and report.interpreted_rows == 0


def test_re2_is_asked_only_for_the_groups_that_are_used(inputs, monkeypatch):
    asked, spans = set(), Query.spans
    monkeypatch.setattr(Query, "spans", lambda *given: asked.add(tuple(given[2])) or spans(*given))
    jobs.traffic(inputs / "traffic").collect()
    assert asked - {()} == {(2, 4, 5, 6)}


def test_constants_that_look_alike_get_programs_of_their_own():
    for numbers in set((0, 8)), set((8, 0)):  # noqa: C405
        check_map(lambda n, numbers=numbers: [n + one for one in numbers], [1])
    for weights in [1.0], [1], [True], [np.float64(1.5)], [np.float64(1.5).view(np.int64)]:
        same_both_ways(lines("a").map(lambda line, w=weights: (line, w[0], float(w[0]))))


def test_a_branch_that_no_record_takes_is_not_computed():
    def huge(n):
        ten = 10
        return ten**ten**ten if n > 100 else n

    assert check_map(huge, [1, 2]).interpreted_rows == 0


def test_a_changed_constant_is_compiled_anew():
    rates, factor = {"a": 1}, 2
    job = lines("a", "b").map(lambda key: rates.get(key, 0) * factor)
    assert job.collect() == [2, 0]
    rates["b"], factor = 5, 2.0
    assert exactly(job.collect()) == exactly([2.0, 10.0])


def test_functions_need_no_source_and_may_be_built_ins_partials_or_read_a_broadcast():
    typed_in = eval("lambda word, by=1: (word.title(), len(word) * by)")
    stop = mr.broadcast({"the"})
    words = lines("the fig  and the pear").flat_map(str.split).filter(lambda w: w not in stop.value)
    job = words.filter(re.compile("[fp]").match).map(functools.partial(typed_in, by=2))
    found, report = same_both_ways(job.map_values(float).with_options(compile=True))
    assert found == [("Fig", 6.0), ("Pear", 8.0)] and report.interpreted_rows == 0


def test_a_small_input_is_interpreted_unless_compiling_is_asked_for(monkeypatch):
    monkeypatch.setattr(compile_functions, "MIN_BYTES", 1 << 21)
    job = lines("a b").flat_map(str.split)
    assert "interpreted, as the input is small; if large, compiled" in job.explain()
    assert job.collect() == ["a", "b"] and mr.last_report().interpreted_rows == 1
    assert job.with_options(compile=True).collect() and mr.last_report().interpreted_rows == 0
    assert "interpreted, as compile=False" in job.with_options(compile=False).explain()
    with pytest.raises(mr.UsageError, match="compile must be 'auto', True or False"):
        job.with_options(compile="yes")


def test_a_debugger_sees_every_call(monkeypatch):
    def length(line):
        return len(line)

    monkeypatch.undo()
    monkeypatch.setattr(compile_functions, "MIN_BYTES", 0)
    calls, earlier = Counter(), sys.gettrace()
    sys.settrace(lambda frame, *_: calls.update([frame.f_code.co_name]))
    try:
        assert lines("a", "bc").map(length).collect() == [1, 2]
    finally:
        sys.settrace(earlier)
    assert calls["length"] == 2


def test_integers_never_wrap():
    pairs = mr.from_items([(n % 2, 2**62) for n in range(1000)], partitions=3)
    monoid = mr.Monoid(0, operator.add, compiled=True)
    for operation in operator.add, monoid, mr.Sum():
        assert sorted(pairs.reduce_by_key(operation).collect()) == [
            (k, 500 * 2**62) for k in (0, 1)
        ]
    # Each task's total fits, but the reducer's does not.
    tasks = mr.from_items([("k", 2**62)] * 3, partitions=3).reduce_by_key(monoid, partitions=2)
    assert tasks.map_values(lambda n: n * n).collect() == [("k", 9 * 2**124)]


def test_a_state_may_be_a_list_that_is_written_out():
    def merge(a, b):
        return [a[0] + b[0], max(a[1], b[1])]

    numbers = mr.from_arrow(pa.table({"n": np.arange(5000)}), partitions=3).records("n")
    pairs = numbers.map(lambda n: (n % 7, [n if n % 900 else 2**62, str(n)]))
    _, report = same_both_ways(pairs.filter(lambda pair: pair[1][0] < 5000).reduce_by_key(merge))
    assert report.interpreted_rows == 0
    same_both_ways(pairs.map(lambda pair: (pair[0] % 2, pair[1])).reduce_by_key(merge))

    def extend(a, b):
        a += b
        return a

    for grow in operator.add, extend:
        same_both_ways(numbers.map(lambda n: (n % 7, [n])).reduce_by_key(grow))
    with pytest.raises(mr.Error, match="list"):
        numbers.map(lambda n: ([n], 1)).reduce_by_key(operator.add).collect()


def test_texts_in_states_outlive_their_batches():
    pairs = mr.from_arrow(pa.table({"n": np.arange(900_000)})).records("n")
    pairs = pairs.map(lambda n: (str(n % 1000), (n * 7919 % 10007, f"row {n}")))
    assert same_both_ways(pairs.reduce_by_key(max))[1].interpreted_rows == 0


def test_both_combiners_flush_alike_and_their_shards_merge(monkeypatch):
    mr.init(workers=0, memory_limit="16MB")
    numbers = mr.from_arrow(pa.table({"n": np.arange(120_000)})).records("n")
    job = numbers.map(lambda n: (n * n % 100_003, 1 / (n + 1))).reduce_by_key(operator.add)
    expected = dict(job.with_options(compile=False).collect())
    shuffled = mr.last_report().stages[0].records_shuffled
    assert dict(job.collect()) == expected
    assert mr.last_report().stages[0].records_shuffled == shuffled > len(expected)
    # One side's tasks cannot compile, yet equal keys must meet.
    odd = mr.from_items([(Decimal(n), [n]) for n in range(50)]).map_values(len)
    both = (
        numbers.limit(50).map(lambda n: (n, 1)).union(odd).reduce_by_key(operator.add, partitions=3)
    )
    assert sorted(both.collect()) == [(n, 2) for n in range(50)]
    assert len(both.join(odd.repartition(3, by_key=True), partitions=3).collect()) == 50


def test_a_record_may_give_more_than_fits_in_memory(monkeypatch):
    monkeypatch.setattr(mapping, "RESULTS", 64)
    job = mr.from_items([3, 500, 5000, 2], partitions=1).flat_map(lambda n: range(n))
    found, report = same_both_ways(job)
    assert len(found) == 5505 and report.interpreted_rows == 1
    endless = mr.from_items([10**15]).flat_map(lambda n: (str(i) for i in range(n)))
    assert endless.limit(3).collect() == ["0", "1", "2"]


def test_patterns_may_depend_on_each_other_and_run_in_loops():
    pair, digits = re.compile(r"(\w+)=(\S*)"), re.compile(r"\d+$")

    def numbers(line):
        for word in line.split():
            if (found := pair.match(word)) and digits.match(found[2]):
                yield found[1], int(found[2])

    def last_digit(word):
        while not digits.match(word):  # which would never end if nothing matched
            word = word[1:] or "0"
        return word

    assert check_map(numbers, ["a=1 b=x c", "", "d=22 e=3"] * 9000).interpreted_rows == 0
    assert check_map(last_digit, ["7", "12"] * 50).interpreted_rows == 0
    check_map(last_digit, ["abcdef7", "x", "1"])


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda n: (str(n), n / 2), ()),
        (lambda n: (n > 5, None if n % 3 else f"é{n}", n if n % 2 else None), ("a", "b", "c")),
        (lambda n: {"a": None if n % 7 else n, "b": "x", "c": 0.5}, ("c", "a")),
        (lambda n: {"a": n} if n % 2 else {"b": n}, ()),
        (lambda n: (n, n if n % 1000 else 0.5), ()),
        (lambda n: (n, 2**64 // 2**60 if n == 70_000 else n), ()),
        (lambda n: [n], ("list",)),
    ],
)
def test_a_frame_of_compiled_records_has_the_same_batches(function, names):
    numbers = mr.from_arrow(pa.table({"n": np.arange(100_000)})).records("n").filter(bool)
    found, expected = (
        numbers.with_options(compile=mode).map(function).to_frame(*names).to_arrow()
        for mode in (True, False)
    )
    assert found.to_batches() == expected.to_batches()


def test_the_interpreter_counts_ones_as_it_adds_anything_else(monkeypatch):
    monkeypatch.setattr(counting, "FIRST_PAIRS", 200)
    ones = [(f"w{n % 7}", 1) for n in range(500)]
    for odd in [], [("w1", True)], [("w2", 1.0)], [(5, 1), (5.0, 1)], [["w3", 1]], [("\ud800", 1)]:
        expected = {}
        for key, value in (pairs := ones + odd + ones):
            expected[key] = expected.get(key, 0) + value
        job = mr.from_items(pairs, partitions=1).with_options(compile=False)
        assert exactly(dict(job.reduce_by_key(operator.add).collect())) == exactly(expected)
    with pytest.raises(mr.UsageError, match=r"expected \(key, value\) pairs"):
        mr.from_items([("a", 1), ("a", 1, 1)]).reduce_by_key(operator.add).collect()


def test_compiled_results_can_be_cached_sorted_and_made_a_frame():
    job = lines("b a", "c a", times=9).flat_map(str.split).map(lambda w: (w, 1))
    counts = job.reduce_by_key(operator.add).cache()
    assert counts.sort().collect() == [("a", 18), ("b", 9), ("c", 9)]
    assert counts.to_frame().to_arrow().num_rows == counts.repartition(2).count() == 3
    assert sorted(job.distinct().collect()) == [("a", 1), ("b", 1), ("c", 1)]
    assert dict(job.group_by_key().with_options(compile=True).collect())["b"] == [1] * 9
