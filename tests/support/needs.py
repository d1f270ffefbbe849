import os
import shutil

import pytest


def unavailable(reason):
    (pytest.fail if os.environ.get("HTMEDIC_REQUIRE_POOL") else pytest.skip)(reason)


def need_root(why):
    if os.geteuid() != 0:
        unavailable(f"needs root, {why}")


def need_programs(*names):
    for name in names:
        if not shutil.which(name):
            unavailable(f"needs {name}")
