from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

FAR = 40_000  # rows, which is past the sample


@pytest.fixture
def column(saved):
    def column(*values, delimiter=";", **options):
        lines = "".join(f'{i}{delimiter}"{value}"\n' for i, value in enumerate(values))
        frame = mr.read_csv(saved(f"i{delimiter}v\n{lines}"), **options)
        return frame.records("v").collect()

    return column


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1", " -2 ", "+3", "NA", "n/a", ""], [1, -2, 3, None, None, None]),
        (["1", "2.5", "-1e3", ".5", "−4", "inf"], [1.0, 2.5, -1000.0, 0.5, -4.0, float("inf")]),
        (["9223372036854775807", "-9223372036854775808"], [2**63 - 1, -(2**63)]),
        (["1,5", "1.234,25", "7"], [1.5, 1234.25, 7.0]),
        (["1,234.5", "12"], [1234.5, 12.0]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1 234,5", "1\xa0234\xa0567,5", "1'000"], [1234.5, 1234567.5, 1000.0]),
        (["true", "FALSE"], [True, False]),
        (
            ["31/01/2024", "1.2.2024", "2024-02-29"],
            [date(2024, 1, 31), date(2024, 2, 1), date(2024, 2, 29)],
        ),
        (["1/31/2024", "1/2/2024"], [date(2024, 1, 31), date(2024, 1, 2)]),
        (["3 Feb 2024", "03-FEB-2024", "February 3, 2024", "2024/2/3"], [date(2024, 2, 3)] * 4),
        (["2024-02-03", "2/13/2024 12:05 AM"], [datetime(2024, 2, 3), datetime(2024, 2, 13, 0, 5)]),
        (["2024-02-03T01:00:00.5+01:00"], [datetime(2024, 2, 3, 0, 0, 0, 500_000, UTC)]),
    ],
)
def test_values_are_read_as_meant(column, written, meant):
    assert [(value, type(value)) for value in column(*written)] == [(v, type(v)) for v in meant]


@pytest.mark.parametrize(
    "written",
    [
        ["007", "7"],
        ["0x7", "7"],
        ["12345678901234567890", "12345678901234567891"],
        ["9007199254740993", "0.5"],
        ["+4915112345678"],
        ["NA", "FR"],
        ["NA", "null"],
        ["1.5", "1,5"],
        ["1,23,4"],
        ["12e45678"],
        ["true", "1"],
        ["31/01/2024", "01/31/2024"],
        ["01/02/03"],
        ["2023-02-29"],
        ["2024-01-01", "NA"],
        ["2024-01-01 10:00", "2024-01-01 10:00Z"],
        ["2024-01-01 10:00:00.000000001"],
        [" a ", ""],
    ],
)
def test_what_a_type_would_change_stays_text(column, written):
    assert column(*written) == written


def test_commas_and_points_elsewhere_are_no_numbers(column):
    assert column("1,2", "3,4", delimiter=",") == ["1,2", "3,4"]
    assert column("1,2", delimiter=",", decimal=",") == [1.2]
    assert column("192.168.100.200", delimiter="\t") == ["192.168.100.200"]
    assert column("1.234", "5.678", delimiter=",") == [1.234, 5.678]


@pytest.mark.parametrize(
    ("written", "name", "value", "meant"),
    [
        ("1.234", "decimal", ",", 1234),
        ("1,234", "decimal", ",", 1.234),
        ("1,234", "decimal", ".", 1234),
        ("01/02/2024", "date_order", "dmy", date(2024, 2, 1)),
        ("01.02.2024", "date_order", "mdy", date(2024, 1, 2)),
    ],
)
def test_nothing_is_guessed(column, tmp_path, written, name, value, meant):
    with pytest.raises(mr.InputError, match=rf"line 2 has '{written}' in column 'v'.*give {name}="):
        column(written)
    assert mr.read_csv(tmp_path).records("i").collect() == [0]  # it matters only if it is used
    assert column(written, **{name: value}) == [meant]


