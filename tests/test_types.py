"""Arrow's and Parquet's types, against every operation: each cell is right, or a clear refusal.

A type gives three values in their own order. The column holds them as `RANKS` says, so what an
operation must give follows from the ranks alone.
"""

import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import mrframe as mr
from mrframe.io.parquet import source, split

pytestmark = pytest.mark.usefixtures("in_process")

RANKS = [2, 0, None, 1, 0]
FIRST_DAY, LAST_DAY, DAY = -719_162, 2_932_896, 86_400
NANOSECONDS = [-(2**63) + 2 * 10**9 + 1, 1_700_000_000_000_000_001, 2**63 - 1]


def decimals(type_, *texts):
    return pa.array(map(Decimal, texts), type_)


def ordered(categories, index="int8"):
    return pa.DictionaryArray.from_arrays(pa.array(range(3), index), categories, ordered=True)


TEXT, BYTES = ["", 'a "b",\n\\', "é\0"], [b"", b"\0\0\\xff", b"\xff"]
FLAT = {
    "int8": pa.array([-128, 0, 127], pa.int8()),
    "int64": pa.array([-(2**63), 2**53 + 1, 2**63 - 1]),
    "uint64": pa.array([0, 2**63, 2**64 - 1], pa.uint64()),
    "float16": pa.array(np.array([-0.1, 6e-8, 65504], np.float16)),
    "float64": pa.array([-np.inf, 5e-324, 0.1]),
    "decimal32": decimals(pa.decimal32(5, 2), "-1.50", "0.00", "999.99"),
    "decimal128": decimals(pa.decimal128(38, 10), "-1e27", "1e-10", "9" * 28 + ".5"),
    "decimal256": decimals(pa.decimal256(60, 2), "-1e57", "0.01", "9" * 58),
    "date32": pa.array([FIRST_DAY, 0, LAST_DAY], pa.date32()),
    "date64": pa.array([FIRST_DAY * DAY * 1000, 0, LAST_DAY * DAY * 1000], pa.date64()),
    "time32": pa.array([0, 1, DAY - 1], pa.time32("s")),
    "time64[ns]": pa.array([1, 2, DAY * 10**9 - 1], pa.time64("ns")),
    "timestamp[s]": pa.array([FIRST_DAY * DAY, 0, LAST_DAY * DAY], pa.timestamp("s")),
    "timestamp[ns]": pa.array(NANOSECONDS, pa.timestamp("ns")),
    # The first has an offset of 19 minutes and 32 seconds, and the others share a local time.
    "zoned": pa.array(
        [-2 * 10**15, 1_698_539_400 * 10**6, 1_698_543_000 * 10**6],
        pa.timestamp("us", "Europe/Amsterdam"),
    ),
    "zoned[ns]": pa.array(NANOSECONDS, pa.timestamp("ns", "+05:30")),
    "duration[ms]": pa.array([-1, 0, 400 * DAY * 1000 + 1], pa.duration("ms")),
    "duration[ns]": pa.array(NANOSECONDS, pa.duration("ns")),
    "string": pa.array(TEXT),
    "string_view": pa.array(TEXT, pa.string_view()),
    "binary": pa.array(BYTES, pa.large_binary()),
    "fixed binary": pa.array([b"\0\0", b"a\0", b"\xff\xfe"], pa.binary(2)),
    "uuid": pa.array([uuid.UUID(int=n).bytes for n in (0, 2**64, 2**128 - 1)], pa.uuid()),
    "json": pa.array(['"a"', "[1]", "{}"], pa.json_()),
    "dictionary": pa.DictionaryArray.from_arrays(pa.array([2, 0, 1], "int8"), ["b", "c", "a"]),
    "ordered": ordered(["low", "mid", "high"]),
    "ordered numbers": ordered([30, 20, 10], "uint8"),
    "runs": pc.run_end_encode(pa.array([1, 2, 3])),
    "interval": pa.array([(0, 0, 1), (0, 1, 0), (1, 0, 0)], pa.month_day_nano_interval()),
}
NESTED = {
    "list": pa.array([[], [1, None], [2**63 - 1]]),
    "list of times": pa.array([[], [1, None], [2]], pa.list_(pa.time64("ns"))),
    "list of uuids": pa.ListArray.from_arrays([0, 0, 1, 3], FLAT["uuid"]),
    "list view": pa.array([[], [1, None], [2]], pa.list_view(pa.int64())),
    "vector": pa.array([[0.5, 1], [1, None], [2, np.inf]], pa.list_(pa.float32(), 2)),
    "struct": pa.StructArray.from_arrays(
        [
            FLAT[name]
            for name in ("timestamp[ns]", "binary", "decimal128", "duration[ms]", "date32")
        ],
        list("abcde"),
    ),
    "map": pa.array([[], [(1, "a")], [(2, None), (3, "b")]], pa.map_(pa.int32(), pa.string())),
}
TYPES = FLAT | NESTED


