import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.io import csv
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode())
        return mr.read_csv(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize("scan", [1, 1000])
def test_no_split_changes_a_quoted_line_end(read, monkeypatch, scan):
    monkeypatch.setattr(csv, "SCAN_BYTES", scan)
    content = 'k,v\n"x\ny,9\nz",1\nw 5",2\n"x\ny,9\nz",3\n'
    for partitions in range(1, len(content) + 1):
        frame = read(content, partitions=partitions).reduce_by_key("k", v=mr.Sum("v"))
        assert rows(frame) == [('w 5"', 2), ("x\ny,9\nz", 4)]


def test_a_late_value_widens_its_column(read):
    frame = read("v\n" + "1\n" * 100_000 + "2.5\n", partitions=3)
    assert frame.reduce(s=mr.Sum("v")) == {"s": 100_002.5}
    with pytest.raises(mr.UsageError, match=r"needs numbers.*t.csv has 'oops' in column 'v'"):
        read("v\n" + "1\n" * 100_000 + "oops\n").reduce(s=mr.Sum("v"))


def test_keys_stay_as_written(read):
    ids = ["12345678901234567890", "12345678901234567891"]
    table = read(f"a,b,c,d\n007,{ids[0]},NA,NA\n7,{ids[1]},FR,1\n").to_arrow()
    assert table.to_pydict() == {"a": ["007", "7"], "b": ids, "c": ["NA", "FR"], "d": [None, 1]}


def test_detection_and_options(read):
    assert read('\ufeffa;b\r\n1;""\r\n2;\r\n').to_arrow().to_pydict() == {
        "a": [1, 2],
        "b": ["", None],
    }
    assert read("x\t1\ny\t2\n").to_arrow().to_pydict() == {"column0": ["x", "y"], "column1": [1, 2]}
    table = read("1|2\n", names=["a", "b"], types={"a": "string", "b": pa.float32()}).to_arrow()
    assert table.to_pylist() == [{"a": "1", "b": 2.0}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("k,v\na,1\nbroken\na,2\n", "t.csv, line 3: 1 fields, not 2"),
        ('k,v\na,1\nb,"2\nc,3\n', "never closes"),
        ("k,k\n1,2\n", "two columns of one name"),
    ],
)
def test_a_malformed_file_is_an_error(read, content, message):
    with pytest.raises(mr.InputError, match=message):
        read(content).to_arrow()
