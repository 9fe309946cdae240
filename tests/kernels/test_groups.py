"""Group ids and key encodings, against a Python dict."""

import datetime as dt
import itertools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrframe as mr
from mrframe.kernels import columns
from mrframe.kernels.bytes import _K0, Keys
from mrframe.kernels.grouping import keys, runs
from mrframe.kernels.grouping.groups import Grouper
from mrframe.kernels.grouping.hash_table import KeyTable
from mrframe.kernels.grouping.partition import hash_buckets
from tests.support import examples

SIZES = [0, 1, 7, 8, 9, 12, 13, 16, 17, 33, 65, 253, 254, 255, 256]
TEXTS = [stem * size + end for size in SIZES for stem in "a\0" for end in ("", "b")]
VALUES = {
    pa.int8(): [-128, -1, 0, 1, 127],
    pa.int32(): [-3, 0, 1, 2, 5],
    pa.int64(): [2**53, 2**53 + 1, 2**53 + 3, -(2**63)],
    pa.uint64(): [2**64 - 1, 2**64 - 2, 2**64 - 4],
    pa.float32(): [0.0, -0.0, 1.5, np.nan, -np.nan, np.inf],
    pa.float64(): [0.0, -0.0, 5e-324, np.nan, -np.nan],
    pa.bool_(): [False, True],
    pa.string(): TEXTS,
    pa.large_string(): ["", "é", "None"],
    pa.binary(): [b"", b"\0", b"\xff", b"\xff\xc0 null \xc0\xff"],
    pa.binary(3): [b"abc", b"\0\0\0"],
    pa.date32(): [dt.date(1969, 12, 31), dt.date(1970, 1, 2)],
    pa.timestamp("us", "UTC"): [dt.datetime(2024, 1, 1, 0, 0, 0, n, dt.UTC) for n in range(3)],
    pa.time32("s"): [dt.time(0), dt.time(0, 0, 1)],
    pa.duration("ms"): [dt.timedelta(0), dt.timedelta(-1)],
    pa.decimal128(5, 2): [Decimal("-0.01"), Decimal("0.00"), Decimal("0.02")],
    pa.decimal128(38, 0): [Decimal(1), Decimal(1 + 2**64)],
    pa.null(): [None],
}


@st.composite
def column(draw, type_, size):
    values = draw(
        st.lists(st.sampled_from([None, *VALUES[type_]]), min_size=size + 3, max_size=size + 3)
    )
    array = pa.array(values, type_)
    if not pa.types.is_null(type_) and (
        nulls := draw(st.sampled_from([None, None, "mask", "encode"]))
    ):
        array = array.dictionary_encode(nulls)
    return array[3:]


def comparable(arrays):
    lists = [array.to_pylist() for array in arrays]
    return [tuple("NaN" if v != v else v for v in row) for row in zip(*lists, strict=True)]


@settings(max_examples=examples(400))
@given(st.data(), st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3))
def test_ids_follow_equality_across_batches_and_keys_decode(data, types):
    grouper, expected = Grouper(), {}
    for size in data.draw(st.lists(st.sampled_from([0, 1, 5, 40]), min_size=1, max_size=3)):
        arrays = [data.draw(column(type_, size)) for type_ in types]
        ids = [expected.setdefault(key, len(expected)) for key in comparable(arrays)]
        assert grouper.ids(arrays).tolist() == ids
    decoded = keys.decode(grouper.table.keys(), types)
    for array, type_ in zip(decoded, types, strict=True):
        array.validate(full=True)
        assert array.type == type_
    assert comparable(decoded) == list(expected)


def test_a_table_grows_through_many_keys_short_and_long():
    rng, grouper, expected = np.random.default_rng(0), Grouper(), {}
    for _ in range(3):
        words = [f"{n}" * (1 + n % 5) for n in rng.integers(0, 200_000, 100_000).tolist()]
        ids = [expected.setdefault(word, len(expected)) for word in words]
        assert grouper.ids([pa.array(words)]).tolist() == ids


def test_a_drifting_range_of_integers_keeps_its_ids():
    rng, grouper, expected = np.random.default_rng(1), Grouper(), {}
    for low, span in [(0, 50), (40, 70), (-500, 900), (10**12, 9), (0, 10**9), (0, 50)]:
        values = rng.integers(low, low + span, 300)
        ids = [expected.setdefault(value, len(expected)) for value in values.tolist()]
        assert grouper.ids([columns.from_numpy(values)]).tolist() == ids


