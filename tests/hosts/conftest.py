import pytest

from tests.hosts.namespaces import namespaces_allowed
from tests.hosts.rig import Rig


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    """Two hosts of two CPUs, shared between tests: leave them as you found them.

    They have a Jobs server, and an mrframe that cannot be imported, so a job must bring its own.
    """
    decoy = tmp_path_factory.mktemp("decoy")
    (decoy / "mrframe.py").write_text("raise ImportError('the mrframe that was on this host')")
    with Rig(hosts=2, cpus=2, jobs=True, environment={"PYTHONPATH": str(decoy)}) as shared:
        yield shared


@pytest.fixture(scope="package")
def laptop(rig):
    return rig.add_laptop()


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