def plain(array):
    """The values, however they are encoded."""
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_run_end_encoded(array.type):
        return pc.run_end_decode(array)
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    return array.cast(pa.string()) if array.type == pa.string_view() else array


class Case:
    def __init__(self, name, folder):
        self.name, self.values, self.folder = name, TYPES[name], folder
        encoded = pa.types.is_dictionary(self.values.type)
        column = (self.values if encoded else plain(self.values)).take(RANKS)
        if pa.types.is_run_end_encoded(self.values.type):
            column = pc.run_end_encode(column)
        column = column if column.type == self.values.type else column.cast(self.values.type)
        self.table = pa.table({"id": range(len(RANKS)), "all": [0] * len(RANKS), "x": column})
        self.frame = mr.from_arrow(self.table, partitions=2)

    def holds(self, found, ranks):
        """In the column's own type, or in one that Arrow converts to it with no loss."""
        expected, found = plain(self.values).take(pa.array(ranks, pa.int64())), plain(found)
        if pa.types.is_list_view(expected.type):
            return found.to_pylist() == expected.to_pylist()
        return found.cast(expected.type).equals(expected)

    def kept(self, frame, ranks=RANKS):
        return self.holds(frame.sort("id").to_arrow()["x"], ranks)

    def kept_in_order(self, frame):
        """Its order survives too."""
        if "sort" in REFUSED.get(self.name, ()):
            return self.kept(frame)
        return self.kept(frame) and frame.sort("x").records("id").collect()[2:] == [3, 0, 2]

    def aggregate(self, monoid):
        return self.frame.reduce_by_key("all", r=monoid).to_arrow()["r"].combine_chunks()


def parquet(case):
    case.frame.write_parquet(case.folder / "t.parquet")
    return case.kept_in_order(mr.read_parquet(case.folder))


