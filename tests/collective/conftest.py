import pytest

from mrframe.collective import buckets, executor, movement


@pytest.fixture
def tiny_segments(monkeypatch):
    """Makes short arrays cross the boundaries of segments and buckets that long ones do."""
    monkeypatch.setattr(executor, "SEGMENT_BYTES", 64)
    monkeypatch.setattr(movement, "SEGMENT_BYTES", 64)
    monkeypatch.setattr(buckets, "SHARING_BYTES", 40)
    monkeypatch.setattr(buckets, "STAGING_BYTES", 256)
    movement._plan.cache_clear()
    yield
    movement._plan.cache_clear()
