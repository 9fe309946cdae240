import pytest
from hypothesis import HealthCheck, settings

import mrframe as mr

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def ray_session():
    """Two workers on the embedded Ray, which stays up from one test to the next."""
    mr.init(workers=2)


@pytest.fixture
def in_process():
    mr.init(workers=0)
