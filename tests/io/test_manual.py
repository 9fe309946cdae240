import re

import pytest

from tests.support import ROOT

EXAMPLES = [
    pytest.param(example, id=f"{page}-{number}")
    for page in ("files", "saved-states")
    for number, example in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text("utf-8"), re.DOTALL)
    )
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_runs_and_its_assertions_hold(in_process, tmp_path, monkeypatch, example):
    monkeypatch.chdir(tmp_path)
    exec(example, {})
