from contextlib import closing

import pytest

from tests.console.shelf import Shelf
from tests.console.ward import Ward


@pytest.fixture
def shelf(tmp_path):
    shelf = Shelf(tmp_path)
    with closing(shelf.db):
        yield shelf


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """Shared by a module's tests, each of which submits as an owner of its own."""
    with Ward(tmp_path_factory.mktemp("ward")) as ward:
        yield ward
