"""The manual's examples run, and its links lead somewhere."""

import re
import sys
import types

import pytest

import mrframe as mr
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, ray_session, tmp_path, monkeypatch):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(compile("\n".join(EXAMPLE.findall(page.read_text())), page.name, "exec"), vars(main))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_in_the_manual():
    manual = "\n".join(page.read_text() for page in PAGES)
    names = [*mr.__all__, *mr.arrays.__all__, *mr.linalg.__all__]
    classes = [mr.Frame, mr.Records, mr.Group, mr.Communicator, mr.Shard, mr.Accumulator]
    for owner in *classes, mr.Monoid, mr.Semiring:
        names += [name for name in dir(owner) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []
