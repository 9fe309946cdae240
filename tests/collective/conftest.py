import pytest

from mrframe.collective import buckets, executor, moving


@pytest.fixture
def tiny_segments(monkeypatch):
    """Makes short arrays cross the boundaries of segments and buckets that long ones do."""
    monkeypatch.setattr(executor, "SEGMENT_BYTES", 64)
    monkeypatch.setattr(moving, "SEGMENT_BYTES", 64)
    monkeypatch.setattr(buckets, "SEGMENT_BYTES", 64)
    monkeypatch.setattr(buckets, "SHARED_BUCKET_BYTES", 100)
    monkeypatch.setattr(buckets, "SHARING_BYTES", 40)
    monkeypatch.setattr(buckets, "STAGING_BYTES", 256)
    executor.plan_of.cache_clear()
    yield
    executor.plan_of.cache_clear()