def test_patterned_keys_spread_evenly():
    for stride in (1, 8, 1024, 2**32):
        chosen = hash_buckets(keys.encode([pa.array(range(0, 1000 * stride, stride))]), 8)
        assert np.bincount(chosen).max() < 170


@pytest.mark.parametrize("type_", [pa.int16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64()])
def test_long_batches_in_runs_or_at_random_keep_their_ids(type_, monkeypatch):
    monkeypatch.setattr(runs, "MIN_ROWS", 1000)
    rng, limits = np.random.default_rng(2), np.iinfo(type_.to_pandas_dtype())
    for width in (1, 2):
        grouper, expected = Grouper(), {}
        for low, run, nulls in itertools.product(
            (limits.min, 5, limits.max - 9), (1, 50), (0, 0.1)
        ):
            drawn = rng.integers(low, low + 10, (width, 3000 // run), limits.dtype)
            arrays = [
                pa.array(row.repeat(run), mask=(rng.random(len(row)) < nulls).repeat(run))
                for row in drawn
            ]
            ids = [expected.setdefault(key, len(expected)) for key in comparable(arrays)]
            assert grouper.ids(arrays).tolist() == ids


def test_long_keys_with_one_hash_stay_apart():
    # A zero factor in the hash's first round leaves no trace of the rest of that round's bytes.
    same = int(_K0).to_bytes(8, "little")
    words = [same + b"%08d" % (n % 5) + b"." * 16 for n in range(600)]
    encoded = Keys(*columns.spans(pa.array(words)))
    assert len(set(hash_buckets(encoded, 1000))) == 1
    assert KeyTable().ids(encoded).tolist() == [n % 5 for n in range(600)]


@pytest.mark.parametrize("swapped", [None, 1023, 39_998])
def test_sorted_keys_are_folded_by_runs_to_the_same_bits(in_process, swapped):
    rng = np.random.default_rng(3)
    key, x = np.sort(rng.integers(0, 900, 80_000)), rng.normal(size=80_000)
    if swapped is not None:
        key[swapped + 1] = 0
    holed = pa.array(x, mask=rng.random(len(x)) < 0.1)
    table = pa.Table.from_batches(pa.table({"k": key, "x": x, "y": holed}).to_batches(40_000))
    frame = mr.from_arrow(table, partitions=1)
    found = frame.reduce_by_key("k", x=mr.Sum("x"), y=mr.Sum("y")).to_arrow().sort_by("k")
    for name in "xy":  # NumPy too adds one row after another
        assert found[name].to_pylist() == np.bincount(key, table[name].fill_null(0)).tolist()
    assert (runs.counting(key.astype(np.int32)) is None) == (swapped is not None)


@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.int64])
def test_runs_are_found_at_either_end_and_in_any_byte(dtype):
    for rows, place in itertools.product(range(2**15, 2**15 + 9), [0, 1, 9, -9, -2, -1]):
        values = np.zeros(rows, dtype)
        values[place] = 1 << 8 * (rows % values.itemsize)
        changes = np.flatnonzero(values[1:] != values[:-1]) + 1
        assert runs.bounds([values]).tolist() == [0, *changes, rows]
    assert runs.bounds([(np.arange(2**15) // 15 % 2).astype(dtype)]) is None


@pytest.mark.parametrize("encoded", [False, True])
@pytest.mark.parametrize("run", [1, 100])
def test_rising_keys_get_ids_without_hashing_and_are_found_once_they_fall(run, encoded):
    rising = np.arange(120_000) // run * 3 - 1000
    batches = [
        rising[:40_050],
        rising[40_050:40_060],
        rising[40_060:],
        rising[::-997] + 3,
        rising[:9],
    ]
    grouper, arrays = Grouper(), [pa.array(batch) for batch in batches]
    ids = [grouper.ids([array.dictionary_encode() if encoded else array]) for array in arrays[:3]]
    assert grouper.table._indexed == 0
    ids += [grouper.ids([array]) for array in arrays[3:]]
    expected = pa.concat_arrays(arrays).dictionary_encode()
    assert np.array_equal(np.concatenate(ids), expected.indices)
    assert keys.decode(grouper.table.keys(), [pa.int64()]) == [expected.dictionary]
