import time

from htmedic.policy.clocks import Now


def read_clock() -> Now:
    return Now(time.time(), time.monotonic())
