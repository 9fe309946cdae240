"""CPython as the oracle for compiled functions, and data in which odd values hide."""

import inspect
import math
import random

import mrframe as mr

NAN, INF = math.nan, math.inf

PLAIN_TEXTS = ["a", "fig", "Pear, fig", "a b  c", " x=1;y=22 ", "one two Three,4", "b,a,,c" * 9]
ODD_TEXTS = [
    *["", " ", "\x1c a\x1f", "a\n", "\tq\r\n", "a\x00b", "a\xa0b\u2003c\x85", "é", "Éa é,Z", "ǅx"],
    *["İ", "ß", "ΟΔΟΣ Σ", "日本語 テキスト", "😀 a😀", "\U000e0041", "\ud800", "ﬁ", "²", "Ⅷ", "٣٤"],
    *["1_000", " 12 ", "+7", "-0", "007", "1e3", "1e999", ".5", "5.", "-", "+", ".", "nan", "-inf"],
    *["9223372036854775807", "9223372036854775808", "-9223372036854775808", "1" * 30, "0x1f"],
    *["0.1234567890123456789", "\x1c1", "1\x00", "é" * 40 + ",x", "a" * 31 + " é b", " " * 70],
    *["a" * 32, "a" * 63 + ",", "aaa", "k" * 300],
]
PLAIN_INTS = [1, 2, 3, 5, 7, 12]
ODD_INTS = [0, -1, -2, -7, 63, 64, 200, 2**31, 2**53, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1]
ODD_INTS += [-(2**63), 2**63, 10**30, True, False]
PLAIN_FLOATS = [0.1, 0.25, 0.5, 0.75, 0.875]
ODD_FLOATS = [0.0, -0.0, NAN, INF, -INF, 2.675, 2.5, -3.5, 0.125, 1e16, 1e-7, 2.0**53, 2.0**63]
ODD_FLOATS += [-(2.0**63), 1e308, 5e-324, -0.001, 30.0, -1.0, 123456.789, 0.3, 1e22, 1.0]

NAMES = "s, t, i, j, x, y"
_PLAIN = [PLAIN_TEXTS] * 2 + [PLAIN_INTS] * 2 + [PLAIN_FLOATS] * 2
_ODD = [ODD_TEXTS] * 2 + [ODD_INTS] * 2 + [ODD_FLOATS] * 2


def plain_records(count, seed=0):
    """Tuples of two texts, two ints and two floats, which `NAMES` names."""
    rng = random.Random(seed)
    return [tuple(rng.choice(values) for values in _PLAIN) for _ in range(count)]


def odd_records(count, seed=0):
    """Plain ones, among which some have odd values, a None, or a value of another type."""
    rng, records = random.Random(seed), plain_records(count, seed)
    for row in rng.sample(range(1, count), count * 2 // 3):
        record = [
            rng.choice(odd) if rng.random() < 0.6 else v
            for v, odd in zip(records[row], _ODD, strict=True)
        ]
        if rng.random() < 0.05:
            record[rng.randrange(6)] = rng.choice([None, 1, 1.0, b""])
        records[row] = tuple(record)
    return records


def exactly(value):
    """A form that is equal only for values of the same types and, but for NaN's, the same bits."""
    if isinstance(value, dict):
        return dict, [(exactly(key), exactly(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return type(value), [exactly(item) for item in value]
    return type(value), value.hex() if isinstance(value, float) else value


def check_map(function, records):
    """Compiled, it gives each record CPython's results or exception. Returns the report."""
    results, errors, flat = [], [], inspect.isgeneratorfunction(function)
    for record in records:
        try:
            results += [(record, one) for one in (function(record) if flat else [function(record)])]
        except MemoryError:  # which is never skipped
            records = [other for other in records if other is not record]
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error}")
    job = mr.from_items(records, partitions=1)
    job = job.with_options(compile=True, on_error="skip", max_errors=len(records))
    found, report = (job.flat_map if flat else job.map)(function).collect(), mr.last_report()
    for (record, expected), result in zip(results, found, strict=False):
        assert exactly(result) == exactly(expected), record
    assert [bad.cause.partition(" raised ")[2] for bad in report.bad_records] == errors
    assert len(found) == len(results)
    return report
