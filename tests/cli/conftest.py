import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mrframe.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in this process; return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "a.txt").write_text('b a B\n"q," b\n')
    (tmp_path / "t.csv").write_text("k,v\nb,1\na,2\nb,3\n,inf\n")
    pq.write_table(pa.table({"k": ["x", "x"], "v": [0.0, 4.0]}), tmp_path / "t.parquet")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["mrframe", *line.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
