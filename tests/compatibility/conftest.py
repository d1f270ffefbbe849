import pytest

from tests.compatibility.versions import unpack_release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))
