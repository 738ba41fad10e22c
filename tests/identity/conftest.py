import pytest

from tests.support.identities import identity_mesh


@pytest.fixture
def mesh(folder):
    return identity_mesh(folder)
