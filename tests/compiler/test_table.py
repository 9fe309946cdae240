"""An example for each entry of the table, compared with CPython on plain and on odd values."""

import math
import operator
import re
import string

import pytest

import mrframe as mr
from mrframe.compiler.table import TABLE
from mrframe.operators.records.compiled import chain_for, sampled_shapes
from mrframe.operators.records.transforms import MapRecords
from tests.compiler.oracle import NAMES, check_map, odd_records, plain_records

pytestmark = pytest.mark.usefixtures("in_process")

SCOPE = {
    "math": math,
    "operator": operator,
    "re": re,
    "mr": mr,
    "RATES": {"a": 1, "fig": 2.5, "é": None, 3: "three", (1, "a"): (1, 2), 0.5: [1, 2], 2**63: 0},
    "STOP": frozenset(["a", "b", "c", "fig", "one", "two", "é", "x=1;y=22", 7, 0.5, 2**53]),
    "MONTHS": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "PUNCTUATION": str.maketrans("aé", "Äe", string.punctuation),
    "PAIR": re.compile(r"(?P<first>\w+)(?:\W+(\w+))?"),
    "WORD": re.compile(r"\w+"),
}

# What is on one line is compiled as one tuple, so none of a line's parts should often raise.
EXAMPLES = r"""
i + j, i - j, i + x, x - i, x * y, (i > j) + (x > y)
i * j
i / j, x / y, i / x
i // j, i % j, divmod(i, j)
x // y, x % y, divmod(x, i), i // y, x // 10
(i % 99) ** (j % 30), pow(i % 5, j % 4)
x ** y
x ** 2, i ** -1, pow(x, i % 9)
i & j, i | j, i ^ j, ~+i, +i, +x, -x, (i > j) & (x > y), (i > j) | (x > y), (i > j) ^ (x > y)
-i, abs(i), abs(x)
i << j % 70, i >> j
i == j, i != j, i < j, i <= j, i > j, i >= j, x == y, x != y, x < y, x <= y, x > y, x >= y
i == x, i != x, i < x, x <= i, i > x, x >= i
int(x), math.trunc(x), math.floor(x), math.ceil(x), round(x)
int(i), float(i), float(x), math.trunc(i), math.floor(i), round(i), round(i, 2), operator.index(i)
round(x, 2), round(x * y, ndigits=1), round(x, i % 9)
math.exp(x), math.expm1(x), math.sin(x), math.cos(x), math.tan(x), math.atan(x), math.erf(x)
math.sinh(x), math.cosh(x), math.tanh(x), math.asinh(x), math.erfc(x), math.atan2(x, i)
math.log(x), math.log(i), math.log2(x), math.log10(i), math.log1p(x), math.log(x, 3), math.sqrt(x)
math.asin(x), math.acos(x), math.atanh(x), math.acosh(x + 1)
math.pow(x, y), math.fmod(i, y)
math.fabs(x), math.copysign(i, x), math.radians(x), math.degrees(i), math.gcd(i, j)
math.hypot(x, i), math.hypot(x, y, 3), math.cbrt(x), math.ulp(x), math.nextafter(x, j), math.modf(x)
math.exp2(x), math.gamma(x), math.lgamma(i), math.ldexp(x, j), math.remainder(i, y)
math.isqrt(i), math.lcm(i, j, 4)
math.factorial(min(i, 70)), math.comb(i, min(j, 70)), math.perm(i, 2), math.perm(j % 9)
math.isclose(x, y), math.isclose(x, i, rel_tol=y), math.isclose(x, y, abs_tol=0.25), math.isclose(i, j)
math.fsum((x, y, i)), math.fsum(x * n for n in range(j % 9)), math.dist((x, y), [i, 0.5]), math.fsum([])
math.prod((x, i, y)), math.prod(range(1, j % 9)), math.prod([i, j], start=2)
math.isnan(x), math.isinf(x), math.isfinite(x), math.isnan(i)
bool(s), bool(i), bool(x), not s, not (), s and i, x or t, i if s else None
s is None, i is not None, (i > j) is True, s == i, s != None, type(s) is str, isinstance(i, int | str)
operator.itemgetter(1)(s + "ab"), operator.itemgetter(0, 2)((s, t, i))
len(s), s.isascii(), s[:2], s[i:], s[-i:j], s[1:-1], s + t, s * (i % 4), 2 * t, str(s)
s[0], s[-1], s[i % len(s)], ord(s[0])
s[::-1], s[i::-2], s[:j:3], [c for c in s], "".join(reversed(s))
chr(i + 64), chr(i * 9000)
s == t, s != t, s < t, s <= t, s > t, s >= t, t in s, "fig" in s, "" in s, "," not in s
s.split(), s.split(None, 1), s.split(","), s.split(", ", maxsplit=i % 3), s.split("aa")
s.rsplit(), s.rsplit(maxsplit=1), s.rsplit(",", 1), s.rsplit("aa")
s.split(t), s.partition(t), s.rpartition(t), s.count(t), s.find(t), s.rfind(t), s.replace(t, "é")
s.partition(","), s.rpartition(" "), s.count("a"), s.find("a", i), s.rfind("a", 1, j), s.replace("a", t, 2)
(s + "a").index("a"), ("é" + s).rindex("é")
t.join(s.split()), "-".join((s, t)), "".join(c for c in s if c != "a"), ",".join([])
s.startswith(t), s.endswith(t), s.startswith(("a", "P")), s.endswith(("g", " "))
s.removeprefix(t), s.removesuffix("c"), s.strip(), s.lstrip(), s.rstrip(), s.strip("aé, "), s.rstrip("c")
s.ljust(i % 20), s.rjust(9, "é"), s.zfill(5)
s.lower(), s.upper()
s.casefold(), s.capitalize()
s.title()
s.translate(PUNCTUATION)
s.isalnum(), s.isalpha(), s.isdecimal(), s.isdigit(), s.isnumeric(), s.isspace(), s.islower(), s.isupper()
int(s if s[:1] not in "afPob " or s[1:2] == "1" else str(i))
float(s if s[:1] not in "afPob " or s[1:2] == "1" else str(x))
float(str(x)), float(f"{x * i:.3f}"), int(str(i))
str(i), str(x), str(i > j), str(None if i else i), repr(i), repr(x)
f"{s}:{i}:{x}{i > j}{None}{t!s:>4}"
f"{i:5}|{i:<4d}|{i:03}"
f"{i:+}|{s:*^7}|{s:.2}|{i > j:d}"
f"{x:.2f}|{x:9.1e}|{x:g}|{x:.0%}|{i:f}|{x:08.3f}|{x:7}|{x: .1f}", format(x)
"{} {:>3} {}".format(s, i, x), "{1}{0}{{".format(s, t)
"%s=%5d %-4s|%.2f%% {%03d}" % (s, i, t, x, j), "%s" % x
(s, i)[1], (s, i, x)[i % 3], (s, i, x)[1:], (s,) + (i,), len((s, i)), tuple([s, i]), tuple((s,))
(s, i) == (t, j), (s, i) < (t, j), (x, i) <= (y, j), (i,) > (j, 1), (i, s) >= (j, t), (s, i) != (s,)
[i] == [j], s.split() < t.split(), [i, 1] <= [j], s.split() > [t], [x] >= [y]
s in (t, "a"), i in [j, x], "a" in s.split(), (s, t).count("a"), (t, s).index(s), s.split().count("a")
[t, s].index(s), s.split(",")[0], s.split(",")[-1], [s, i][i % 2], len([s]), len(s.split())
s.split()[1:], s.split(",")[i:j], s.split()[::-1], [s, i, x][:2], [i, j][i:], s.split() + [t], [*s, t, *[t]]
tuple(s.split()[:3]), list(s), list(), list((i, s))
[(a, b) for a, b in [(s, t)]], [(a, b) for a, *b in [(s, t, s)]], [b for *a, b in [s.split(",")]]
[a + b for a, b in [map(str, (i, j))]], [b for a, b in [[s, t]]]
[t] * (i % 3), MONTHS[1:3], list(reversed(range(j % 9, 20, 3))), {1: "a", 2: "b"}.get(i)
f"{i: 05d}|{x: 08.2f}", len(range(i, None if i > 50 else 9))
sorted([(None if i > 50 else i, s), (None if i > 50 else j, t)][:2], key=lambda p: p[0])
[m[2] for m in [re.search(r"(\d\.?){0,3}([a-z]+)", s)] if m], re.findall(r"\b[a-z]+\b", s), re.sub(r"(a|é){2}", "", s)
list(range(i % 9)), list(range(j % 5, 9, 2)), list(range(3, -i % 7, -1)), len(range(i, j)), i in range(1, j, 2)
next(iter(s), None), next((c for c in t + "z" if c > "y")), list(iter(iter(s)))
list(enumerate(s.split(), i)), list(zip(s, t, range(3))), tuple(a + b for a, b in zip((i, x), (j, y)))
list(map(len, s.split())), list(map(operator.add, s, t)), list(filter(None, s.split(","))), list(filter(str.isalpha, s))
any(c == "a" for c in s), all(s.split(",")), any((i, x)), list(reversed(s.split())), list(reversed((i, j)))
sum((i, j)), sum(len(w) for w in s.split()), sum([x, y, 0.1, x, -y]), sum((i, x, j, y), 0.5)
min(i, j), max(x, y), min(i, x), max(s, t)
max(i, x, j), min((x, i), (y, j))
max(s.split(), key=len, default=None), min(s + "z"), min(s, t, key=len)
sorted(s), sorted(s.split(), key=len), sorted(s.split(","), key=len, reverse=True), sorted([x, y, 0.3])
{"a": s, "b": i}, {"a": s}["a"], {"a": i, "fig": x}.get(s), {**{"a": s}, "b": t, "a": i}, {"a": s} | {"b": i}
len({"a": s}), s in {"a": i}, [*{"a": s}], [*{"a": s, "b": t}.items()], [*{"a": i}.keys()]
sum({"a": i, "b": j}.values()), len({"a": i}.values()), j in {"a": i}.values()
RATES.get(s)
RATES.get(i, t)
RATES.get((i, s))
RATES.get(x)
RATES[s if s in RATES else "a"]
s in STOP, i in STOP, x in STOP, (s, i) in STOP, s in RATES, s in MONTHS, s in {"a", "b"}
MONTHS[i - 1], MONTHS[2], [m for m in MONTHS if m > s], any(k in s for k in ("fig", "é"))
[m.groups() for m in [PAIR.match(s + "a")] if m], PAIR.fullmatch(s) is None, bool(re.match("[a-f]", s, re.I))
[(m[0], m.group(), m.group(1, 2), m["first"], m.groupdict(), m.groups("")) for m in [PAIR.search(s + "a")] if m[2]]
[(m.span(), m.start(1), m.end(2)) for m in [re.search(r"(a)(b)?", s + "a")]], not re.fullmatch(r"\w+$", s)
WORD.findall(s), re.findall("[a-e]", s), re.findall(r"\b\w+\b", s), WORD.split(s), re.sub(r"\W", "_", s)
PAIR.findall(s), re.findall("a.", s), re.findall(r"=(\d+)", s), re.split(r",\s*", s), PAIR.sub(r"<\2\1>", s)
""".strip().splitlines()