def our_decoder(case):
    case.frame.write_parquet(case.folder / "t.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "MIN_INPUT_ROWS", 0)
        patch.setattr(split, "MIN_GROUP_ROWS", 0)
        return case.kept_in_order(mr.read_parquet(case.folder))


def arrow_file(case):
    with pa.ipc.new_file(case.folder / "t.arrow", case.table.schema) as writer:
        writer.write(case.table)
    return case.kept_in_order(mr.read_arrow(case.folder, partitions=2))


def text(kind):
    def round_trip(case):
        getattr(case.frame, f"write_{kind}")(case.folder / "out")
        types = dict(zip(case.frame.schema.names, case.frame.schema.types, strict=True))
        return case.kept(getattr(mr, f"read_{kind}")(case.folder / "out", types=types))

    return round_trip


def group(case):
    groups = case.frame.reduce_by_key("x", id=mr.Min("id"), n=mr.Count())
    counts = groups.sort("id").records("n").collect()
    return case.kept(groups, RANKS[:4]) and counts == [1, 2, 1, 1]


def group_and_sort(case):
    groups = case.frame.reduce_by_key("x", id=mr.Min("id"))
    return groups.sort("x").records("id").collect() == [1, 3, 0, 2]


def saved_states(case):
    groups = case.frame.reduce_by_key("x", id=mr.Min("id"), n=mr.Count())
    groups.write_states(case.folder / "states")
    twice = groups.merge_states(case.folder / "states")
    return case.kept(twice, RANKS[:4]) and twice.sort("id").records("n").collect() == [2, 4, 2, 2]


def join(partitions):
    def joined(case):
        right = case.frame.select("x", "id").rename({"id": "other"})
        both = case.frame.with_options(partitions=partitions).join(right, "x")
        pairs = both.sort(["x", "id", "other"]).select("id", "other").to_arrow().to_pydict()
        meant = {"id": [1, 1, 4, 4, 3, 0], "other": [1, 4, 1, 4, 3, 0]}
        return pairs == meant and case.kept(both, [2, 0, 0, 1, 0, 0])

    return joined


def map_groups(case):
    result = case.frame.map_groups("all", lambda rows: rows, order_by="x")
    return result.records("id").collect() == [1, 4, 3, 0, 2] and case.kept(result)


def compared(case):
    middle = plain(case.values)[1]
    conditions = mr.col("x") == middle, mr.col("x") < middle
    return [case.frame.filter(c).records("id").collect() for c in conditions] == [[3], [1, 4]]


def through(format):
    return lambda case: case.kept(case.frame.map_batches(lambda rows: rows, format=format))


OPERATIONS = {
    "parquet": parquet,
    "our decoder": our_decoder,
    "arrow file": arrow_file,
    "csv": text("csv"),
    "json": text("json"),
    "carry": lambda c: c.kept_in_order(
        c.frame.repartition(3, by="id").join(c.frame.select("id"), "id").cache()
    ),
    "union": lambda c: c.kept_in_order(c.frame.limit(2).union(c.frame.filter(mr.col("id") > 1))),
    "group": group,
    "group and sort": group_and_sort,
    "saved states": saved_states,
    "distinct": lambda c: c.holds(
        c.frame.select("x").distinct().sort("x").to_arrow()["x"], [0, 1, 2, None]
    ),
    "sort": lambda c: c.holds(
        c.frame.with_options(partitions=3).sort("x", True).to_arrow()["x"], [2, 1, 0, 0, None]
    ),
    "top": lambda c: c.holds(c.frame.sort("x").limit(3).to_arrow()["x"], [0, 0, 1]),
    "broadcast join": join(None),
    "shuffled join": join(2),
    "anti join": lambda c: c.kept(c.frame.join(c.frame.limit(2), "x", "anti"), [None, 1]),
    "scan": lambda c: c.frame.scan("x", n=mr.Count()).records("n").collect() == [1, 1, 1, 1, 2],
    "map_groups": map_groups,
    "compare": compared,
    "max": lambda c: c.holds(c.aggregate(mr.Max("x")), [2]),
    "argmin": lambda c: c.aggregate(mr.ArgMin("x", "id")).to_pylist() == [1],
    "topk": lambda c: c.holds(c.aggregate(mr.TopK("x", k=2)).flatten(), [2, 1]),
    "last": lambda c: c.holds(c.aggregate(mr.Last("x")), [0]),
    "collect": lambda c: c.holds(c.aggregate(mr.Collect("x")).flatten(), [2, 0, 1, 0]),
    "count distinct": lambda c: c.aggregate(mr.CountDistinct("x")).to_pylist() == [3],
    "arrow": lambda c: c.kept_in_order(c.frame.map_batches(lambda rows: rows)),
    "pandas": through("pandas"),
    "numpy": through("numpy"),
    "records": lambda c: c.kept(c.frame.records().to_frame()),
}

BY_KEY = ["group", "saved states", "anti join", "scan", "count distinct"]
BY_ORDER = ["group and sort", "distinct", "sort", "top", "broadcast join", "shuffled join"]
BY_ORDER += ["map_groups", "compare", "max", "argmin", "topk"]
IN_PYTHON = ["pandas", "numpy", "records"]  # whose `time` has no nanoseconds

REFUSED = dict.fromkeys(NESTED, BY_KEY + BY_ORDER) | {
    "uint64": ["records"],
    "time64[ns]": IN_PYTHON,
    "zoned[ns]": ["records"],  # the local time of pandas' last instant
    "interval": [*BY_ORDER, "parquet", "our decoder", "saved states", "csv", "json"],
    "map": [*BY_KEY, *BY_ORDER, "records"],
    "list of times": BY_KEY + BY_ORDER + IN_PYTHON,
    "list of uuids": [*BY_KEY, *BY_ORDER, "pandas", "numpy"],
}
if pa.__version__.startswith("25."):  # which cannot read a null vector from Parquet
    REFUSED["vector"] = [*REFUSED["vector"], "parquet", "our decoder"]


@pytest.mark.parametrize("name", TYPES)
def test_a_type_against_every_operation(name, tmp_path):
    faults = {}
    for number, (operation, is_right) in enumerate(OPERATIONS.items()):
        (folder := tmp_path / str(number)).mkdir()
        try:
            outcome = "right" if is_right(Case(name, folder)) else "wrong"
        except (mr.UsageError, mr.OutputError, mr.InputError) as error:
            outcome = f"refused: {error}"
        except Exception as error:
            outcome = f"failed: {error!r}"
        if not outcome.startswith("refused" if operation in REFUSED.get(name, ()) else "right"):
            faults[operation] = outcome
    assert not faults, "\n".join(f"{k}: {v}" for k, v in faults.items())
