import warnings

import pytest

import mrframe as mr


@pytest.fixture(autouse=True)
def no_stray_warning():
    """A clean file must be read in silence."""
    with warnings.catch_warnings(action="error", category=mr.InputWarning):
        yield


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="t.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved
