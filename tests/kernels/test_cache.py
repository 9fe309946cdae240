"""A cache entry is renamed by every source that it can depend on, and by no other."""

import ast
import shutil
from pathlib import Path

import pytest

from mrframe.algebra import sums
from mrframe.kernels.compiling import cache
from mrframe.kernels.compiling.capture import fingerprint

PACKAGE = Path(cache.__file__).parents[2]


def test_imports_read_as_text_include_those_of_the_syntax_tree():
    for path in [*PACKAGE.glob("algebra/*.py"), *PACKAGE.glob("kernels/**/*.py")]:
        named = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                named |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0 and node.module != "mrframe", path
                named |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        files = {n for n in named if (PACKAGE.parent / f"{n.replace('.', '/')}.py").exists()}
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        assert files <= cache.imports(module), path


@pytest.fixture
def edit(tmp_path, monkeypatch):
    def forget():
        for function in (cache.digest, cache.imports, cache._source):
            function.cache_clear()

    def append_to(name):
        with (tmp_path / "mrframe" / name).open("a") as source:
            source.write("# edited\n")
        forget()

    for part in ("algebra", "kernels"):
        shutil.copytree(PACKAGE / part, tmp_path / "mrframe" / part)
    monkeypatch.setattr(cache, "_ROOT", tmp_path)
    forget()
    yield append_to
    forget()


def test_a_kernel_follows_its_imports_only(edit):
    before = cache.digest("mrframe.kernels.strings.utf8")
    edit("kernels/parsing/csv_dates.py")
    assert cache.digest("mrframe.kernels.strings.utf8") == before
    edit("kernels/compiling/cache.py")  # which it imports only through jit.py
    assert cache.digest("mrframe.kernels.strings.utf8") != before


def test_a_built_in_monoid_follows_its_imports_only(edit):
    before = fingerprint(sums.two_sum)
    edit("algebra/topk.py")
    assert fingerprint(sums.two_sum) == before
    edit("algebra/integers.py")
    assert fingerprint(sums.two_sum) != before
