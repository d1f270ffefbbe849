from contextlib import closing

import pytest

from tests.console.filled_store import FilledStore
from tests.console.served_pool import ServedPool


@pytest.fixture
def stored(tmp_path):
    stored = FilledStore(tmp_path)
    with closing(stored.db):
        yield stored


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Shared by a module's tests, each of which submits as an owner of its own."""
    with ServedPool(tmp_path_factory.mktemp("served")) as served:
        yield served
