import time


def wait_for(condition, what, timeout_s=90):
    """The condition's first true value. The time-out only ends a test that has failed; it measures nothing."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what() if callable(what) else what}")
        time.sleep(pause_s)
        pause_s = min(1.3 * pause_s, 0.25)
    return value
