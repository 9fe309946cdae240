import pytest

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def folder(tmp_path):
    for name in ["b.txt", "a.txt", "deep/c.txt", "_SUCCESS", ".a.txt.crc", "odd[1].log"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    return tmp_path


def lines(paths):
    return mr.read_text(paths).records("line").collect()


def test_files_folders_and_globs(folder):
    assert lines(folder) == ["a.txt", "b.txt", "deep/c.txt", "odd[1].log"]
    assert lines(folder / "**") == lines(folder)
    assert lines(f"{folder}/*.txt") == ["a.txt", "b.txt"]
    assert lines([folder / "odd[1].log", folder / "_SUCCESS"]) == ["odd[1].log", "_SUCCESS"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone", "no such file"), ("*.csv", "no file matches"), ("empty", "no data")],
)
def test_finding_nothing_is_an_error(folder, name, message):
    (folder / "empty").mkdir()
    with pytest.raises(mr.InputError, match=message):
        mr.read_text(folder / name)


def test_each_run_reads_the_files_as_they_are_then(folder, monkeypatch):
    monkeypatch.chdir(folder)
    frame = mr.read_text("deep")
    monkeypatch.chdir("/")
    (folder / "deep/c.txt").write_text("one\ntwo\nthree")
    (folder / "deep/d.txt").write_text("four")
    assert frame.reduce(n=mr.Count()) == {"n": 4}


def test_a_column_can_hold_each_rows_path(tmp_path):
    (tmp_path / "a.csv").write_text("v\n1\n2\n")
    (tmp_path / "b.csv").write_text("v\n3\n")
    a, b = str(tmp_path / "a.csv"), str(tmp_path / "b.csv")
    frame = mr.read_csv(tmp_path, path_column="file")
    assert frame.to_arrow().to_pydict() == {"v": [1, 2, 3], "file": [a, a, b]}
    assert rows(frame.reduce_by_key("file", n=mr.Count())) == [(a, 2), (b, 1)]
    assert rows(mr.read_text(b, path_column="file")) == [("3", b), ("v", b)]
    with pytest.raises(mr.UsageError, match="already have a column 'v'"):
        mr.read_csv(tmp_path, path_column="v")
