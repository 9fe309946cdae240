import runpy
import sys

import pytest

from tests.support import ROOT


@pytest.fixture
def run_job(ray_session, monkeypatch, capsys):
    """Run a script of `jobs/` in this process, and return what it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "jobs" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run
