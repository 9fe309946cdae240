import pytest

from tests.hosts.rig import Rig, namespaces_allowed


@pytest.fixture(scope="session")
def rig():
    """Two hosts of two CPUs, shared between tests: leave them as you found them."""
    with Rig(hosts=2, cpus=2) as shared:
        yield shared


@pytest.fixture
def make_rig():
    """`Rig`, for a test that kills or adds hosts. Its rigs end with the test."""
    rigs = []

    def make(*arguments, **options):
        rigs.append(Rig(*arguments, **options))
        return rigs[-1]

    yield make
    for made in rigs:
        made.close()


@pytest.fixture
def links():
    """For a test that cuts, limits or counts a link, or needs a host's files to be its own."""
    if not namespaces_allowed():
        pytest.skip("nodes on loopback have no links or files of their own")
