"""mrframe's own JSON loops, against Python's `json` and against the reader without them."""

import json
import random
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.io.json import scalars, source, split

pytestmark = pytest.mark.usefixtures("in_process")

LONG_NAME = "a name of over sixteen bytes"
TYPES = {"s": "string", "i": "int64", "x": "float64", 'é"': "bool", "": "null", LONG_NAME: "string"}
LETTERS = 'ab {}[],:"\\/\b\f\n\r\t\0\x7f\x80é\u07ff\u0800\ud7ff\ue000\uffff\U00010000😀\U0010ffff'
FLOATS = "-0 -0.0 0e0 1E+2 -1.5e-7 1e22 1e23 4.9e-324 1e-400 1e309 9007199254740992 0.1234567890e1"
# Each is malformed, or is more than some column or parser can take.
ODD_TOKENS = r"""01 -01 1. .5 - +1 1e 1e+ 1.e1 0x1 1_0 --1 tru True nul falsy NaN -NaN Inf -Infinity
    9007199254740993 9223372036854775808 -9223372036854775809 1e999 1e-99999999999999999999 1.0 7
    "\x" "\u12" "\u12g4" "\ud800" "\udc00" "\ud800\u0041" "\udc00\ud800" "a\" "NaN" "a"b true
    [ { [1,] [,1] [1} {] {1:2} {"a"} {"a":} {"a":1,} {"a":1,"\u0061":2} [] {}"""
ODD_VALUES = [*ODD_TOKENS.split(), "", "1 2", '"\t"', "1\n", "\f1", "9" * 40, "9" * 5000]
ODD_VALUES += ["[" * depth + "]" * depth for depth in (99, 100)]


def string(rng, text):
    return json.dumps(text, ensure_ascii=rng.random() < 0.3).replace("/", rng.choice(["/", "\\/"]))


def value(rng, kind):
    if kind == "string":
        letters = rng.choice(["ab", LETTERS])
        return string(rng, "".join(rng.choices(letters, k=rng.choice([0, 1, 5, 17, 70]))))
    if kind == "int64":
        return rng.choice(["-0", str(rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64))])
    if kind == "float64":
        drawn = rng.uniform(-9, 9) * 10.0 ** rng.randint(-30, 30)
        return rng.choice([repr(drawn), f"{rng.random():.6f}", rng.choice(FLOATS.split())])
    if kind == "bool":
        return rng.choice(["true", "false"])
    if kind == "null":
        return "null"
    kinds = rng.choices([*TYPES.values(), "nested"], k=rng.randrange(4))
    if rng.random() < 0.5:
        return f"[ {', '.join(value(rng, kind) for kind in kinds)}]"
    return record(rng, dict(zip(rng.sample(list(TYPES), 3), kinds, strict=False)))


def record(rng, kinds, odd=0.0):
    fields = [(name, kind) for name, kind in kinds.items() if rng.random() < 0.9]
    if rng.random() < 0.2:
        rng.shuffle(fields)
    fields += fields[-1:] * (rng.random() < odd)
    gap, members = rng.choice(["", "", " ", " \t"]), []
    for name, kind in fields:
        written = value(rng, kind if rng.random() < 0.9 else "null")
        written = rng.choice(ODD_VALUES) if rng.random() < odd else written
        members.append(f"{gap}{string(rng, name)}{gap}:{gap}{written}{gap}")
    return f"{gap}{{{','.join(members)}}}{gap}"


def damaged(rng, line):
    at = rng.randrange(len(line) + 1)
    return line[:at] + rng.choice(["", *'{}[]",:\\ 0e.\0\n', line]) + line[at + rng.randrange(2) :]


def random_lines(rng, odd):
    lines = [record(rng, TYPES | {"other": "nested"}, odd) for _ in range(rng.randint(1, 6))]
    return [damaged(rng, line) if rng.random() < 3 * odd else line for line in lines]


def by_loops(text, names):
    schema = pa.schema({name: TYPES[name] for name in names})
    batch = scalars.read_scalars(np.frombuffer(text.encode(), np.uint8), 99, True, schema, False)
    return None if batch is None else repr((batch.num_rows, batch.to_pydict()))


def by_python(text, names):
    def unique(pairs):
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs)

    lines = [line for line in text.encode().splitlines() if line.strip(b" \t")]
    records = [json.loads(line.decode(), object_pairs_hook=unique) for line in lines]
    json.dumps(records, ensure_ascii=False).encode()  # has no half of a surrogate pair
    found = {name: [record.get(name) for record in records] for name in names}
    if "x" in found:
        found["x"] = [float(x) if type(x) is int and float(x) == x else x for x in found["x"]]
    return repr((len(records), found))