def test_doubt_is_settled_by_other_columns_rows_and_files(saved, tmp_path):
    assert rows(mr.read_csv(saved("a;b\n1,5;1.200\n"))) == [(1.5, 1200)]
    late = mr.read_csv(saved("a;b\n" + "1/2/2024;NA\n" * FAR + "1/13/2024;5\n"), partitions=3)
    assert late.reduce(a=mr.Min("a"), b=mr.Sum("b")) == {"a": date(2024, 1, 2), "b": 5}
    saved("d,v\n01/02/2024,1.5\n"), saved("d,v\n13/02/2024,2\n", "u.csv")
    saved("d;v\n2024-02-14;2,5\n", "v.csv")
    assert rows(mr.read_csv(tmp_path)) == [
        (date(2024, 2, day), value) for day, value in [(1, 1.5), (13, 2), (14, 2.5)]
    ]


def test_a_late_value_widens_its_column(saved):
    frame = mr.read_csv(saved("v\n" + "1\n" * 1_000_000 + "2.5\n"), partitions=3)
    assert frame.reduce(s=mr.Sum("v")) == {"s": 1_000_002.5}
    frame = mr.read_csv(saved("k;v\n" + "a;\n" * FAR + "a;1\n" * FAR + "a;2,5\n"), partitions=3)
    assert frame.reduce(s=mr.Sum("v")) == {"s": FAR + 2.5}
    for count in (1, FAR):
        where = f"t.csv, line {count + 2} has 'oops' in column 'v'"
        with pytest.raises(mr.UsageError, match=rf"needs numbers.*{where}"):
            mr.read_csv(saved("v\n" + "1\n" * count + "oops\n")).reduce(s=mr.Sum("v"))


@pytest.mark.parametrize(
    ("written", "keys"),
    [
        (["1.5", "1.1", "1.10"], ["1.1", "1.10", "1.5"]),
        (["1.5", "1", "1.0"], ["1", "1.0", "1.5"]),
        (["1.25", "1.50", "1.5"], ["1.25", "1.5", "1.50"]),
        (["5", "5", "+5"], ["+5", "5"]),
        (["1", "1000", "1e3"], ["1", "1000", "1e3"]),
        (["true", "true", "True"], ["True", "true"]),
        (["1.50", "2.00", "2.25"], [1.5, 2, 2.25]),
        (["1.5", "2", "2.25"], [1.5, 2, 2.25]),
    ],
)
def test_keys_written_differently_never_merge(saved, written, keys):
    path = saved("k\n" + "".join(f"{key}\n" * FAR for key in written))
    for partitions in (1, 3):
        counts = mr.read_csv(path, partitions=partitions).reduce_by_key("k", n=mr.Count())
        assert sorted(counts.records("k").collect()) == keys


@given(
    st.lists(
        st.from_regex(r"-?[1-9][0-9]{0,24}\.[0-9]{1,24}(e-?[0-9]{1,2})?", fullmatch=True),
        min_size=1,
    )
)
def test_floats_round_as_pythons_do(tmp_path_factory, texts):
    (path := tmp_path_factory.mktemp("csv") / "t").write_text("\n".join(["v", *texts]))
    assert mr.read_csv(path).records("v").collect() == list(map(float, texts))


@pytest.mark.parametrize(
    ("type_", "fits", "meant", "misfit"),
    [
        (int, "007", 7, "1.5"),
        ("int8", "12.0", 12, "300"),
        ("uint64", "18446744073709551615", 2**64 - 1, "-1"),
        ("float", "0,1", 0.1, "true"),
        ("float32", "inf", float("inf"), "1e300"),
        (pa.decimal128(9, 2), "1.234,50", Decimal("1234.50"), "0,001"),
        (bool, "1", True, "2"),
        ("date", "5 Jan 2024", date(2024, 1, 5), "2024-01-05 10:00"),
        (pa.timestamp("s"), "2024-01-05", datetime(2024, 1, 5), "2024-01-05 10:00Z"),
        (pa.timestamp("ns"), "2024-01-05", datetime(2024, 1, 5), "soon"),
    ],
)
def test_a_declared_type_holds_or_the_record_is_bad(column, tmp_path, type_, fits, meant, misfit):
    with pytest.raises(mr.InputError, match=f"line 3: column 'v' needs .*, not '{misfit}'"):
        column(fits, misfit, fits, types={"v": type_})
    frame = mr.read_csv(tmp_path, types={"v": type_}).with_options(on_error="skip")
    assert rows(frame) == [(0, meant), (2, meant)]
