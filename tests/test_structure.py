"""What import-linter does not check of the package's shape."""

import ast
import re
from collections import Counter

from tests.support import ROOT

SOURCES = {path.relative_to(ROOT): path.read_text() for path in (ROOT / "mrframe").rglob("*.py")}


def test_no_class_name_is_defined_twice():
    nodes = (node for text in SOURCES.values() for node in ast.walk(ast.parse(text)))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_rays_private_names_are_in_one_file():
    private = re.compile(r"\bray\._[a-z]|\b_(temp_dir|system_config)=|__internal|WORKER_MODE")
    users = [str(path) for path, text in SOURCES.items() if private.search(text)]
    assert users == ["mrframe/runtime/ray_internals.py"]
