import os

import pytest
from hypothesis import HealthCheck, Phase, settings

import mrframe as mr
from mrframe.kernels import cache

os.environ.pop("RAY_ADDRESS", None)
cache.is_first_run()  # asked here, so that no test's process gives the notice

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    phases=[Phase.explicit, Phase.generate],  # examples are small, and shrinking takes minutes
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Tests on Ray run last and together, so that its workers start once."""
    items.sort(key=lambda item: "ray_session" in getattr(item, "fixturenames", ()))


@pytest.fixture
def ray_session():
    """Two workers on the embedded Ray, which stays up from one test to the next."""
    mr.init(workers=2)


@pytest.fixture
def in_process():
    mr.init(workers=0)