def test_the_loops_take_all_that_is_sound_and_agree_with_python(seeds=range(1500)):
    for seed in seeds:
        rng, odd = random.Random(seed), 0.04 * (seed % 3 > 0)
        text = rng.choice(["\n", "\r\n", "\r", "\n \n"]).join(random_lines(rng, odd))
        names = rng.sample(list(TYPES), rng.randint(0, len(TYPES)))
        if (found := by_loops(text, names)) or not odd:
            assert found == by_python(text, names), seed


def test_each_odd_value_is_declined_or_read_as_python_does():
    taken = 0
    for odd in ODD_VALUES:
        for name in [*TYPES, "other"]:
            if found := by_loops(text := f"{{{json.dumps(name)}:{odd}}}", TYPES):
                assert found == by_python(text, TYPES)
                taken += 1
    assert 0 < taken < len(ODD_VALUES)


def test_more_names_than_the_loops_hold_are_declined():
    def wide(count):
        return json.dumps({"other": dict.fromkeys(range(count), 0), "i": 1})

    assert by_loops(wide(scalars.MAX_NAMES - 3), ["i"]) == "(1, {'i': [1]})"
    assert by_loops(wide(scalars.MAX_NAMES - 2), ["i"]) is None


def test_neither_the_loops_nor_a_split_changes_an_outcome(tmp_path, monkeypatch, seeds=range(60)):
    def outcome(compiled, block, partitions):
        monkeypatch.setattr(source, "MIN_COMPILED_BYTES", 0 if compiled else 1 << 60)
        monkeypatch.setattr(split, "BLOCK_BYTES", block)
        try:
            frame = mr.read_json(path, types=types, partitions=partitions)
            frame = frame.with_options(on_error="skip")
            table = (frame.select(*names) if names else frame).to_arrow()
        except mr.InputError as error:
            return str(error)
        return table.schema, repr(table.to_pydict()), mr.last_report().bad_records

    path = tmp_path / "t"
    first = json.dumps(dict(zip(TYPES, ["a", 1, 0.5, True, None, "b"], strict=True)))
    for seed in seeds:
        rng = random.Random(seed)
        start, between, end = rng.choice([("", "\n", ""), ("", "\r\n", "\r"), ("[", ",\n", "]")])
        lines = [first, *random_lines(rng, 0.04)]
        path.write_bytes((start + between.join(lines) + end).encode())
        names = rng.sample(list(TYPES), rng.randint(0, 3))
        types = rng.choice([None, {"s": str, "i": int, "x": float}])
        cuts = rng.randint(1, 900), rng.randint(1, 3)
        assert outcome(True, *cuts) == outcome(False, *cuts), seed
        if types and not start and set(names) & set(types) == set(names) != set():
            assert outcome(True, *cuts) == outcome(False, 1 << 20, 1), seed


@pytest.mark.parametrize(
    ("other", "sound"),
    [
        ('1,"w":2', True),
        ('{"a":1,"a":2}', True),
        ('"\\udc00"', True),
        ("Inf", False),
        ("-NaN", False),
    ],
)
def test_a_bad_neighbour_does_not_change_what_an_unused_field_may_hold(saved, other, sound):
    for neighbour in ("", "broken"):
        frame = mr.read_json(saved(f'{{"v":1}}\n{{"v":2,"w":{other}}}\n{neighbour}'))
        assert frame.with_options(on_error="skip").reduce(v=mr.Sum("v")) == {"v": 1 + 2 * sound}


def test_a_large_file_needs_no_other_parser(saved, monkeypatch):
    monkeypatch.setattr(source, "MIN_COMPILED_BYTES", 1000)
    monkeypatch.setattr(split, "BLOCK_BYTES", 500)
    records = [{"day": "2024-01-05", "v": v, "more": {"v": [v]}} for v in range(99)]
    frame = mr.read_json(
        saved("\n".join(map(json.dumps, records)) + '\n{"day": "soon"}'), types={"day": "date"}
    )
    with pytest.raises(mr.InputError, match="line 100: column 'day' holds date32"):
        frame.reduce(day=mr.Max("day"))
    monkeypatch.delattr(split.JsonSplit, "_by_arrow")
    for text in ("\n".join(map(json.dumps, records)), json.dumps(records, indent=1)):
        frame = mr.read_json(saved(text), types={"day": "date"})
        sums = frame.reduce_by_key("day", v=mr.Sum("v")).to_arrow().to_pylist()
        assert sums == [{"day": date(2024, 1, 5), "v": sum(range(99))}]