STATEMENTS = """
def appends(record):
    s, t, i, j, x, y = record
    words = [t]
    words.append(s)
    words.extend(s.split())
    words += words
    i = operator.iadd(i, j)
    return words, i


def counts(record):
    mr.increment("rows", record[2])
"""


def function_of(example):
    scope = dict(SCOPE)
    exec(f"def example(record):\n    {NAMES} = record\n    return {example}", scope)
    return scope["example"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example[:40])
def test_it_is_compiled_and_gives_what_cpython_gives(example):
    function = function_of(example)
    assert check_map(function, plain_records(60)).interpreted_rows == 0
    check_map(function, odd_records(480))


def test_lists_grow_as_in_cpython():
    exec(STATEMENTS, scope := dict(SCOPE))
    assert check_map(scope["appends"], plain_records(60)).interpreted_rows == 0
    check_map(scope["appends"], odd_records(480))


def test_every_entry_has_an_example():
    exec(STATEMENTS, scope := dict(SCOPE))
    functions = [*map(function_of, EXAMPLES), scope["appends"], scope["counts"]]
    shapes = sampled_shapes(plain_records(1), None)
    used = set().union(*(chain_for([MapRecords(f)], shapes).program.entries for f in functions))
    assert [(f, e.forms) for f, entries in TABLE.items() for e in entries if e not in used] == []
