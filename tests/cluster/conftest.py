import pytest

from hgr.cluster import connect


def two_workers():
    pytest.importorskip("distributed", reason="needs the cluster extra")
    return connect(workers=2, threads=1)


@pytest.fixture(scope="session")
def client():
    """Two single-threaded worker processes on loopback, shared by the tests."""
    with two_workers() as started:
        yield started


@pytest.fixture
def fresh_client():
    """The same for one test alone, which may kill a worker."""
    with two_workers() as started:
        yield started
