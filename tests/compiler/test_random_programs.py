"""Random programs and patterns, compiled, against CPython."""

import os
import random
import re

import pytest

import mrframe as mr
from tests.compiler.oracle import check_map, exactly, odd_records, plain_records
from tests.compiler.random_programs import random_function

pytestmark = pytest.mark.usefixtures("in_process")

FIRST, COUNT = map(int, os.environ.get("MRFRAME_TEST_SEEDS", "0:40").split(":"))


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, 10))
def test_random_functions_give_cpythons_results_and_exceptions(first):
    compiled = 0
    for seed in range(first, first + 10):
        source, function = random_function(seed)
        records = plain_records(120, seed) + odd_records(240, seed)
        try:
            compiled += len(records) - check_map(function, records).interpreted_rows
        except mr.CompileError as error:
            assert "too many combinations" in str(error), source
        except AssertionError as error:
            error.add_note(source)
            raise
    assert compiled > 600


def random_pattern(rng, depth=2):
    atoms = ["a", "b", "A", ".", r"\d", r"\w", r"\s", r"\W", "[ab]", "[^a]", " ", "1", r"\n", "ab"]
    parts = []
    for _ in range(rng.randint(1, 3)):
        atom = rng.choice(atoms)
        if depth and rng.random() < 0.35:
            choices = [random_pattern(rng, depth - 1) for _ in range(rng.randint(1, 2))]
            atom = f"({rng.choice(['', '?:'])}{'|'.join(choices)})"
        parts.append(atom + rng.choice(["", "", "", "+", "*", "?", "{1,2}", "+?", "*?", "??"]))
        parts += [rng.choice(["^", "$", r"\b", r"\Z"])] * (rng.random() < 0.12)
    return "".join(parts)


def use_of(pattern, method):
    def matching(text):
        found = getattr_(text)
        return found and (found.span(), found.groups("-"))

    getattr_ = getattr(pattern, method)
    if method == "sub":
        return lambda text: pattern.sub("<>", text)
    return matching if method in ("match", "search", "fullmatch") else lambda text: getattr_(text)


@pytest.mark.parametrize("first", range(FIRST, FIRST + COUNT, 20))
def test_random_patterns_match_as_in_python_or_are_refused(first):
    compiled = 0
    for seed in range(first, first + 20):
        rng = random.Random(seed)
        flags = rng.choice([0, 0, re.I, re.M, re.S, re.A])
        pattern = re.compile(random_pattern(rng), flags)
        method = rng.choice(["match", "search", "search", "fullmatch", "findall", "split", "sub"])
        texts = [
            "".join(rng.choices("aaaabbbAB1  \n\x1cé’٣", k=rng.randrange(7))) for _ in range(200)
        ]
        try:
            check_map(use_of(pattern, method), [*texts, "aé1", "٣ a", "K"])
            compiled += 1
        except mr.CompileError as error:
            assert "pattern" in str(error) or "repeats" in str(error)
        except AssertionError as error:
            error.add_note(f"{pattern!r}.{method}")
            raise
    assert compiled >= 6


REDUCTIONS = [
    lambda a, b: a + b,
    lambda a, b: a * b % 1009 if b else a,
    lambda a, b: b if b > a else a,
    min,
    mr.Sum(),
    mr.Mean(),
    mr.Var(),
    mr.Max(),
    mr.Last(),
    mr.Count(),
    mr.Monoid(0, lambda a, b: a + b, lift=abs, compiled=True),
]


def folded(reduction, values):
    if isinstance(reduction, mr.Monoid):
        return reduction.reduce(values)
    state, *rest = values
    for value in rest:
        state = reduction(state, value)
    return state


@pytest.mark.parametrize("number", range(len(REDUCTIONS)))
@pytest.mark.parametrize("kind", [int, float])
def test_a_reduction_is_cpythons_left_fold_whatever_hides_among_its_pairs(number, kind):
    rng, reduction = random.Random(number), REDUCTIONS[number]
    odd_keys = [
        None,
        1,
        1.0,
        True,
        2**63,
        2.0**63,
        -0.0,
        0,
        0.5,
        ("a", 1),
        ("a", 1.0),
        b"k",
        "k" * 300,
    ]
    odd_values = [2**62, 2**63, 10**30, 0.1, True, 7]
    pairs = [
        (
            rng.choice(odd_keys) if rng.random() < 0.1 else f"key {rng.randrange(30)}",
            rng.choice(odd_values) if rng.random() < 0.01 else kind(rng.uniform(-99, 99)),
        )
        for _ in range(3000)
    ]
    groups = {}
    for key, value in pairs:
        groups.setdefault(key + 0.0 if type(key) is float else key, []).append(value)
    job = mr.from_items(pairs, partitions=1).with_options(compile=True)
    found = job.reduce_by_key(reduction).collect()
    assert exactly(found) == exactly([(k, folded(reduction, v)) for k, v in groups.items()])
    assert mr.last_report().not_compiled == ()
    values = [value for _, value in pairs]
    assert exactly(job.map(lambda pair: pair[1]).reduce(reduction)) == exactly(
        folded(reduction, values)
    )
