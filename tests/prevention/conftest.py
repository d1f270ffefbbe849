from contextlib import ExitStack

import pytest

from tests.prevention.ward import Ward


@pytest.fixture
def open_ward():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Ward(*arguments, **options))
