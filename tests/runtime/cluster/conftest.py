import pytest

from support.clusters import small_cluster


@pytest.fixture(scope="module")
def client():
    with small_cluster() as client:
        yield client
