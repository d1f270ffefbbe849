from contextlib import closing

import pytest

from tests.export.state_folder import StateFolder
from tests.export.stores import StandIn


@pytest.fixture
def store():
    with StandIn() as store:
        yield store


@pytest.fixture
def state(tmp_path, store):
    with closing(StateFolder(tmp_path / "state", store.url)) as state:
        yield state
