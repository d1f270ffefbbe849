"""The controller's child processes."""

import json

from htmedic.child import Child


def log_late(_connection):
    import structlog

    structlog.get_logger().error("late")


def test_a_child_that_loads_its_logger_late_still_logs_to_stderr(capfd):
    child = Child(log_late)
    assert child.process.wait(60) == 0
    child.stop()
    assert json.loads(capfd.readouterr().err)["event"] == "late"
